"""Taking a run's rows, and publishing them once they have been judged."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Lock
from typing import Any, Self

import numpy as np
import pyarrow as pa
from msgspec import DecodeError, json, structs
from numpy.typing import NDArray

from pipeline.engine.output.history import History
from pipeline.engine.output.judge import Judge, describe_drift, describe_models
from pipeline.engine.output.recipe import entry_for
from pipeline.engine.output.tonight import Written
from pipeline.errors import RunStopped
from pipeline.job.schema import Job
from pipeline.tables import arrays
from pipeline.tables.files.first_mark import FirstMark
from pipeline.tables.files.location import location_of, writing
from pipeline.tables.labels.tally import Tally, tally_of, total
from pipeline.tables.sinks.base import Sink
from pipeline.tables.sinks.folder import FolderTarget
from pipeline.tables.sinks.memory import MemoryTarget
from pipeline.tables.sinks.opening import open_target
from pipeline.tables.sinks.parts import ByPart, LastChunk
from pipeline.tables.sinks.schema import output_schema
from pipeline.tables.sinks.target import Part, StoreMark, Target
from pipeline.tables.sources import Chunk, Source


class Output:
    """Making one refuses all that can be refused before a call. Without `hold` it locks and writes nothing.

    `recipe` digests the provider, examples and corrections. With a `sink`, rows go there and not to the job's output.
    """

    def __init__(
        self,
        job: Job,
        source: Source,
        labels_schema: pa.Schema,
        *,
        recipe: str,
        provider: dict[str, Any],
        sample: bool = False,
        refresh: bool = False,
        offline: bool = False,
        accept_drift: bool = False,
        sink: Sink | None = None,
        hold: bool = True,
    ) -> None:
        self.store_mark: Callable[[], StoreMark] = lambda: None
        self.last_summary: str | None = None
        """The JSON of the job's last published run, for an output that has no counts of its own."""
        self._job, self._input, self._is_held, self._accept_drift = job, source, hold, accept_drift
        self._is_output = not sample and sink is None
        self._lock, self._counts_lock = Lock(), Lock()
        self._published_at: str | None = None
        self._judge: Judge | None = None
        self._stack = ExitStack()
        self._target: Target
        if sink is not None:
            self._target = MemoryTarget(source, sink)
        else:
            schema = output_schema(job, source.schema, labels_schema)
            made = entry_for(job, source.schema, schema, recipe=recipe, provider=provider)
            opening = open_target(job, source, schema, made, sample=sample, refresh=refresh, hold=hold)
            self._target = self._stack.enter_context(opening)
        self.recorded_store = self._target.recorded_store
        self._first_mark: FirstMark | None = None
        has_lasting_cap = job.budget.day_usd is not None or job.budget.month_usd is not None
        if has_lasting_cap and sink is None and self.recorded_store is None:
            self._first_mark = FirstMark(location_of(job.output.path), job.name)
            self.recorded_store = self._first_mark.read()
        self.unchanged = self._target.unchanged
        """The rows of the files that are left alone."""
        self.source = self._target.source
        """The rows left to label, in order."""
        is_folder = isinstance(self._target, FolderTarget)
        if job.output.publish == "each" and is_folder and self.source.files and not offline:
            self.source = ByPart(self.source, self._target.parts)
        self._part_of = {name: part for part in self._target.parts for name in part.files}
        self._reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stack.close()

    def _reset(self) -> None:
        with self._counts_lock:
            self._written = Tally()
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._parts = {
            part: Written(part.name, before=part.before, has_new_input=part.has_new_input)
            for part in self._target.parts
        }
        self._judge = None

    def restart(self) -> None:
        """Drop what was written. The same rows come again."""
        with self._lock, writing(self._target.name):
            self._target.restart()
            self._reset()

    def write(self, chunk: Chunk, labels: pa.RecordBatch, is_new: NDArray[np.bool_]) -> None:
        """`is_new` marks the rows that were answered, or first failed, since the job last published."""
        tally = tally_of(self._job, labels)
        with self._lock, writing(self._target.name):
            name = self._target.file_of(chunk)
            part = self._part_of[name]
            self._target.write(chunk, labels)
            self._tallies[name].add(tally)
            written = self._parts[part]
            written.rows.add(tally)
            if is_new.all():
                written.newly_answered.add(tally)
            elif is_new.any():
                written.newly_answered.add(tally_of(self._job, labels.filter(arrays.numbers(is_new))))
            with self._counts_lock:
                self._written.add(tally)
            if isinstance(chunk, LastChunk) and not written.rows.pending:
                self._publish_early(part)

    def _publish_early(self, part: Part) -> None:
        written = self._parts[part]
        self._judging().check([written], outcome=f"{part.name or 'the rewrite'} was not published")
        if written.rows.ok or written.rows.skipped:  # one without a label waits for the verdict on the whole
            self._target.publish_early(part, self._tallies, self.store_mark())

    def stopped(self) -> None:
        """The run ends without publishing. The partitions that were published stay so."""
        with self._lock, suppress(OSError, RunStopped):  # else the next run redoes the latest of them
            if self._target.is_touched:
                self._target.stop(self.store_mark())

    def record_spend(self) -> None:
        """After a stop. Else a job whose cap never lets it finish would get a new month with every new store."""
        if self._first_mark is not None:
            with self._lock, suppress(RunStopped):
                if (mark := self.store_mark()) and mark["month_usd"]:
                    self._first_mark.write(mark, self._target.staging)

    def publish(self) -> None:
        """Raises RunStopped if the rows are not fit to publish. With pending rows, the table goes beside the output."""
        target = self._target
        with self._lock, writing(target.name):
            if self._written.pending:
                self._published_at = target.publish_partial(self._tallies)
                return
            judge, outcome = self._judging(), self._outcome_of_refusal()
            # Files outside this run's input do not excuse it for replacing labels with none.
            replaces_labels = any(part.before and part.before.ok for part in target.parts)
            others = target.unchanged if replaces_labels else target.staying
            judge.check_whole(total([self._written, others]), outcome=outcome)
            if self._is_output:
                self._check_not_emptied()
            judge.check(self._all_written(), outcome=outcome)
            target.publish(self._tallies, self.store_mark())
            self._published_at = target.name
            if self._first_mark is not None and self._is_output and self.recorded_store is not None:
                self._first_mark.remove()

    def _outcome_of_refusal(self) -> str:
        if isinstance(self._target, MemoryTarget):
            return "no table is returned"
        return "the output was not finished" if self._target.is_touched else "the output was not replaced"

    def _all_written(self) -> list[Written]:
        parts = list(self._parts.values())
        if self._target.has_uncounted_rows and (last := self._last_tally()).rows:
            new = total(part.newly_answered for part in parts)
            return [Written(rows=self._written, newly_answered=new, before=last)]
        return parts

    def _check_not_emptied(self) -> None:
        if self._job.output.allow_empty:
            return
        has_no_rows = not self._written.rows and not self._target.unchanged.rows
        for part in self._target.parts:
            has_input = part.files or not set(part.leaving).isdisjoint(self._input.tableless)
            is_emptied = has_input and not self._parts[part].rows.rows and not self._input.is_snapshot
            if (is_emptied or has_no_rows) and self._target.loses_rows(part):
                raise RunStopped(
                    f"The input has no rows{f' in {part.name}' if part.name else ''}, and the output has some, so they "
                    "were not replaced. Check the export, or set `output.allow_empty: true`."
                )

    def _judging(self) -> Judge:
        if self._judge is None:
            history = History(self._before(), self._target.partitions)
            self._judge = Judge(self._job, history, accept_drift=self._accept_drift)
        return self._judge

    def _before(self) -> Tally:
        """The rows that were published when the run began."""
        published = total([self._target.staying, *(part.before for part in self._target.parts if part.before)])
        return published if published.rows else self._last_tally()

    def _last_tally(self) -> Tally:
        try:
            return json.decode(self.last_summary, type=Tally) if self._is_output and self.last_summary else Tally()
        except DecodeError:
            return Tally()

    def facts(self) -> dict[str, Any]:
        """Fields of the summary. Any thread may ask at any time. Without `hold`, the files are those planned."""
        target = self._target
        with self._counts_lock:
            whole = total([target.unchanged, self._written])
            output = total([target.staying, self._written])
        files = target.done if self._is_held else target.planned
        drift = list(self._judge.drift.values()) if self._judge else []
        changes = describe_drift(drift)
        if self._published_at and not whole.pending:
            changes = [*describe_models(self._before(), output), *changes]
        return structs.asdict(whole) | {
            "unchanged_rows": target.unchanged.rows,
            "files_labeled": files.labeled,
            "files_unchanged": files.unchanged,
            "files_removed": files.removed,
            "files_ignored": self._input.files_ignored,
            "drift": drift,
            "changes": changes,
            "output": self._published_at,
            "output_state": self._state(),
            "notes": list(target.notes),
        }

    def _state(self) -> str:
        target = self._target
        if self._published_at and self._written.pending:
            return "partial: the job's output is untouched"
        if self._published_at:
            return "replaced" if target.is_touched else "up to date"
        if not target.is_touched:
            return "untouched"
        if not isinstance(target, FolderTarget):
            return "replaced, but not finished; the next successful run completes it"
        done, planned = target.done.labeled, target.planned.labeled
        published = f"{done:,} of {planned:,} files published, " if done else "some files may be new, "
        return f"incomplete: {published}no _SUCCESS; the next successful run completes it"
