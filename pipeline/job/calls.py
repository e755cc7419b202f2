"""A job's `limits`, `budget` and `packing`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pipeline.job.fields import Dollars
from pipeline.questions import Settings, Share

Layout = Literal["none", "isolated", "shared"]
PackingChoice = Literal["none", "auto", "isolated", "shared"]


class Limits(Settings):
    """Ceilings. Below them, the run finds its own pace."""

    requests_per_minute: PositiveFloat | None = None
    tokens_per_second: PositiveFloat | None = None
    concurrency: PositiveInt | None = None
    timeout_s: Annotated[float, Field(gt=0, le=86_400)] = Field(30, description="For one call.")
    max_minutes: PositiveFloat | None = Field(None, description="For the run.")


class Budget(Settings):
    """Caps in US dollars. Day and month count all of the job's runs, by UTC."""

    run_usd: Dollars | None = None
    day_usd: Dollars | None = None
    month_usd: Dollars | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, cap: object) -> object:
        if cap is None:  # as a template leaves it when its variable is unset
            raise ValueError("is empty. Give it a figure, or remove it to run without that cap")
        return cap

    @property
    def caps(self) -> dict[str, float]:
        """The caps that are set, by key."""
        return self.model_dump(exclude_none=True)


class Packing(Settings):
    """Many rows per request."""

    layout: Layout
    rows: Annotated[int, Field(ge=2, le=1024)] = Field(64, description="The most rows in one request.")
    min_agreement: Share | None = Field(None, description="0.95 for isolated and 0.90 for shared when unset.")
