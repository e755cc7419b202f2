"""Seeded mixes of nights on a partitioned folder."""

import random
from contextlib import suppress

import pytest

from pipeline.tables.files import publish
from pipeline.tables.sinks import folder_files
from tests.engine.output.lakes import invoke, rows_in, tables_in
from tests.harness import QUESTIONS

NIGHTS = 10


class Killed(BaseException):
    pass


class Changes:
    """What happens to a lake between two nights."""

    def __init__(self, lake, seed):
        self.lake, self.draw, self.count = lake.days(10, 11), random.Random(seed), 11

    def partitions(self):
        return sorted(folder.name for folder in self.lake.input.iterdir())

    def _write(self, partition, states=2):
        self.count += 1
        self.lake.write(f"{partition}/{self.count}.parquet", states)

    def new(self):
        self._write(f"dt={self.count + 1}")

    def late(self):
        self._write(self.draw.choice(self.partitions()))

    def overwritten(self):
        self.lake.write(self.draw.choice(tables_in(self.lake.input)))

    def rewritten(self):
        partition = self.draw.choice(self.partitions())
        states = [row["text"] for row in rows_in(self.lake.input / partition)]
        self.lake.expire(partition)
        for share in filter(None, [states[:1], states[1:]]):
            self._write(partition, share)

    def expired(self):
        if len(partitions := self.partitions()) > 1:
            self.lake.expire(partitions[0])

    def make(self):
        for change in self.draw.sample([self.new, self.late, self.overwritten, self.rewritten, self.expired], 2):
            change()


def ids(folder):
    return [row["id"] for row in rows_in(folder)]


@pytest.mark.parametrize("seed", range(3))
def test_no_labeled_row_is_ever_lost_or_doubled(lake, seed):
    changes, expected = Changes(lake, seed), {}
    for _ in range(NIGHTS):
        changes.make()
        covered, arguments = changes.partitions(), []
        if changes.draw.random() < 0.5:
            covered = [changes.draw.choice(covered)]
            arguments = ["--input", f"{lake.input}/{covered[0]}/"]
        lake.run(*arguments)
        expected |= {partition: ids(lake.input / partition) for partition in covered}
        assert {folder.name: ids(folder) for folder in lake.output.glob("dt=*")} == expected


def kill_at(patch, step):
    """From its nth change to the output on, the run can change nothing more."""
    steps = iter(range(step))

    def dying(change):
        def changed(*arguments, **options):
            if next(steps, None) is None:
                raise Killed
            change(*arguments, **options)

        return changed

    patch.setattr(publish, "_rename", dying(publish._rename))
    patch.setattr(folder_files, "remove", dying(folder_files.remove))


def labels(folder):
    """Without the columns that say which run paid."""
    return [{key: cell for key, cell in row.items() if not key.startswith("jev_")} for row in rows_in(folder)]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_changes_edits_stops_and_kills_ends_as_a_run_from_scratch(lake, seed, monkeypatch):
    changes = Changes(lake, seed)
    draw = changes.draw

    def assert_marked_only_when_whole():
        if lake.is_marked_done:
            assert len(states := [row["text"] for row in rows_in(lake.output)]) == len(set(states))

    for night in range(NIGHTS):
        changes.make()
        if draw.random() < 0.4:  # edits are undone, too
            edit = draw.choice([{}, {"threshold": 0.8}, {"instructions": "Is it pressing?"}])
            lake.set(questions=QUESTIONS | {"urgent": QUESTIONS["urgent"] | edit})
        lake.set_output(publish=draw.choice(["all", "each"]))
        lake.set(budget=draw.choice([{}, {}, {"run_usd": 0.0001}]))
        with monkeypatch.context() as patch, suppress(Killed):
            if draw.random() < 0.5:
                kill_at(patch, draw.randrange(8))
            assert invoke(lake.project.job).code in (0, 4)
        assert_marked_only_when_whole()
        if night % 5 == 4:
            scratch = lake.project.folder / f"scratch-{night}"
            lake.set(budget={}).run()
            lake.set(store=f"store-{night}").run("--output", f"{scratch}/")
            lake.set(store=None)
            assert lake.is_marked_done
            for partition in changes.partitions():
                assert labels(lake.output / partition) == labels(scratch / partition)
