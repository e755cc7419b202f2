"""Jev through BazaarLink, which publishes no price and sends no confidence."""

from pipeline.providers.hosted.service import Hosted


class BazaarLink(Hosted):
    default_url = "https://api.bazaarlink.ai/v1/evaluations"
    default_model = "typesafe-ai/jev"
    key_env = "BAZAARLINK_API_KEY"
    boolean_type = "boolean"
    jev_request_tokens = 32_000
