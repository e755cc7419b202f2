import json
import os
import subprocess
import sys

import pytest

import pipeline
from pipeline.cli.render import progress
from tests.harness import COMMAND, command, texts


def test_json_is_one_value_with_the_promised_keys(project):
    plan = json.loads(project.rows(texts(5)).command("plan", "--json").stdout)
    assert {"rows", "reused", "requests", "input_tokens", "cost_usd", "seconds"} <= plan.keys()
    result = project.command("run", "--json")
    counts = {"rows": 5, "ok": 5, "empty": 0, "failed": 0, "pending": 0, "reused": 0, "requests": 5, "retries": 0}
    summary = json.loads(result.stdout)
    assert result.returncode == 0 and (counts | {"outcome": "complete", "saved_usd": 0}).items() <= summary.items()
    assert {"input_tokens", "output_tokens", "cost_usd", "seconds"} <= summary.keys()
    assert f"created in {project.folder / 'store'}" in result.stderr


def test_the_summary_tells_statuses_answers_cost_and_output(project):
    result = project.rows([*texts(5), "", "/etc/passwd"]).command()
    assert result.returncode == 3
    for words in ("7: 5 ok, 1 empty, 1 failed", "billing", "$0.0000", "blocked", str(project.output)):
        assert words in result.stdout


def test_a_bad_job_exits_2_without_a_traceback_or_a_call(project):
    result = project.rows(texts(5)).set(state="txt").command("run", "--json")
    assert (result.returncode, json.loads(result.stdout)["outcome"], project.sim.calls) == (2, "invalid", 0)
    assert "Did you mean 'text'" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_with_rows_rate_time_left_and_dollars(project):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    project.rows(texts(60)).set(limits={"requests_per_minute": 3000})
    subprocess.run([*COMMAND, "run", project.job], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    assert all(part in shown for part in ("%|", "/60 rows", " rows/s", " left", "$0.000"))


def test_a_log_gets_plain_lines(project, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0)
    project.rows(texts(60)).run(on_progress=progress.ProgressDisplay().show)
    said = capsys.readouterr().err
    assert said.splitlines()[-1].startswith("60/60 rows") and "\r" not in said


@pytest.mark.parametrize("header", ["id,Message: body,topic", "jev_status,no,sentiment"])
def test_init_writes_a_job_that_runs_as_it_is_and_never_overwrites(tmp_path, header):
    (tmp_path / "my rows.csv").write_text(f"{header}\n1,Where is my refund?,a\n2,{'The app crashes. ' * 200},b\n")
    assert command("init", "my rows.csv", cwd=tmp_path).returncode == 0
    assert pipeline.plan(tmp_path / "job.yaml").example_request["premise"] == "Where is my refund?"
    assert command("init", "my rows.csv", cwd=tmp_path).returncode == 2
    if header.startswith("id"):
        assert pipeline.run(tmp_path / "job.yaml").ok == 2


def test_help_loads_no_heavy_library():
    code = "import sys, pipeline.cli.main; print({'pyarrow', 'numpy', 'pydantic', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a POSIX shell and /dev/full")
@pytest.mark.parametrize("redirection", [">&- 2>&-", ">/dev/full 2>/dev/full"])
def test_output_that_nobody_can_read_changes_neither_the_run_nor_its_exit_code(project, redirection):
    project.rows([*texts(5), "/etc/passwd"])
    result = subprocess.run(["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, "run", project.job], timeout=60)
    assert (result.returncode, project.assert_right()) == (3, 5)
