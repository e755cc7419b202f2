"""A job's `provider`."""

import re
from typing import Annotated, Any

from pydantic import Field, JsonValue, SecretStr, ValidationInfo, field_validator

from pipeline.job.fields import Dollars, Keyword, Name, short_for
from pipeline.questions import Settings

_OWN_FIELDS = {"model", "state", "questions"}
_OWN_HEADERS = {"connection", "content-encoding", "content-length", "content-type", "host", "transfer-encoding"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class Reused(Settings):
    """A model whose stored answers also serve the job."""

    name: Keyword | None = Field(None, description="The job's own provider when unset.")
    model: Name | None = Field(None, description="That provider's pinned model when unset.")
    url: Name | None = Field(None, description="When unset, the job's own `url` if the provider is the same.")


class ProviderSettings(Settings):
    """Who answers."""

    name: Keyword
    model: Name | None = Field(None, description="The provider's pinned model when unset.")
    url: Name | None = Field(None, description="The whole endpoint URL.")
    api_key_env: Name | None = Field(None, description="The environment variable that holds the key.")
    usd_per_million_input_tokens: Dollars | None = Field(None, description="The model's list price when unset.")
    reuse: list[Annotated[Reused, short_for(Reused, "model")]] = Field(
        [], description="Models whose stored answers also serve this job."
    )
    options: dict[Name, JsonValue] = Field({}, description="More top-level fields for each request's body.")
    headers: dict[str, SecretStr] = Field({}, description="More headers for each request. Never shown or stored.")

    @field_validator("reuse", mode="before", json_schema_input_type=list[Reused | str] | Reused | str)
    @classmethod
    def _one_or_many(cls, reuse: Any) -> Any:
        return [reuse] if isinstance(reuse, str | dict | Reused) else reuse

    @field_validator("reuse")
    @classmethod
    def _with_own_provider(cls, reuse: list[Reused], info: ValidationInfo) -> list[Reused]:
        """Afterwards each entry has a `name`, and a `model` or `url` of None means that provider's default."""
        own_name, own_url = info.data.get("name"), info.data.get("url")
        return [
            Reused(name=own_name, model=each.model, url=each.url or own_url) if each.name in (None, own_name) else each
            for each in reuse
        ]

    @field_validator("options")
    @classmethod
    def _only_more_fields(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for field in options:
            if field.lower() in _OWN_FIELDS:  # some servers read field names in any case
                raise ValueError(f"cannot set `{field}`, which the job fills in itself. Remove it")
        return options

    @field_validator("headers", mode="before", json_schema_input_type=dict[str, str | bool | float])
    @classmethod
    def _only_more_headers(cls, headers: Any) -> dict[str, str]:
        """Every fault is raised here, in words that repeat no value."""
        if not isinstance(headers, dict):
            raise ValueError("is not a map. Write each header as `Name: value`")
        checked = {_header_name(name): _header_value(name, value) for name, value in headers.items()}
        if len(checked) < len(headers):
            raise ValueError("names a header twice. Remove one")
        return checked


def _header_name(name: object) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise ValueError("has a name that no header can have. Use letters, digits and dashes")
    if name.lower() == "authorization":
        raise ValueError("cannot set the key. Put it in an environment variable, named in `provider.api_key_env`")
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"cannot set `{name}`, which describes the request itself. Remove it")
    return name.lower()


def _header_value(name: str, value: object) -> str:
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(value).strip()
    if not isinstance(value, str | int | float) or not (text.isascii() and text.isprintable()):
        raise ValueError(f"has a value for `{name}` that is not one line of ASCII text. Write it as one")
    return text
