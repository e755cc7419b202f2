"""A provider behind an HTTP endpoint. Each service's own file says only how it differs."""

from collections.abc import Mapping
from typing import ClassVar, cast

import httpx

from pipeline.errors import PassingError
from pipeline.job.calls import Limits
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Provider, Reply, Request
from pipeline.providers.hosted.faults import classify
from pipeline.providers.hosted.keys import endpoint_url, find_key
from pipeline.providers.hosted.replies import Replies, decode_envelope
from pipeline.providers.hosted.transport import NativeTransport
from pipeline.providers.layouts import Bodies
from pipeline.questions import Question


class Hosted(Provider):
    default_url: ClassVar[str]
    default_model: ClassVar[str]
    key_env: ClassVar[str]
    boolean_type: ClassVar[str] = "noul"
    probabilities_optional: ClassVar[bool] = False
    request_id_header: ClassVar[str | None] = None

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Question], limits: Limits) -> None:
        super().__init__(settings, questions, limits)
        self._url = endpoint_url(settings, self.default_url)
        self.url = str(self._url)
        self.model = settings.model or self.default_model
        if settings.usd_per_million_input_tokens is not None:
            self.usd_per_million_input_tokens = settings.usd_per_million_input_tokens
        types = {name: each.type.replace("boolean", self.boolean_type) for name, each in questions.items()}
        self._bodies = Bodies(
            self.model, {name: each.asked() | {"type": types[name]} for name, each in questions.items()}
        )
        self._replies = Replies(questions, types, probabilities_optional=self.probabilities_optional)

    async def open(self, *, threads: int | None = None) -> None:
        self._key = find_key(self.settings, self._url, default_url=self.default_url, default_env=self.key_env)
        self._transport = self.new_transport()

    def new_transport(self) -> httpx.AsyncBaseTransport:
        """What carries the calls. Any httpx transport can stand in."""
        return NativeTransport(self._url, key=self._key, timeout_s=self.limits.timeout_s)

    async def close(self) -> None:
        await self._transport.aclose()

    def body(self, request: Request) -> bytes:
        return self._bodies.build(request)

    async def ask(self, request: Request) -> Reply:
        # Straight to the transport, with streams and not `content`: a client's cookies and headers cost CPU.
        headers = {"content-type": "application/json", "authorization": f"Bearer {self._key}"}
        sent = httpx.Request("POST", self._url, headers=headers, stream=httpx.ByteStream(self.body(request)))
        response = await self._transport.handle_async_request(sent)
        content = b"".join(cast(httpx.ByteStream, response.stream))
        if 200 <= response.status_code < 300:
            try:
                envelope = decode_envelope(content)
            except (ValueError, RecursionError):
                raise PassingError("bad_reply", "the reply is not the JSON of a decision", None, True) from None
            if envelope.answers or not envelope.error:
                request_id = self.request_id_header and response.headers.get(self.request_id_header)
                return self._replies.read(envelope, request, model=self.model, request_id=request_id)
        text = content.decode(errors="replace")
        text = text.replace(self._key, "<key>") if self._key else text
        key_env = self.settings.api_key_env or self.key_env
        if not self._key and self.settings.url:
            key_env = "a variable, and name it in `provider.api_key_env`"
        raise classify(response.status_code, response.headers, text, key_env=key_env)
