"""A job's `output`."""

from typing import Literal

from pydantic import Field

from pipeline.job.fields import Name
from pipeline.questions import Settings


class Output(Settings):
    """Where the labeled table goes."""

    path: Name = Field(description="A file whose ending picks the format, or a folder ending in /.")
    keep: list[Name] | None = Field(None, description="The input columns to carry. All of them when unset.")
    probabilities: bool = Field(True, description="Whether to write a column for each option's probability.")
    prefix: Name = Field("jev_", description="What the names of the status and usage columns start with.")
    allow_empty: bool = Field(False, description="Let a table with no rows replace one that has some.")
    when_input_gone: Literal["keep", "delete"] | None = Field(
        None, description="What becomes of a file in a folder output once its input is gone."
    )
    publish: Literal["all", "each"] = Field(
        "all", description="For a folder: publish when the run has succeeded, or each partition once it is done."
    )
