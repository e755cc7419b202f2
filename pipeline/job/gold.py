"""A job's `gold`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, field_validator

from pipeline.job.fields import Name, short_for
from pipeline.questions import Settings

Label = bool | int | float | str


class Gold(Settings):
    """Where one question's true labels are, and how to read them."""

    column: Name = Field(description="The input column that holds the true label.")
    scale: tuple[float, float] | None = Field(None, description="The ratings of a score's first and last level.")
    values: dict[str, Label | list[Label] | None] = Field(
        {}, description="The label that each cell stands for. A cell that stands for null is left out."
    )

    @field_validator("scale", mode="before")
    @classmethod
    def _two_ends(cls, scale: object) -> object:
        if scale is not None and (not isinstance(scale, list | tuple) or len(scale) != 2 or scale[0] == scale[1]):
            raise ValueError("should be two different numbers, such as [1, 5]")
        return scale

    @field_validator("values", mode="before")
    @classmethod
    def _cells_as_text(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        return {str(cell).lower() if isinstance(cell, bool) else cell: label for cell, label in values.items()}


GoldOrColumn = Annotated[Gold, short_for(Gold, "column")]


def gold_columns(gold: Mapping[str, Gold]) -> dict[str, str]:
    """The column behind each question's gold."""
    return {name: each.column for name, each in gold.items()}
