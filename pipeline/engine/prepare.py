"""Everything that `plan` and `run` both decide before a call. What one refuses, so does the other."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

from msgspec import json

from pipeline.clock import Clock
from pipeline.engine.calls.forms import Forms, scope_of
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.output import Output, input_memo
from pipeline.engine.rows.answers import RunNumbers
from pipeline.engine.rows.follow_ups import FollowUps
from pipeline.engine.rows.lookup import Lookup
from pipeline.engine.run_lock import hold_output
from pipeline.engine.store_check import check_store
from pipeline.engine.summary import Progress
from pipeline.engine.sync import EngineThread
from pipeline.errors import JobError
from pipeline.job.examples import Examples
from pipeline.job.schema import Job
from pipeline.job.slips import slips
from pipeline.providers.registry import build_provider, reused_providers
from pipeline.store import Kind, Store, refresh_target
from pipeline.tables.files.location import location_of
from pipeline.tables.frames import Frame
from pipeline.tables.labels.columns import label_schema
from pipeline.tables.labels.conditions import Conditions
from pipeline.tables.labels.corrections import read_corrections
from pipeline.tables.labels.examples import read_examples
from pipeline.tables.sampling import Sample
from pipeline.tables.sources import Source, open_source
from pipeline.tables.streams import stream_source


@dataclass(frozen=True, kw_only=True)
class Options:
    sample: int | None = None
    refresh: bool = False
    offline: bool = False
    new_store: bool = False
    accept_drift: bool = False
    cluster: Any = None
    """A scheduler's address or a `distributed.Client`, in place of the job's `cluster`."""
    stream: Any = None
    """An Arrow stream, in place of the job's input."""
    frame: Frame | None = None
    """A table in memory, in place of the job's input and output."""
    on_progress: Callable[[Progress], None] | None = None
    clock: Clock = field(default_factory=Clock)

    @property
    def kind(self) -> Kind:
        if self.frame is not None:
            return "label"
        return "sample" if self.sample else "run"


class Prepared:
    """A checked job with its input, output and store open. Only for a run does it lock or create anything."""

    def __init__(self, job: Job, options: Options, *, is_run: bool) -> None:
        if options.offline and options.refresh:
            raise JobError("`refresh` asks everything again and `offline` asks nothing. Choose one.")
        self.job, self.options = job, options
        self.started, self.started_utc = options.clock.now(), options.clock.utc()
        self.label_schema = label_schema(job)
        self.provider = build_provider(job)
        self.examples = read_examples(job) if self.provider.learns else Examples()
        self.provider.learn(self.examples)
        self.sizes = RequestSizes(self.provider.questions, self.provider)
        self.forms = Forms(self.provider, self.sizes)
        self.corrections = read_corrections(job)
        self._reused_scopes = [scope_of(provider) for provider in reused_providers(job)]

        self.input = self._open_input()
        self.follow_ups = FollowUps(job, Conditions(job, self.input.schema), self.forms)
        self.warnings = slips(job, self.input.schema)
        with ExitStack() as stack:
            self.store = stack.enter_context(Store.open(job.store, options.clock, read_only=not is_run))
            self.output = stack.enter_context(self._open_output(is_run))
            check_store(job, self.store, self.output.recorded_store, new_store=options.new_store)
            self.source = Sample(self.output.source, options.sample) if options.sample else self.output.source
            """The rows left to label."""
            self._close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _open_input(self) -> Source:
        if self.options.frame is not None:
            return self.options.frame
        if self.options.stream is not None:
            return stream_source(self.job, self.options.stream)
        return open_source(self.job, memo=input_memo(self.job))

    def _open_output(self, is_run: bool) -> Output:
        job, options = self.job, self.options
        if is_run and options.kind == "run" and self.store.is_remote:
            EngineThread(hold_output(self.store, location_of(job.output.path))).wait()
        recipe = [self.forms.scope, self._reused_scopes, self.forms.keys, self.corrections.digest]
        return Output(
            job,
            self.input,
            self.label_schema,
            recipe=sha256(json.encode(recipe)).hexdigest()[:32],
            provider={"name": job.provider.name, "model": self.provider.model},
            sample=bool(options.sample),
            refresh=options.refresh,
            offline=options.offline,
            accept_drift=options.accept_drift,
            sink=options.frame,
            hold=is_run,
        )

    @cached_property
    def input_identity(self) -> str:
        """Equal for runs over the same rows. A stream has no name, so all streams count as one input."""
        if self.options.frame is not None:
            return self.options.frame.digest()
        path = self.job.input.path
        return path if self.options.stream is not None else location_of(path).identity

    @property
    def refresh_target(self) -> str:
        """A stopped refresh resumes only for the same output, or the same table in memory."""
        target = self.job.output.path if self.options.frame is None else self.input_identity
        return refresh_target(self.options.kind, target)

    def lookup(self, runs: RunNumbers) -> Lookup:
        return Lookup(self.job, self.store, self.forms, self.follow_ups, self.corrections, runs, self._reused_scopes)

    def notes(self, lookup: Lookup | None) -> list[str]:
        """What the user should know, beside the output's own notes."""
        notes = list(self.input.notes)
        if self.job.examples and not self.provider.learns:
            notes.append(f"`examples` is ignored: only the local model learns from it, not {self.job.provider.name}.")
        elif self.examples:
            notes.append(f"The model learns from {len(frozenset().union(*self.examples.rows.values())):,} examples.")
        elif self.job.examples:
            notes.append("`examples` has no labels to learn from: a sheet's random rows only measure.")
        if self.job.packing.is_auto and not self.provider.can_pack:
            notes.append(f"Rows go unpacked, because {self.job.provider.name} batches them by itself.")
        if lookup is not None and self.provider.usd_per_million_input_tokens != 0:
            notes += lookup.advice_on_reuse()
        return notes
