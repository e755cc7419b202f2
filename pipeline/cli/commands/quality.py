"""The commands that measure labels and get the doubtful ones to a person."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pipeline.cli.options import AsJson, JobFile, print_json
from pipeline.errors import JobError, PipelineError, printable, require_extra

OfSample = Annotated[bool, Option("--sample", help="Read the output of `run --sample`.")]


def evaluate(
    job: JobFile,
    target_accuracy: Annotated[
        float | None, Option(metavar="SHARE", help="Recommend a `review_below` that reaches this, such as 0.95.")
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(metavar="SHARE", help="Exit 1 if a question's accuracy is below this.")
    ] = None,
    min_f1: Annotated[
        float | None, Option(metavar="SHARE", help="Exit 1 if a question's macro F1 is below this.")
    ] = None,
    mistakes: Annotated[
        str | None, Option(metavar="FILE", help="Write every wrong row to this table, the least believed gold first.")
    ] = None,
    against: Annotated[str | None, Option(metavar="OUTPUT", help="Compare with another output.")] = None,
    list_moved: Annotated[int, Option(metavar="N", min=0, help="With --against, list up to N moved rows.")] = 100,
    from_review: Annotated[
        bool, Option("--from-review", help="Take the review sheet's random sample as gold, not the gold columns.")
    ] = False,
    sample: OfSample = False,
    as_json: AsJson = False,
) -> None:
    """Compare a job's output with its gold labels. Sends nothing."""
    from pipeline.cli.render.evaluation import describe_evaluation
    from pipeline.quality import evaluation

    gates = {"--min-accuracy": ("accuracy", min_accuracy), "--min-f1": ("macro_f1", min_f1)}
    for option, (_, least) in gates.items():
        if least is not None and not 0 <= least <= 1:
            raise JobError(f"{option} is a share from 0 to 1, such as 0.9, not {least:g}.")
    results = evaluation.evaluate(
        job,
        target_accuracy=target_accuracy,
        against=against,
        sample=sample,
        from_review=from_review,
        list_moved=list_moved,
        mistakes=mistakes,
    )
    if as_json:
        print_json(results)
    else:
        print(describe_evaluation(results))
    if mistakes:
        print(f"Wrote the mistakes to {printable(mistakes)}.", file=sys.stderr)
    failures = [
        _shortfall(results, option, figure, least) for option, (figure, least) in gates.items() if least is not None
    ]
    if any(failures):
        raise PipelineError("\n".join(filter(None, failures)))


def _shortfall(results: Mapping[str, Mapping[str, Any]], option: str, figure: str, least: float) -> str | None:
    """Says which questions with gold are below the mark, if any are."""
    figures = {name: each[figure] for name, each in results.items() if each["gold"]}
    short = [
        f"{printable(name)} {'has no gold rows' if value is None else f'is at {value:g}'}"
        for name, value in figures.items()
        if value is None or value < least
    ]
    return f"Below {option} {least:g}: {', '.join(short) or 'there is no gold'}." if short or not figures else None


def review(
    job: JobFile,
    rows: Annotated[int, Option(metavar="N", help="How many new rows the sheet gets.")] = 200,
    random: Annotated[
        int | None, Option(metavar="N", help="How many of them are a random sample. Default: a quarter.")
    ] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="The .xlsx to write. Default: the job's `corrections`, else beside its output."),
    ] = None,
    disagreements: Annotated[
        bool, Option("--disagreements", help="Pick the rows whose answer differs from gold, not the unsure ones.")
    ] = False,
    split: Annotated[list[str] | None, Option(metavar="NAME,NAME", help="Write a workbook for each reviewer.")] = None,
    overlap: Annotated[int, Option(metavar="N", help="With --split, how many of the rows every reviewer gets.")] = 0,
    show: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Add these input columns, such as an id or a link.")
    ] = None,
    sample: OfSample = False,
    as_json: AsJson = False,
) -> None:
    """Write a spreadsheet of the rows that most need a person."""
    require_extra("report", "openpyxl")
    from pipeline.cli.render.evaluation import describe_review
    from pipeline.job.loading import load_job, locate
    from pipeline.quality.review import write_review

    written = write_review(
        load_job(job),
        rows=rows,
        random=random,
        sample=sample,
        path=output and locate(output, Path.cwd()),
        disagreements=disagreements,
        split=_names(split),
        overlap=overlap,
        show=_names(show),
    )
    if as_json:
        print_json(written)
    print(describe_review(written), file=sys.stderr)


def _names(lists: list[str] | None) -> list[str]:
    """An option may be repeated, and each may hold several names."""
    return [name.strip() for names in lists or () for name in names.split(",")]


COMMANDS: list[Callable[..., None]] = [evaluate, review]
