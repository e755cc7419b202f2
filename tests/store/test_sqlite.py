"""What only a file has: damage, permissions, a full disk and released formats."""

import json
import os
import shlex
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import pipeline
from pipeline.errors import RunStopped
from pipeline.store import Store
from tests.harness import COMMAND, texts
from tests.store.support import Run, at, cli, connect, execute, records, stored

BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


def restore_format_1(folder):
    """The dump is of a run of the harness's job, answered by the simulator. It pins the hashes and the tables."""
    folder.mkdir()
    with connect(folder) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text())
        db.execute("PRAGMA journal_mode = WAL")


def test_a_store_of_format_1_opens_whole(project, folder, tmp_path):
    restore_format_1(folder)
    assert cli("store", "copy", folder, tmp_path / "copy").code == 0
    before = pipeline.costs(by=["provider", "tag:team"])
    assert before[["provider", "tag:team"]].values.tolist() == [["untagged", "untagged"]]
    assert (cli("runs", "--json").json()[0]["rows"], execute(folder, "PRAGMA user_version")) == (3, [(1,)])

    summary = project.rows(texts(3)).set(provider="typesafe").run(offline=True)
    assert (summary.reused, project.assert_right()) == (3, 3)
    assert [pipeline.costs()["cost_usd"].sum(), summary.saved_usd] == pytest.approx([1125 * 0.042e-6] * 2)
    with Store.open(folder) as migrated, Store.open(tmp_path / "copy") as copy:
        assert migrated.mark("job").store == copy.mark("job").store != ""


def test_no_row_text_is_stored_and_the_ledger_grows_by_runs(project, folder):
    project.rows([*texts(500), "Order /etc/passwd"]).run()
    assert not any(b"Order" in file.read_bytes() for file in folder.iterdir())
    assert execute(folder, "SELECT count(*) FROM ledger") == [(1,)]


@pytest.mark.parametrize(
    "harm",
    [
        lambda _: b"",
        lambda whole: whole[:1],
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"x" * len(whole),
        lambda whole: whole[:4096] + bytes(len(whole) - 4096),
    ],
    ids=["empty", "one byte", "half", "overwritten", "zeroed"],
)
def test_a_damaged_file_is_named_and_nothing_is_bought_again(project, sim, folder, harm):
    project.rows(texts(5)).run()
    file = folder / "store.sqlite"
    file.write_bytes(harm(file.read_bytes()))
    for command in (["run", project.job], ["plan", project.job], ["costs"], ["store", "check"]):
        result = cli(*command)
        assert result.code == 1 and f"The store {folder} is damaged" in result.text
    assert sim.bill.requests == 5


def test_the_log_of_a_killed_run_does_not_reach_a_restored_store(folder, tmp_path):
    with Store.open(folder) as store:
        Run(store).buy([1])
        cli("store", "copy", folder, tmp_path / "backup")
        Run(store).commit(records(range(2, 900)))
        killed = shutil.copytree(folder, tmp_path / "killed")
    assert cli("store", "copy", tmp_path / "backup", killed).code == 2
    (killed / "store.sqlite").unlink()
    assert cli("store", "copy", tmp_path / "backup", killed).code == cli("store", "check", killed).code == 0
    with Store.open(killed) as store:
        assert list(stored(store, range(900))) == [1]


def test_a_lock_that_outlasts_the_wait_is_named_and_look_ups_go_on(folder, short_waits):
    with Store.open(folder) as store, connect(folder) as other:
        run = Run(store).buy([1])
        other.execute("BEGIN IMMEDIATE")
        store.give_up_waiting(0)
        with pytest.raises(RunStopped, match=r"store\.sqlite is locked by another process"):
            run.commit(usd=1)
        assert "lock" in store.waiting_for and len(stored(store, [1])) == 1
    with connect(folder) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        with pytest.raises(RunStopped, match="locked by another process"):
            Store.open(folder)


@pytest.mark.parametrize("state", ["format 1", "closed", "killed"])
def test_plan_and_costs_read_a_store_that_they_may_not_write(project, folder, tmp_path, state):
    restore_format_1(folder)
    project.rows(texts(3)).set(provider="typesafe")
    if state != "format 1":
        with Store.open(folder) as store:
            Run(store).commit(usd=7)
            killed = shutil.copytree(folder, tmp_path / "killed")
        if state == "killed":
            shutil.rmtree(folder)
            killed.rename(folder)
    files = sorted(folder.iterdir())
    for path in (*files, folder):
        path.chmod(0o555)
    plan, costs = (
        json.loads(subprocess.check_output([*BOUND_BY_PERMISSIONS, *COMMAND, *command, "--json"]))
        for command in (["plan", project.job], ["costs"])
    )
    assert (plan["requests"], sorted(folder.iterdir())) == (0, files)
    assert sum(line["cost_usd"] for line in costs) == pytest.approx(0 if state == "format 1" else 7, abs=0.001)


@pytest.mark.parametrize("command", ["plan job.yaml", "run job.yaml", "costs", "runs", "store info"])
def test_a_store_that_may_not_be_read_does_not_pass_for_an_empty_one(project, folder, command):
    project.rows(texts(3)).run()
    folder.chmod(0)
    done = subprocess.run(
        [*BOUND_BY_PERMISSIONS, *COMMAND, *command.split()], cwd=project.folder, capture_output=True, text=True
    )
    folder.chmod(0o700)
    assert done.returncode == 1
    assert "Cannot use the store" in done.stderr and "Permission denied" in done.stderr
    assert project.sim.calls == 3


def test_prune_frees_a_nearly_full_disk(folder, tmp_path):
    in_a_namespace = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*in_a_namespace, f"mount -t tmpfs none {tmp_path}"]).returncode:
        pytest.skip("this system does not let a test mount a small disk of its own")
    with Store.open(folder) as store:
        with at(datetime.now(UTC) - timedelta(days=40)):
            Run(store).buy(range(20_000))
        Run(store).buy(range(20_000, 30_000))
    size, disk = (folder / "store.sqlite").stat().st_size, tmp_path / "disk"
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size={size + 200_000} none {disk}
        cp {folder}/store.sqlite {disk}
        {shlex.join(COMMAND)} store prune --older-than 30 --json --store {disk}
        cp {disk}/store.sqlite {folder}
    """
    pruning = json.loads(subprocess.check_output([*in_a_namespace, script]))
    assert (pruning["dropped"], pruning["answers"], cli("store", "check").code) == (40_000, 20_000, 0)
    assert (folder / "store.sqlite").stat().st_size == size - pruning["freed_bytes"] < 0.6 * size
