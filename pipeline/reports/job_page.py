"""One job as a page: its latest run, its output, and its recent spend."""

from contextlib import closing
from typing import NamedTuple

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.quality.evaluation import evaluate_job
from pipeline.quality.findings import Findings
from pipeline.quality.labeled import Batch
from pipeline.quality.metrics import Evaluation
from pipeline.quality.output_reader import InputMovedOn, LabeledOutput
from pipeline.reports.history import History
from pipeline.reports.label_cost import LabelCost
from pipeline.reports.page import render
from pipeline.store import Store
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.saving import PAGE_ENDINGS, save

_LOST_TEXT = "Row text is left out: the output does not carry it, and its rows cannot be matched with the input's."


class CostedFindings(Findings):
    """Adds up the labels' cost in the same pass."""

    def __init__(self, output: LabeledOutput, cost: LabelCost, *, with_text: bool) -> None:
        super().__init__(output, with_text=with_text)
        self._cost = cost

    def add(self, batch: Batch) -> None:
        super().add(batch)
        self._cost.add(batch, has_states=self.with_text)


class Reading(NamedTuple):
    """What the output holds, and `notices` of what could not be read."""

    found: Findings | None
    cost: str | None
    quality: dict[str, Evaluation]
    notices: list[str]


def write_report(job: Job, path: str | None = None, *, with_text: bool = True, sample: bool = False) -> str:
    """Write the page to `path`, or beside the job's output. Returns where it is."""
    output = location_of(job.output.path)
    output = output.beside("sample") if sample else output
    place = _beside(output) if path is None else location_of(path)
    if place.ending not in PAGE_ENDINGS:
        raise JobError(f"--output: the report is a web page. Name a file that ends in .html, not {place}.")
    with Store.open(job.store, read_only=True) as store, store.snapshot():
        history = History(store, job, is_sample=sample)
    try:
        reading = _read(LabeledOutput(job, sample=sample), sample=sample, with_text=with_text)
    except JobError as error:
        if history.latest is None or history.latest.has_published:
            raise
        reading = Reading(None, None, {}, [str(error)])  # the run that stopped is still worth a page
    about = {"job": job, "output": output.name, "is_sample": sample, "with_text": with_text}
    page = render("job.html", history=history, **about, **reading._asdict())
    return save(page.encode(), place, output=output)


def _read(output: LabeledOutput, *, sample: bool, with_text: bool) -> Reading:
    try:
        return _read_with_gold(output, sample=sample, with_text=with_text)
    except InputMovedOn:
        reading = _read_with_gold(output, sample=sample, with_text=False)
        return reading._replace(notices=[_LOST_TEXT, *reading.notices])


def _read_with_gold(output: LabeledOutput, *, sample: bool, with_text: bool) -> Reading:
    """It takes a second pass only if the gold is at fault."""
    try:
        return _read_once(output, sample=sample, with_text=with_text, with_gold=True)
    except JobError as error:  # a mistyped gold label must not cost the reader the rest of the page
        why = error if with_text else "`jev-pipeline evaluate` says why."  # the error may quote a row
        reading = _read_once(output, sample=sample, with_text=with_text, with_gold=False)
        return reading._replace(notices=[f"The answers are not compared with gold. {why}", *reading.notices])


def _read_once(output: LabeledOutput, *, sample: bool, with_text: bool, with_gold: bool) -> Reading:
    job, quality = output.job, {}
    with closing(LabelCost(output)) as cost:
        found = CostedFindings(output, cost, with_text=with_text)
        if with_gold and (job.gold or job.corrections):
            quality = evaluate_job(job, sample=sample, findings=found)
        if not quality:
            found.read()
        return Reading(found, cost.in_words(), quality, output.notes)


def _beside(output: Location) -> Location:
    """`out.report.html` for `out.csv.gz`, and for `out/`."""
    return output.parent / f"{output.beside('report').name.rpartition('.report')[0]}.report.html"
