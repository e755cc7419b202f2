"""Jev through OpenRouter, which reports each call's cost and may refuse a question."""

from pipeline.providers.hosted.service import Hosted


class OpenRouter(Hosted):
    default_url = "https://openrouter.ai/api/alpha/decisions"
    default_model = "typesafe/jev-1.14"
    key_env = "OPENROUTER_API_KEY"
    usd_per_million_input_tokens = 0.042
    probabilities_optional = True
    max_pack_bytes = 31_000  # from about 32,000 it switches to a slower, less accurate long-context mode

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        return state_tokens + question_tokens <= 262_144
