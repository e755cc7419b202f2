"""What a job may say."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, WithJsonSchema

from pipeline.job.calls import Budget, Limits, Packing, PackingChoice
from pipeline.job.conditions import order_questions
from pipeline.job.fields import Name, Names, short_for
from pipeline.job.gold import GoldOrColumn
from pipeline.job.input import Input
from pipeline.job.output import Output
from pipeline.job.provider import ProviderSettings
from pipeline.questions import Asked, Settings, Share, TypedQuestion


class Job(Settings):
    """A labeling job. Once loaded, its local paths are absolute."""

    input: Annotated[Input, short_for(Input, "path")]
    state: Name | Annotated[list[Name], Field(min_length=1)] | Annotated[dict[Name, Name], Field(min_length=1)] = Field(
        description="One column, a list of columns, or a map of field name to column. Only these leave the machine."
    )
    questions: dict[Name, TypedQuestion] = Field(min_length=1)
    provider: Annotated[ProviderSettings, short_for(ProviderSettings, "name")]
    output: Annotated[Output, short_for(Output, "path")]
    name: Name = Field("python", description="The job's name in the ledger. The file's stem when unset.")
    limits: Limits = Field(default_factory=Limits)
    budget: Budget = Field(default_factory=Budget)
    max_failed_share: Share = Field(0.05, description="Past this share of failed rows, the output is not replaced.")
    max_state_chars: PositiveInt | None = Field(None, description="Cut longer states to this length.")
    store: Name | None = Field(None, repr=False, description="A folder or postgresql:// URL for answers and spend.")
    cost_tags: dict[Name, Annotated[Name, WithJsonSchema({"type": ["string", "number", "boolean"]})]] = Field(
        {}, description="Such as `team: support`. Kept with the job's spend."
    )
    on_drift: Literal["warn", "stop"] = Field("warn", description="What to do when the new rows' labels have shifted.")
    packing: Annotated[Packing, short_for(Packing, "layout", PackingChoice)] = Field(
        default_factory=lambda: Packing(layout="none")
    )
    gold: dict[Name, GoldOrColumn] = Field({}, description="For each question, the column of its true labels.")
    corrections: Names = Field([], description="One review sheet or several, whose filled cells override answers.")
    examples: Name | None = Field(None, description="A labeled table or review sheet that the local model learns from.")
    cluster: Name | None = Field(None, description="A Dask scheduler's address.")

    _file: Path | None = None
    _named: bool = False
    _own_input: str | None = None
    _has_own_output: bool = True

    @property
    def file(self) -> Path | None:
        """The job file; None for a job built in Python."""
        return self._file

    @property
    def has_default_name(self) -> bool:
        return not self._named

    @property
    def own_input(self) -> str | None:
        """The input that the job file names, when the caller gave another in its place."""
        return self._own_input

    @property
    def has_own_output(self) -> bool:
        """False when the caller gave another output in place of the job file's."""
        return self._has_own_output

    @property
    def state_fields(self) -> dict[str, str]:
        """The column behind each field of the state. A one-column state has one field, named after the column."""
        if isinstance(self.state, dict):
            return self.state
        return {column: column for column in ([self.state] if isinstance(self.state, str) else self.state)}

    @property
    def parts(self) -> dict[str, Asked]:
        """What a provider is asked, by name: each question itself, or one yes/no question for each tag."""
        return {part: asked for name, each in self.questions.items() for part, asked in each.parts(name).items()}

    @property
    def distinct_questions(self) -> dict[str, Asked]:
        """The parts to send. Of those that a model cannot tell apart, the first stands for all."""
        by_digest: dict[str, tuple[str, Asked]] = {}
        for name, asked in self.parts.items():
            by_digest.setdefault(asked.digest(), (name, asked))
        return dict(by_digest.values())

    @property
    def ordered_questions(self) -> list[str]:
        """Each question's name, after those that its `when` waits for."""
        return order_questions(self.questions)

    @property
    def condition_columns(self) -> list[str]:
        """The input columns that a `when` names, as they were typed."""
        subjects = (subject for question in self.questions.values() for subject in question.when)
        return list(dict.fromkeys(subject for subject in subjects if subject not in self.questions))
