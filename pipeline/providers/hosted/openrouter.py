"""Jev and other decision models through OpenRouter, which reports each call's cost and may refuse a question."""

from pipeline.providers.hosted.service import Hosted


class OpenRouter(Hosted):
    default_url = "https://openrouter.ai/api/alpha/decisions"
    default_model = "typesafe/jev-1.14"
    key_env = "OPENROUTER_API_KEY"
    probabilities_optional = True
    jev_request_tokens = 262_144
    max_pack_bytes = 31_000  # from about 32,000 it switches to a slower, less accurate long-context mode

    @property
    def list_price(self) -> float | None:
        return 0.042 if self.is_jev else None
