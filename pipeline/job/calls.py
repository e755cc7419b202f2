"""A job's `limits`, `budget` and `packing`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pipeline.job.fields import Dollars
from pipeline.questions import Settings, Share

Layout = Literal["none", "isolated", "shared"]
PackingChoice = Literal["none", "auto", "isolated", "shared"]

_MIN_AGREEMENT = {"none": 1.0, "auto": 0.99, "isolated": 0.95, "shared": 0.90}
_AUTO_RECHECK_BELOW = 0.8
_ROWS, _AUTO_ROWS = 64, 96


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

    layout: PackingChoice
    rows: Annotated[int, Field(ge=2, le=1024)] | None = Field(
        None, description="The most rows in one request. 96 for auto and 64 otherwise when unset."
    )
    min_agreement: Share | None = Field(
        None, description="0.99 for auto, 0.95 for isolated and 0.90 for shared when unset."
    )
    recheck_below: Share | None = Field(
        None, description="Ask a packed answer again alone if it is less sure than this. 0.8 for auto when unset."
    )

    @property
    def is_auto(self) -> bool:
        return self.layout == "auto"

    @property
    def request_layout(self) -> Layout:
        return "isolated" if self.layout == "auto" else self.layout

    @property
    def most_rows(self) -> int:
        """Rechecks use up the request limit, so `auto` sends fewer and larger packs."""
        return self.rows or (_AUTO_ROWS if self.is_auto else _ROWS)

    @property
    def least_agreement(self) -> float:
        return _MIN_AGREEMENT[self.layout] if self.min_agreement is None else self.min_agreement

    @property
    def least_sureness(self) -> float:
        """0 where no answer is asked again."""
        if self.recheck_below is not None:
            return self.recheck_below
        return _AUTO_RECHECK_BELOW if self.is_auto else 0.0
