"""An httpx request and response that are cheap to make. Building the ordinary two adds a fifth to a call's CPU."""

from functools import cached_property
from typing import Any

import httpx


class Post(httpx.Request):
    """Shares its URL and headers with a run's other calls, so neither may be changed."""

    method = "POST"
    content = b""

    def __init__(self, url: httpx.URL, headers: httpx.Headers, content: bytes) -> None:
        self.url = url
        self.headers = headers
        self.content = content
        self.extensions = {}

    @cached_property
    def stream(self) -> httpx.ByteStream:  # type: ignore[override]
        return httpx.ByteStream(self.content)


class Received(httpx.Response):
    """A whole reply. It turns into an ordinary response as soon as anything else is asked of it."""

    content = b""

    def __init__(self, status_code: int, header_values: dict[str, str], content: bytes) -> None:
        self.status_code = status_code
        self.header_values = header_values
        self.content = content

    def __getattr__(self, name: str) -> Any:
        ordinary = httpx.Response(self.status_code, headers=self.header_values, content=self.content)
        self.__dict__ = vars(ordinary) | vars(self)
        self.__class__ = httpx.Response  # type: ignore[assignment]
        return getattr(self, name)
