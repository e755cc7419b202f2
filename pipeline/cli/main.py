"""Arguments in, exit code out. Commands import what they need when they run, so that --help is instant."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType

import typer

from pipeline.cli import streams
from pipeline.cli.commands import costs, init, jobs, quality, report, schema, store
from pipeline.errors import Interrupted, PipelineError

app = typer.Typer(
    help="Label Parquet, CSV and JSON Lines datasets with typed questions.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    init.init,
    jobs.plan,
    jobs.run,
    *costs.COMMANDS,
    report.report,
    *quality.COMMANDS,
    schema.schema,
]
for command in _COMMANDS:
    app.command()(command)
app.add_typer(store.app, name="store")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("jev-pipeline"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def _interrupt(number: int, _: FrameType | None) -> None:
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # supervisors repeat it, and follow with SIGKILL if they must
    raise Interrupted(number)


def main() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    gc.set_threshold(50_000)  # calls make many short-lived objects and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its pool spins as it starts, and the local model has its own
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")  # in Arrow's allocator, huge pages cost 50 MB and save no time
    streams.prepare()
    try:
        app(prog_name="jev-pipeline")
    except PipelineError as error:
        streams.say(str(error), sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # spares the collections that Python makes as it exits
