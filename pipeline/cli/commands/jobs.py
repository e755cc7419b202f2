"""The commands that plan and run a job."""

import sys
from typing import Annotated

from typer import Exit, Option

from pipeline.cli.options import AsJson, JobFile, print_failure, print_json
from pipeline.cli.streams import say
from pipeline.errors import PipelineError

InputPath = Annotated[str | None, Option("--input", help="Read this instead of the job's input.")]
ProviderName = Annotated[str | None, Option("--provider", help="Ask this provider instead of the job's.")]
OutputPath = Annotated[str | None, Option("--output", help="Write here instead of the job's output.")]
SampleRows = Annotated[int | None, Option(metavar="N", help="Only N random rows, labeled beside the job's output.")]
NewStore = Annotated[
    bool, Option("--new-store", help="Accept a store that did not make the output, and carry the spend over.")
]
Refresh = Annotated[bool, Option("--refresh", help="Ask everything again.")]


def plan(
    job: JobFile,
    input: InputPath = None,
    output: OutputPath = None,
    provider: ProviderName = None,
    sample: SampleRows = None,
    refresh: Refresh = False,
    new_store: NewStore = False,
    as_json: AsJson = False,
) -> None:
    """Say what a run would ask, cost and take. Sends nothing and needs no key."""
    from pipeline import api
    from pipeline.cli.render.plan import describe_plan

    try:
        estimate = api.plan(
            job, input=input, output=output, provider=provider, sample=sample, refresh=refresh, new_store=new_store
        )
    except PipelineError as error:
        if as_json:
            print_failure(error)
        raise
    if as_json:
        print_json(estimate)
    else:
        print(describe_plan(estimate))


def run(
    job: JobFile,
    input: InputPath = None,
    output: OutputPath = None,
    provider: ProviderName = None,
    cluster: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    sample: SampleRows = None,
    refresh: Refresh = False,
    offline: Annotated[bool, Option("--offline", help="Write what is stored and ask nothing.")] = False,
    new_store: NewStore = False,
    accept_drift: Annotated[bool, Option("--accept-drift", help="Publish although the labels have shifted.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log what the engine does.")] = False,
    as_json: AsJson = False,
) -> None:
    """Label a job's input. After any stop, the same command carries on."""
    from pipeline import api
    from pipeline.cli.render.progress import ProgressDisplay
    from pipeline.cli.render.run import describe_run
    from pipeline.engine.summary import Progress, Summary

    if verbose:
        _show_log()
    display = ProgressDisplay()

    def show(progress: Progress) -> None:
        if display.summary is None:  # before the first call
            for warning in progress.summary.warnings:
                say(f"Warning: {warning}", sys.stderr)
        display.show(progress)

    try:
        summary = api.run(
            job,
            input=input,
            output=output,
            provider=provider,
            cluster=cluster,
            sample=sample,
            refresh=refresh,
            offline=offline,
            new_store=new_store,
            accept_drift=accept_drift,
            on_progress=show,
        )
    except PipelineError as error:
        if as_json and display.summary is None:
            print_json(Summary(outcome=getattr(error, "outcome", "invalid"), message=str(error)))
        raise
    finally:
        display.close()
        if display.summary is not None:
            if as_json:
                print_json(display.summary)
            say(describe_run(display.summary), sys.stderr if as_json else sys.stdout)
    if summary.failed or summary.pending:
        raise Exit(3)


def _show_log() -> None:
    import logging

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("pipeline")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
