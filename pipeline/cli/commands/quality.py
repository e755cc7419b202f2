"""The commands that measure labels and get the doubtful ones to a person."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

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

    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise JobError(f"--min-accuracy is a share from 0 to 1, such as 0.9, not {min_accuracy:g}.")
    results = evaluation.evaluate(
        job,
        target_accuracy=target_accuracy,
        against=against,
        sample=sample,
        from_review=from_review,
        list_moved=list_moved,
    )
    if as_json:
        print_json(results)
    else:
        print(describe_evaluation(results))
    if min_accuracy is not None:
        accuracies = {name: each["accuracy"] for name, each in results.items() if each["gold"]}
        short = [
            f"{printable(name)} {'has no gold rows' if accuracy is None else f'is at {accuracy:g}'}"
            for name, accuracy in accuracies.items()
            if accuracy is None or accuracy < min_accuracy
        ]
        if short or not accuracies:
            raise PipelineError(f"Below --min-accuracy {min_accuracy:g}: {', '.join(short) or 'there is no gold'}.")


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
    sample: OfSample = False,
    as_json: AsJson = False,
) -> None:
    """Write a spreadsheet of the rows that most need a person."""
    require_extra("report", "openpyxl")
    from pipeline.job.loading import load_job, locate
    from pipeline.quality.review import write_review

    path = output and locate(output, Path.cwd())
    sheet = write_review(load_job(job), rows=rows, random=random, sample=sample, path=path)
    if as_json:
        print_json(sheet)
    carried = f", and {sheet.carried:,} from earlier rounds" if sheet.carried else ""
    step = "run the job again" if sheet.is_in_use else "set the job's `corrections` to it and run the job again"
    print(f"Wrote {sheet.output}: {sheet.unsure:,} unsure rows, {sheet.random:,} random{carried}.", file=sys.stderr)
    print(
        f"Fill in the yellow cells, then {step}." if sheet.rows else "No answered row is left to review.",
        file=sys.stderr,
    )


COMMANDS: list[Callable[..., None]] = [evaluate, review]
