"""An httpx transport on a native client, because httpx's own pool slows down as it grows."""

import os
import re
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import httpx

from pipeline.errors import JobError, PassingError, printable
from pipeline.providers.hosted.native import load_for_good

load_for_good("pyreqwest.client")

from pyreqwest.client import ClientBuilder  # noqa: E402
from pyreqwest.exceptions import PyreqwestError  # noqa: E402
from pyreqwest.http import Url  # noqa: E402

MAX_REPLY_BYTES = 32 << 20
_is_read = re.compile("retry-after|.*request-id").match  # copying the other headers would only cost CPU


class NativeTransport(httpx.AsyncBaseTransport):
    """Posts JSON to one URL. Honours HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE, and never follows a redirect.

    pyreqwest's own httpx adapter takes twice the CPU, and cannot tell an unsent call from an unanswered one.
    """

    def __init__(self, url: httpx.URL, *, key: str | None, timeout_s: float) -> None:
        headers = {"Content-Type": "application/json", "User-Agent": f"jev-pipeline/{version('jev-pipeline')}"}
        builder = (
            ClientBuilder()
            .default_headers(headers | ({"Authorization": f"Bearer {key}"} if key else {}))
            .follow_redirects(False)
            .timeout(timedelta(seconds=timeout_s))  # for the whole call, so a reply that trickles ends too
            .connect_timeout(timedelta(seconds=timeout_s / 2))
        )
        try:
            if url.scheme == "http" and key:
                builder = builder.no_proxy()  # a proxy would see the key
            if url.scheme == "https" and (certificates := os.environ.get("SSL_CERT_FILE")):
                builder = builder.add_root_certificate_pem(Path(certificates).read_bytes())
            self._client = builder.build()
        except (OSError, ValueError, PyreqwestError) as error:
            raise JobError(f"Cannot set up HTTPS: {error}. Check SSL_CERT_FILE and HTTPS_PROXY.") from None
        self._url, self._timeout_s = Url(str(url)), timeout_s

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """The response, with its whole body at hand. Every network fault becomes a PassingError."""
        sending = self._client.post(self._url).body_bytes(request.read())
        content = bytearray()
        try:
            async with sending.build_streamed() as response:
                reader = response.body_reader
                while part := await reader.read():
                    content += memoryview(part)
                    if len(content) > MAX_REPLY_BYTES:
                        raise PassingError("bad_reply", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB", None, True)
                headers = [(name.encode(), text.encode()) for name, text in response.headers.items() if _is_read(name)]
                return httpx.Response(response.status, headers=headers, stream=httpx.ByteStream(bytes(content)))
        except PyreqwestError as error:
            raise self._passing(error, request.url.host) from None

    def _passing(self, error: PyreqwestError, host: str) -> PassingError:
        causes = getattr(error, "details", {}).get("causes") or [{"message": error.message}]
        cause = printable(causes[-1]["message"])
        # The client's "connect" errors cover all that fails before the headers. Only this cause means unsent.
        if {"message": "client error (Connect)"} in causes:
            return PassingError("unreachable", f"cannot connect to {host}: {cause}")
        if isinstance(error, TimeoutError):
            reason = f"no whole reply within `limits.timeout_s` of {self._timeout_s:g}"
            return PassingError("timeout", reason, None, True)
        return PassingError("cut_off", f"the connection broke: {cause}", None, True)

    async def aclose(self) -> None:
        await self._client.close()
