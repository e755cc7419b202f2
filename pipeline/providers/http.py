"""POST to one endpoint, with httpx over a native transport: httpx's own pool slows down as it grows."""

import os
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import httpx
from pyreqwest.client import ClientBuilder
from pyreqwest.compatibility.httpx import HttpxTransport
from pyreqwest.exceptions import PyreqwestError

from pipeline.errors import JobError, PassingError, printable

MAX_REPLY_BYTES = 32 << 20


class Endpoint:
    """Honours HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE, and never follows a redirect."""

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
            self._transport = HttpxTransport(builder.build())
        except (OSError, ValueError, PyreqwestError) as error:
            raise JobError(f"Cannot set up HTTPS: {error}. Check SSL_CERT_FILE and HTTPS_PROXY.") from None
        self._url = url
        self._timeout_s = timeout_s

    async def post(self, body: bytes) -> tuple[httpx.Response, bytes]:
        """The response and its content. Every network fault becomes a PassingError."""
        content = b""
        try:
            response = await self._transport.handle_async_request(httpx.Request("POST", self._url, content=body))
            assert isinstance(response.stream, httpx.AsyncByteStream)
            try:
                async for part in response.stream:
                    content += part
                    if len(content) > MAX_REPLY_BYTES:
                        raise PassingError("bad_reply", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB", None, True)
            finally:
                await response.stream.aclose()
        except (httpx.HTTPError, PyreqwestError) as error:
            raise self._passing(error.__cause__ if isinstance(error, httpx.HTTPError) else error) from None
        return response, content

    def _passing(self, error: BaseException | None) -> PassingError:
        causes = getattr(error, "details", {}).get("causes") or [{"message": str(error)}]
        cause = printable(causes[-1]["message"])
        # The transport's "connect" errors cover all that fails before the headers. Only this cause means unsent.
        if {"message": "client error (Connect)"} in causes:
            return PassingError("unreachable", f"cannot connect to {self._url.host}: {cause}")
        if isinstance(error, TimeoutError):
            return PassingError(
                "timeout", f"no whole reply within {self._timeout_s:g} s (`limits.timeout_s`)", None, True
            )
        return PassingError("cut_off", f"the connection broke: {cause}", None, True)

    async def close(self) -> None:
        await self._transport.aclose()
