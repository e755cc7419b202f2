"""What a job may say."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, StringConstraints, field_validator

from pipeline.questions import Question, Settings, Share, TypedQuestion

Name = Annotated[str, StringConstraints(min_length=1)]
Keyword = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Dollars = Annotated[float, Field(ge=0)]
Layout = Literal["none", "isolated", "shared"]


class Input(Settings):
    """Where rows come from."""

    path: Name = Field(description="A file, folder, glob or s3:// URI.")
    format: Keyword | None = Field(None, description="Needed only when the file's ending does not tell.")
    delimiter: Name | None = Field(None, description="The separator of a CSV file. Found from the file when unset.")
    encoding: Name | None = Field(None, description="The encoding of a text file. UTF-8 when unset.")
    skip_rows: Annotated[int, Field(ge=0)] | None = Field(None, description="Lines above a CSV file's header.")


class Output(Settings):
    """Where the labeled table goes."""

    path: Name = Field(description="A file whose ending picks the format, or a folder ending in /.")
    keep: list[Name] | None = Field(None, description="The input columns to carry. All of them when unset.")
    probabilities: bool = Field(True, description="Whether to write a column for each option's probability.")


class ProviderSettings(Settings):
    """Who answers."""

    name: Keyword
    model: Name | None = Field(None, description="The provider's pinned model when unset.")
    url: Name | None = Field(None, description="The whole endpoint URL.")
    api_key_env: Name | None = Field(None, description="The environment variable that holds the key.")
    usd_per_million_input_tokens: Dollars | None = Field(None, description="The provider's list price when unset.")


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


def _short_for(model: type[Settings], key: str, short: Any = str) -> BeforeValidator:
    """Lets a lone value stand for `{key: value}`."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict | model) else {key: value}, json_schema_input_type=model | short
    )


class Job(Settings):
    """A labeling job. Once loaded, its local paths are absolute."""

    input: Annotated[Input, _short_for(Input, "path")]
    state: Name | Annotated[list[Name], Field(min_length=1)] | Annotated[dict[Name, Name], Field(min_length=1)] = Field(
        description="One column, a list of columns, or a map of field name to column. Only these leave the machine."
    )
    questions: dict[Name, TypedQuestion] = Field(min_length=1)
    provider: Annotated[ProviderSettings, _short_for(ProviderSettings, "name")]
    output: Annotated[Output, _short_for(Output, "path")]
    name: Name = Field("python", description="The job's name in the ledger. The file's stem when unset.")
    limits: Limits = Field(default_factory=Limits)
    budget: Budget = Field(default_factory=Budget)
    max_failed_share: Share = Field(0.05, description="Past this share of failed rows, the output is not replaced.")
    max_state_chars: PositiveInt | None = Field(None, description="Cut longer states to this length.")
    store: Name | None = Field(None, description="The folder of stored answers and the ledger.")
    packing: Annotated[Packing, _short_for(Packing, "layout", Layout)] = Field(
        default_factory=lambda: Packing(layout="none")
    )
    gold: dict[Name, Name] = Field({}, description="For each question, the input column that holds its true label.")
    corrections: Name | None = Field(None, description="A review sheet whose filled cells override answers.")
    cluster: Name | None = Field(None, description="A Dask scheduler's address.")

    _file: Path | None = None
    _named: bool = False

    @property
    def file(self) -> Path | None:
        """The job file; None for a job built in Python."""
        return self._file

    @property
    def has_default_name(self) -> bool:
        return not self._named

    @property
    def state_fields(self) -> dict[str, str]:
        """The column behind each field of the state. A one-column state has one field, named after the column."""
        if isinstance(self.state, dict):
            return self.state
        return {column: column for column in ([self.state] if isinstance(self.state, str) else self.state)}

    @property
    def distinct_questions(self) -> dict[str, Question]:
        """The questions to send. Of those that differ only in name or threshold, the first stands for all."""
        first = {question.digest(): name for name, question in reversed(self.questions.items())}
        return {name: question for name, question in self.questions.items() if name in first.values()}
