"""The guides' jobs and commands, as they are written."""

import csv
import os
import re
import shlex
import shutil

import pytest
from ruamel.yaml import YAML

from pipeline.providers.hosted.typesafe import TypeSafe
from tests.harness import ROOT, texts
from tests.store.postgres import PASSWORD
from tests.store.support import cli


def blocks(guide, language):
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_commands(guide):
    lines = "".join(blocks(guide, "sh")).splitlines()
    results = [cli(*shlex.split(os.path.expandvars(line))[1:]) for line in lines]
    assert [result.code for result in results] == [0] * len(lines), results
    return [result.text for result in results]


@pytest.fixture(autouse=True)
def simulated_service(sim, tmp_path, monkeypatch):
    monkeypatch.setattr(TypeSafe, "default_url", sim.url("typesafe"))
    monkeypatch.chdir(tmp_path)


def test_the_costs_guide_gives_finance_the_bill_by_team(sim, tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "tickets.yaml").write_text(*blocks("costs", "yaml"))
    assert "tickets: projected $" in run_commands("costs")[-1]
    (line,) = csv.DictReader((tmp_path / "costs.csv").read_text().splitlines())
    assert (line["tag:team"], line["provider"]) == ("support", "typesafe")
    assert float(line["cost_usd"]) == pytest.approx(sim.bill.cost_usd)


def test_the_cron_job_s_pods_share_nothing_but_s3_and_the_database(sim, bucket, database, tmp_path, monkeypatch):
    config, cron_job = YAML(typ="safe").load_all(*blocks("container", "yaml"))
    (container,) = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    (variable,) = container["env"]
    monkeypatch.setenv(variable["name"], database.replace(f":{PASSWORD}", ""))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)

    def pod(name):
        (tmp_path / name).mkdir()
        for file, text in config["data"].items():
            (tmp_path / name / file).write_text(text.replace("s3://lake/", f"s3://{bucket.name}/"))
        return cli(*(word.replace("/jobs", name) for word in container["command"][1:]))

    for night in range(2):
        rows = "\n".join(["text", *texts(20, start=10 * night)])
        bucket.put_object(Key=f"tickets/day={night}/part.csv", Body=rows.encode())
        assert pod(f"pod-{night}").json()["ok"] == 20 * (night + 1)
    assert sim.bill.requests == 30
    runs, costs, copied, _ = run_commands("container")
    assert (runs.count("complete"), "support" in costs, "30 answers" in copied) == (2, True, True)

    monkeypatch.setenv(variable["name"], str(tmp_path / "forgotten"))
    assert (pod("astray").code, sim.bill.requests) == (2, 30)
    monkeypatch.setenv(variable["name"], str(tmp_path / "backup"))
    assert (pod("from-backup").code, sim.bill.requests) == (0, 30)
