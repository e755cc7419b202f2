"""httpx transports that read a whole reply within one deadline, and never follow a redirect."""

import asyncio
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from urllib.request import getproxies

import httpx

from pipeline.errors import JobError
from pipeline.providers.hosted.keys import is_loopback
from pipeline.providers.hosted.messages import Post, Received
from pipeline.providers.hosted.native import load_for_good

load_for_good("pyreqwest.client")

from pyreqwest.client import ClientBuilder  # noqa: E402
from pyreqwest.exceptions import PyreqwestError  # noqa: E402
from pyreqwest.http import HeaderMap, Url  # noqa: E402
from pyreqwest.response import Response  # noqa: E402

MAX_REPLY_BYTES = 32 << 20


class Route(NamedTuple):
    uses_proxy: bool
    """Whether HTTP_PROXY, HTTPS_PROXY and NO_PROXY apply."""
    uses_tls: bool
    """Without TLS no certificates are loaded, since a slim container may have none."""

    @classmethod
    def to(cls, url: httpx.URL) -> Route:
        uses_proxy = not is_loopback(url.host) and not url.host.endswith(".localhost")
        proxies = getproxies() if uses_proxy else {}
        proxy = proxies.get("http") or proxies.get("all", "")
        return cls(uses_proxy, uses_tls=url.scheme == "https" or proxy.lower().startswith("https:"))


def open_transport(url: httpx.URL, *, timeout_s: float, success_headers: Sequence[str]) -> httpx.AsyncBaseTransport:
    """The fastest transport to this host that works in this process."""
    route = Route.to(url)
    try:
        try:
            return NativeTransport(route, timeout_s=timeout_s, success_headers=success_headers)
        except RuntimeError:  # the native client's threads do not survive a fork
            return PythonTransport(route, timeout_s=timeout_s)
    except (OSError, ValueError, PyreqwestError) as error:
        cause = _causes(error)[-1] if isinstance(error, PyreqwestError) else error
        raise JobError(
            f"Cannot set up HTTPS: {cause}. Install CA certificates, or check SSL_CERT_FILE and HTTPS_PROXY."
        ) from None


class NativeTransport(httpx.AsyncBaseTransport):
    """On a native client, because httpx's own pool slows down as it grows.

    pyreqwest's own httpx adapter takes twice the CPU, and cannot tell an unsent call from an unanswered one.
    A 200 keeps only its `success_headers`, since copying the others would only cost CPU.
    """

    def __init__(self, route: Route, *, timeout_s: float, success_headers: Sequence[str]) -> None:
        builder = (
            ClientBuilder()
            .follow_redirects(False)
            .timeout(timedelta(seconds=timeout_s))  # for the whole call, so a reply that trickles ends too
            .connect_timeout(timedelta(seconds=timeout_s / 2))
        )
        if not route.uses_proxy:
            builder = builder.no_proxy()
        if not route.uses_tls:
            builder = builder.danger_accept_invalid_certs(True)  # loads no certificates; `_convert` refuses https
        elif certificates := os.environ.get("SSL_CERT_FILE"):
            builder = builder.add_root_certificate_pem(Path(certificates).read_bytes())
        self._client = builder.build()
        self._route, self._success_headers = route, success_headers
        self._shared_url: httpx.URL | None = None
        self._shared_headers: httpx.Headers | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url is not self._shared_url or request.headers is not self._shared_headers:
            await request.aread()
            self._convert(request)
        sending = self._client.request(request.method, self._url).headers(self._headers).body_bytes(request.content)
        try:
            async with sending.build_streamed() as response:
                # A stated length binds the server. The client drops that header from a reply that it decompresses.
                length = response.get_header("content-length") or ""
                is_small = (
                    length.isdigit() and int(length) <= MAX_REPLY_BYTES and not response.get_header("transfer-encoding")
                )
                content = bytes(await response.bytes()) if is_small else await _read_within_limit(response)
                status = response.status
                headers = _read_headers(response, self._success_headers if status == 200 else list(response.headers))
        except PyreqwestError as error:
            raise _as_httpx_error(error) from None
        return Received(status, headers, content)

    def _convert(self, request: httpx.Request) -> None:
        """Put the URL and headers in their native form, which later calls reuse if they share them."""
        if request.url.scheme == "https" and not self._route.uses_tls:
            raise httpx.UnsupportedProtocol("this transport is for plain HTTP")
        self._url, self._headers = Url(str(request.url)), HeaderMap(request.headers.multi_items())
        self._shared_url = request.url
        self._shared_headers = request.headers if isinstance(request, Post) else None

    async def aclose(self) -> None:
        await self._client.close()


class PythonTransport(httpx.AsyncBaseTransport):
    """On httpx's own pool, for a forked process."""

    def __init__(self, route: Route, *, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._client = httpx.AsyncClient(
            verify=httpx.create_ssl_context(verify=route.uses_tls),
            trust_env=route.uses_proxy,
            timeout=httpx.Timeout(None, connect=timeout_s / 2),
            limits=httpx.Limits(max_connections=None),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        sending = self._client.stream(request.method, request.url, headers=request.headers, content=request.read())
        content = bytearray()
        try:
            async with asyncio.timeout(self._timeout_s), sending as response:
                async for part in response.aiter_bytes():
                    content += part
                    if len(content) > MAX_REPLY_BYTES:
                        raise _too_large()
        except TimeoutError:
            raise httpx.ReadTimeout("the deadline passed") from None
        response.headers.pop("content-encoding", None)
        return Received(response.status_code, dict(response.headers), bytes(content))

    async def aclose(self) -> None:
        await self._client.aclose()


async def _read_within_limit(response: Response) -> bytes:
    reader, content = response.body_reader, bytearray()
    while part := await reader.read_chunk():
        content += memoryview(part)
        if len(content) > MAX_REPLY_BYTES:
            raise _too_large()
    return bytes(content)


def _too_large() -> httpx.DecodingError:
    return httpx.DecodingError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")


def _read_headers(response: Response, names: Sequence[str]) -> dict[str, str]:
    headers = {}
    for name in names:
        try:
            value = response.get_header(name)
        except ValueError:  # pyreqwest cannot give a value beyond ASCII
            continue
        if value is not None:
            headers[name] = value
    return headers


def _causes(error: PyreqwestError) -> list[str]:
    """From the outermost to the root."""
    return [cause["message"] for cause in getattr(error, "details", {}).get("causes") or ()] or [error.message]


def _as_httpx_error(error: PyreqwestError) -> httpx.TransportError:
    causes = _causes(error)
    if causes[-1].startswith("tunnel error"):
        return httpx.ProxyError(causes[-1])
    # The client's "connect" errors cover all that fails before the headers. Only this cause means unsent.
    if "client error (Connect)" in causes:
        return httpx.ConnectError(causes[-1])
    if isinstance(error, TimeoutError):
        return httpx.ReadTimeout(causes[-1])
    return httpx.ReadError(causes[-1])
