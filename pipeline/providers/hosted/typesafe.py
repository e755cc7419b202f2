"""TypeSafe's own service, and servers that copy its dialect."""

from pipeline.providers.hosted.service import Hosted


class TypeSafe(Hosted):
    default_url = "https://api.typesafe.ai/v1/systemone"
    default_model = "jev-1.14.0"
    key_env = "TYPESAFE_API_KEY"
    usd_per_million_input_tokens = 0.042
    request_id_header = "x-typesafe-request-id"

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        return state_tokens + question_tokens <= 64_000 and state_tokens + longest_question_tokens <= 32_000
