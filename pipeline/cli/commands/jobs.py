"""The commands that plan and run a job."""

import sys
from typing import Annotated

from typer import Exit, Option

from pipeline.cli.options import AsJson, JobFile, print_failure, print_json
from pipeline.cli.streams import say
from pipeline.errors import PipelineError

InputPath = Annotated[str | None, Option("--input", help="Read this instead of the job's input.")]
ProviderName = Annotated[str | None, Option("--provider", help="Ask this provider instead of the job's.")]
Refresh = Annotated[bool, Option("--refresh", help="Ask everything again.")]


def plan(
    job: JobFile,
    input: InputPath = None,
    provider: ProviderName = None,
    refresh: Refresh = False,
    as_json: AsJson = False,
) -> None:
    """Say what a run would ask, cost and take. Sends nothing and needs no key."""
    from pipeline import api
    from pipeline.cli.render.summaries import describe_plan

    try:
        estimate = api.plan(job, input=input, provider=provider, refresh=refresh)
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
    output: Annotated[str | None, Option(help="Write here instead of the job's output.")] = None,
    provider: ProviderName = None,
    cluster: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Label N random rows, beside the job's output.")] = None,
    refresh: Refresh = False,
    offline: Annotated[bool, Option("--offline", help="Write what is stored and ask nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Label a job's input. After any stop, the same command carries on."""
    from pipeline import api
    from pipeline.cli.render.progress import ProgressDisplay
    from pipeline.cli.render.summaries import describe_run

    display = ProgressDisplay()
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
            on_progress=display.show,
        )
    except PipelineError as error:
        if as_json and display.summary is None:
            print_failure(error)
        raise
    finally:
        display.close()
        if display.summary is not None:
            if as_json:
                print_json(display.summary)
            say(describe_run(display.summary), sys.stderr if as_json else sys.stdout)
    if summary.failed or summary.pending:
        raise Exit(3)
