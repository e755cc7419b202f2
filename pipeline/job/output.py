"""A job's `output`."""

from pydantic import Field

from pipeline.job.fields import Name
from pipeline.questions import Settings


class Output(Settings):
    """Where the labeled table goes."""

    path: Name = Field(description="A file whose ending picks the format, or a folder ending in /.")
    keep: list[Name] | None = Field(None, description="The input columns to carry. All of them when unset.")
    probabilities: bool = Field(True, description="Whether to write a column for each option's probability.")
