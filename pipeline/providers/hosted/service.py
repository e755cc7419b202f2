"""A provider behind an HTTP endpoint. Each service's own file says only how it differs."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, ClassVar

import httpx

from pipeline.errors import PipelineError
from pipeline.job.calls import Limits
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Provider, Replies, Request
from pipeline.providers.hosted.answers import READERS
from pipeline.providers.hosted.faults import classify, classify_network
from pipeline.providers.hosted.keys import endpoint_url, find_key
from pipeline.providers.hosted.messages import Post, Received
from pipeline.providers.hosted.redaction import Redactor
from pipeline.providers.hosted.replies import Landed, ReplyReader
from pipeline.providers.layouts import Bodies
from pipeline.questions import Asked, Choice

_JEV = re.compile(r"(~?typesafe(-ai)?/)?jev(-latest|-preview|-\d[\d.-]*)?", re.IGNORECASE)


class Hosted(Provider):
    default_url: ClassVar[str]
    default_model: ClassVar[str]
    key_env: ClassVar[str]
    boolean_type: ClassVar[str] = "noul"
    probabilities_optional: ClassVar[bool] = False
    request_id_header: ClassVar[str | None] = None

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Asked], limits: Limits) -> None:
        super().__init__(settings, questions, limits)
        self._url = endpoint_url(settings, self.default_url)
        self.url = str(self._url)
        self.model = settings.model or self.default_model
        self.is_jev = bool(_JEV.fullmatch(self.model))
        self.extra_headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self.max_request_tokens = self.jev_request_tokens if self.is_jev else None
        own_price = settings.usd_per_million_input_tokens
        self.usd_per_million_input_tokens = self.list_price if own_price is None else own_price
        self._wire = {name: self._wire_form(question) for name, question in questions.items()}
        self._bodies = Bodies(self.model, self._wire, settings.options)

    @property
    @abstractmethod
    def jev_request_tokens(self) -> int:
        """The most that Jev reads in one request through this service."""

    @property
    def list_price(self) -> float | None:
        """Dollars for a million input tokens. None where none is published."""
        return None

    def _wire_form(self, question: Asked) -> dict[str, Any]:
        wire: dict[str, Any] = question.asked() | {"type": question.type.replace("boolean", self.boolean_type)}
        if isinstance(question, Choice):
            # Only here, and not in the question's digest, so that answers stored with an empty description are found.
            wire["criteria"] = {option: description or None for option, description in wire["criteria"].items()}
        return wire

    async def open(self, *, threads: int | None = None) -> None:
        self._key = find_key(self.settings, self._url, default_url=self.default_url, default_env=self.key_env)
        headers = {"user-agent": f"jev-pipeline/{version('jev-pipeline')}", "content-type": "application/json"}
        authorization = {"authorization": f"Bearer {self._key}"} if self._key else {}
        self._headers = httpx.Headers(headers | self.extra_headers | authorization)
        self._redactor = Redactor(self._key, self.extra_headers)
        readers = {
            name: READERS[question.type](
                question, self._wire[name]["type"], probabilities_optional=self.probabilities_optional
            )
            for name, question in self.questions.items()
        }
        self._reader = ReplyReader(
            readers, self._redactor, self._classify, model=self.model, id_header=self.request_id_header
        )
        self._transport = self.new_transport()

    def new_transport(self) -> httpx.AsyncBaseTransport:
        """What carries the calls. `httpx.MockTransport` can stand in."""
        from pipeline.providers.hosted.transport import open_transport  # `plan` needs no native client

        # A gateway names its calls in the body, but can put an error inside a 200.
        success_headers = [self.request_id_header or "retry-after"]
        return open_transport(self._url, timeout_s=self.limits.timeout_s, success_headers=success_headers)

    async def close(self) -> None:
        await self._transport.aclose()

    def body(self, request: Request) -> bytes:
        return self._bodies.build(request)

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        return state_tokens + question_tokens <= self.jev_request_tokens

    async def send(self, request: Request) -> Landed:
        # Straight to the transport: a client's cookies, hooks and redirects would only cost CPU.
        sent = Post(self._url, self._headers, self._bodies.build(request))
        try:
            response = await self._transport.handle_async_request(sent)
            if isinstance(response, Received):
                landed = response.content, response.header_values
            else:
                landed = await response.aread(), dict(response.headers)
        except httpx.RequestError as error:
            host, timeout_s = self._url.host, self.limits.timeout_s
            raise classify_network(error, host=host, timeout_s=timeout_s, quote=self._redactor.quote) from None
        if 200 <= response.status_code < 300:
            return landed
        raise self._classify(landed, response.status_code)

    def read(self, requests: Sequence[Request], landed: Sequence[Landed]) -> Replies:
        return self._reader.read(requests, landed)

    def _classify(self, landed: Landed, status: int = 200) -> PipelineError:
        content, headers = landed
        key_env = self.settings.api_key_env or self.key_env
        if not self._key and self.settings.url:
            key_env = "a variable, and name it in `provider.api_key_env`"
        text = content.decode(errors="replace")
        return classify(status, headers, text, key_env=key_env, quote=self._redactor.quote)
