"""The guides to follow-ups, Airflow and notebooks work as they are written."""

import json
import shlex
import shutil
import sys
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from tests.harness import ROOT, texts
from tests.test_docs import blocks, clone, invoke  # noqa: F401 (a fixture)

GUIDES = ROOT / "docs" / "guides"

pytestmark = pytest.mark.usefixtures("clone")


def test_the_follow_ups_guide(tmp_path, sim):
    (job,), (commands,) = (blocks(GUIDES / "follow-ups.md", language) for language in ("yaml", "sh"))
    (tmp_path / "refunds.yaml").write_text(job)
    for line in commands.splitlines():
        invoke(*shlex.split(line)[1:])
    rows = pq.read_table(tmp_path / "out" / "refunds.parquet").to_pylist()
    for row in rows:
        assert (row["wants_refund"] is not None) == (row["team"] == "billing")
        assert (row["reason"] is not None) == bool(row["wants_refund"])
    assert sim.calls == sum(row[name] is not None for row in rows for name in ("team", "wants_refund", "reason")) > 100


def test_the_notebook_prices_labels_evaluates_rewords_and_compares(tmp_path, sim, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GUIDES, tmp_path / "docs" / "guides"))
    names = {}
    for cell in json.loads((GUIDES / "notebook.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert sorted(len(call.body["questions"]) for call in sim.log) == [1] * 100 + [2] * 100
    first, second, comparison = names["first"], names["second"], names["comparison"]
    assert comparison["team"]["accuracy"] == (second["team"] == second["gold_team"]).mean()
    assert comparison["team"]["against"]["moved_rows"] == (first["team"] != second["team"]).sum() > 0
    assert comparison["urgent"]["against"]["moved_rows"] == 0


class AirflowFailException(Exception):
    pass


def test_the_airflow_task_labels_its_day_once_and_fails_for_good_on_a_missing_one(tmp_path, sim, monkeypatch):
    """Airflow itself is too large to install for this, so its two decorators are stood in for."""
    tasks = []

    def task(**_):
        return lambda function: lambda: tasks.append(function)

    sdk = SimpleNamespace(dag=lambda **_: lambda function: function, task=task)
    monkeypatch.setitem(sys.modules, "airflow.sdk", sdk)
    errors = SimpleNamespace(AirflowFailException=AirflowFailException)
    monkeypatch.setitem(sys.modules, "airflow.sdk.exceptions", errors)
    monkeypatch.setenv("LAKE", str(tmp_path))
    monkeypatch.setenv("DAY", "")  # so that it is restored
    day = tmp_path / "tickets" / "day=2027-01-04"
    for folder in (day, tmp_path / "jobs"):
        folder.mkdir(parents=True)
    (day / "a.csv").write_text("\n".join(["text", *texts(5)]))
    (job,), (dag,) = (blocks(GUIDES / "airflow.md", language) for language in ("yaml", "python"))
    (tmp_path / "jobs" / "tickets.yaml").write_text(job)
    exec(dag, {"__file__": str(tmp_path / "dag.py")})
    (label,) = tasks
    assert [json.loads(json.dumps(label(ds="2027-01-04")))["ok"] for _ in range(2)] == [5, 5]
    assert sim.calls == 5 and (tmp_path / "labels" / "day=2027-01-04" / "a.csv").exists()
    with pytest.raises(AirflowFailException, match="2027-01-05"):
        label(ds="2027-01-05")
