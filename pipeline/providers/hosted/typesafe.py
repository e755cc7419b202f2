"""TypeSafe's own service, and servers that copy its dialect."""

from functools import cached_property

from pipeline.providers.hosted.service import Hosted

_LONG_CONTEXT_HEADER = "typesafe-danger-zone-long-context"


class TypeSafe(Hosted):
    default_url = "https://api.typesafe.ai/v1/systemone"
    default_model = "jev-1.14.0"
    key_env = "TYPESAFE_API_KEY"
    list_price = 0.042
    request_id_header = "x-typesafe-request-id"

    @cached_property
    def _has_long_context(self) -> bool:
        return self.extra_headers.get(_LONG_CONTEXT_HEADER, "").lower() == "true"

    @property
    def jev_request_tokens(self) -> int:
        return 262_144 if self._has_long_context else 64_000

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        if not self._has_long_context and state_tokens + longest_question_tokens > 32_000:
            return False
        return state_tokens + question_tokens <= self.jev_request_tokens
