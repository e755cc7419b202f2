"""A job's `provider`."""

from pydantic import Field

from pipeline.job.fields import Dollars, Keyword, Name
from pipeline.questions import Settings


class ProviderSettings(Settings):
    """Who answers."""

    name: Keyword
    model: Name | None = Field(None, description="The provider's pinned model when unset.")
    url: Name | None = Field(None, description="The whole endpoint URL.")
    api_key_env: Name | None = Field(None, description="The environment variable that holds the key.")
    usd_per_million_input_tokens: Dollars | None = Field(None, description="The provider's list price when unset.")
