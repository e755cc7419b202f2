"""The kinds of value that several parts of a job take."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from pipeline.questions import Settings

Name = Annotated[str, StringConstraints(min_length=1)]
Keyword = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Dollars = Annotated[float, Field(ge=0)]
Names = Annotated[
    list[Name],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


def short_for(model: type[Settings], key: str, short: Any = str) -> BeforeValidator:
    """Lets a lone value stand for `{key: value}`."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict | model) else {key: value}, json_schema_input_type=model | short
    )
