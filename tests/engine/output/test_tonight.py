"""Tonight is judged by tonight's rows, whatever the shape of the input and the output."""

import random

import pytest

from pipeline.engine.output.history import History
from pipeline.engine.output.judge import Judge
from pipeline.engine.output.tonight import Written
from pipeline.job.loading import load_job
from pipeline.tables.labels.tally import Tally, total
from tests.engine.output.lakes import TOO_LONG, snapshot

ROWS = 40
BLOCKED = (403, {"content-type": "text/html"}, b"<html>Attention Required! | Cloudflare</html>")


class Nights:
    """A history of 1,000 rows, to which `add` brings one more night."""

    def __init__(self, lake, shape):
        self.lake, self._shape, self._states, self._day = lake, shape, [], 0
        lake.set(on_drift="stop", output="out/" if shape == "folder" else "out/rows.csv")
        self.add([*lake.fresh(499), "[object Object]", *lake.fresh(500)]).run()

    def add(self, states):
        self._day += 1
        if self._shape in ("folder", "folder to file"):
            return self.lake.write(f"dt={self._day}/a.parquet", states)
        self._states = [*self._states[len(states) if self._shape == "window" else 0 :], *states]
        return self.lake.write("all.parquet", self._states)


@pytest.mark.parametrize("shape", ["folder", "folder to file", "growing file"])
def test_a_bad_day_stops_every_retry_until_it_is_accepted(lake, shape):
    nights = Nights(lake, shape)
    assert nights.add(lake.fresh(ROWS)).run().summary["drift"] == []
    before = snapshot(lake.output)
    nights.add(["[object Object]"] * ROWS)
    for _ in range(2):
        result = lake.run(code=1)
        assert "--accept-drift" in result.message
        assert {drift["rows"] for drift in result.summary["drift"]} == {ROWS}
    assert snapshot(lake.output) == before
    assert lake.run("--accept-drift").summary["changes"]
    assert lake.run().summary["drift"] == []


@pytest.mark.parametrize("shape", ["folder", "window"])
def test_history_does_not_hide_a_day_of_failed_or_empty_rows(lake, shape):
    nights = Nights(lake.set(max_failed_share=0.05), shape)
    nights.add([TOO_LONG, TOO_LONG + "!"]).run(code=3)
    lake.set(on_drift="warn")
    assert "empty" in nights.add([""] * ROWS).run(code=1).message
    lake.run("--accept-drift", code=3)
    lake.sim.configure(script=lambda call: BLOCKED if "rude" in str(call.body) else None)
    nights.add([*lake.fresh(10), *(f"rude {number}" for number in range(20))])
    for _ in range(2):
        assert "20 of 30 new rows failed" in lake.run(code=1).message


def test_drift_only_warns_by_default(lake):
    lake.days(1, rows=200).run()
    summary = lake.write("dt=2/a.parquet", ["[object Object]"] * ROWS).run().summary
    assert summary["drift"][0].keys() == {"question", "label", "before", "after", "rows"}
    assert "went from" in summary["changes"][0]
    assert len(lake.tables) == 2


def test_publishing_each_holds_back_a_partition_that_drifted(lake):
    lake.days(1, rows=200).set(on_drift="stop").set_output(publish="each").run()
    result = lake.write("dt=2/a.parquet", ["[object Object]"] * ROWS).days(3).run(code=1)
    assert "dt=2 was not published" in result.message
    assert (lake.tables, lake.is_marked_done) == (["dt=1/a.parquet", "dt=3/a.parquet"], False)


@pytest.mark.parametrize("publish", ["all", "each"])
def test_an_edit_that_empties_every_state_replaces_no_labels(lake, publish):
    for day in range(3):
        lake.write(f"dt={day}/a.parquet", 1, blank=[""])
    lake.set_output(publish=publish).run()
    before = snapshot(lake.output)
    assert "empty" in lake.expire("dt=0").set(state="blank").run(code=1).message
    assert snapshot(lake.output) == before


def test_a_few_rows_that_fail_by_themselves_do_not_block_a_narrowed_night(lake):
    lake.days(1).set(on_drift="stop").run()
    lake.write("dt=2/a.parquet", [TOO_LONG]).run("--input", f"{lake.input}/dt=2/", code=3)
    assert len(lake.tables) == 2


def tally(labels):
    counts = {label: labels.count(label) for label in ("billing", "technical", "sales")}
    ok = sum(counts.values())
    return Tally(rows=len(labels), ok=ok, empty=len(labels) - ok, distributions={"team": counts})


@pytest.mark.parametrize("days_kept", [1, 7, 1000])
@pytest.mark.parametrize("seed", range(10))
def test_steady_nights_raise_no_alarm(project, days_kept, seed):
    """A third of the rows repeat an old state, and those are all about billing."""
    job, draw = load_job(project.set(on_drift="stop").job), random.Random(seed)
    kinds = ["repeat", "billing", "technical", "sales", ""]
    days = []
    for _ in range(31):
        drawn = draw.choices(kinds, [33, 20, 30, 0.5, 15], k=draw.choice([20, 300, 320, 1000]))
        before = total(days[-days_kept:]) if days else None
        days.append(tally([kind.replace("repeat", "billing") for kind in drawn]))
        new = tally([kind for kind in drawn if kind not in ("repeat", "")])
        judge = Judge(job, History(before or Tally(), {}), accept_drift=False)
        judge.check([Written(rows=total(days[-days_kept:]), newly_answered=new, before=before)], outcome="")
        assert judge.drift == {}


@pytest.mark.parametrize("state", ["[object Object]", ""])
def test_the_good_days_that_queue_behind_a_bad_one_do_not_carry_it_through(lake, state):
    lake.days(1, rows=100).set(on_drift="stop").run()
    lake.write("dt=2/a.parquet", [state] * 20).run(code=1)
    assert "dt=2" in lake.days(3, rows=250).run(code=1).message
    assert lake.tables == ["dt=1/a.parquet"]


def test_nor_do_they_carry_a_day_on_which_every_row_failed(lake):
    lake.days(1).set(max_failed_share=0.5).run()
    lake.sim.configure(script=lambda call: BLOCKED if "rude" in str(call.body) else None)
    lake.write("dt=2/a.parquet", [f"rude {number}" for number in range(11)]).days(3, rows=20)
    assert "11 of 11 new rows of dt=2 failed" in lake.run(code=1).message


@pytest.mark.parametrize("publish", ["all", "each"])
def test_a_partition_is_compared_with_those_of_its_kind(lake, publish):
    lake.set(on_drift="stop").set_output(publish=publish)
    for day in (1, 2):
        lake.write(f"dt={day}/from=bots/a.parquet", ["ping"] * ROWS).write(f"dt={day}/from=people/a.parquet", ROWS)
        assert lake.run().summary["drift"] == []
    assert lake.days("3/from=people", rows=ROWS).run().summary["drift"] == []
    assert lake.write("dt=3/from=bots/a.parquet", ["ping"] * ROWS).run().summary["drift"] == []
    lake.write("dt=4/from=people/a.parquet", ["ping"] * ROWS).run(code=1)
