"""The guide to labeling a lake works as written."""

import json
import shlex

from ruamel.yaml import YAML

from tests.engine.output.lakes import invoke, rows_in
from tests.harness import ROOT
from tests.test_docs import blocks

GUIDE = ROOT / "docs" / "guides" / "lake.md"


def test_the_guide_goes_from_backfill_to_nightly_run_to_a_new_model(lake, monkeypatch):
    job, upgrade = map(YAML(typ="safe").load, blocks(GUIDE, "yaml"))
    backfill, nightly, one_day, accept, upgraded = blocks(GUIDE, "sh")
    monkeypatch.chdir(lake.project.folder)
    labeled = lake.project.folder / "labeled"

    def follow(commands, **keys):
        settings = job | keys
        settings["provider"] = settings["provider"] | {"url": lake.sim.url("typesafe")}
        (lake.project.folder / "tickets.yaml").write_text(json.dumps(settings))
        return [invoke(*rest, command=name).code for _, name, *rest in map(shlex.split, commands.splitlines())]

    lake.days("2026-03-01", "2026-03-02", "2026-03-03", rows=50)
    assert follow(backfill, budget={"day_usd": 0.001}) == [0, 4]
    assert rows_in(labeled / "dt=2026-03-03") and not (labeled / "dt=2026-03-01").exists()
    lake.days("2026-03-04")
    assert follow(nightly) == [0]
    assert (labeled / "_SUCCESS").exists()
    lake.write("dt=2026-03-01/late.parquet")
    assert follow(one_day) == [0]
    lake.write("dt=2026-03-05/a.parquet", ["[object Object]"] * 50)
    assert follow(nightly) + follow(accept) == [1, 0]
    lake.days("2026-03-06")
    assert follow(upgraded, **upgrade) == [0]
    assert [row["jev_model"] for row in rows_in(labeled)] == ["jev-1.13.0"] * 206 + ["jev-1.14.0"] * 3
    assert lake.sim.calls == 160
