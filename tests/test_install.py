"""The built wheel, with no extras, in an environment of its own outside the checkout."""

import json
import os
import subprocess
import sys
import venv

import pyarrow.parquet as pq
import pytest

from tests.harness import ROOT, texts

pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    venv.create(folder / "venv", symlinks=os.name != "nt")
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    # Compiling every module would take longer than the rest of the test.
    install = ["install", "--no-compile", "--constraint", ROOT / "constraints.txt", *folder.glob("*.whl")]
    subprocess.run([*pip, "--python", folder / "venv", *install], check=True)
    return scripts


@pytest.fixture
def installed(scripts, project, monkeypatch):
    """Runs the installed command in a folder with three rows."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    project.rows(texts(3))

    def run(*arguments, exit_code=0):
        done = subprocess.run(
            [scripts / "jev-pipeline", *arguments], cwd=project.folder, capture_output=True, text=True
        )
        assert done.returncode == exit_code, done.stderr
        return done

    return run


def test_init_then_run_with_the_local_model(installed, project):
    installed("init", "rows.csv", "--output", "first.yaml")
    installed("run", "first.yaml")
    labeled = pq.read_table(project.folder / "out" / "first.parquet")
    assert labeled["jev_status"].to_pylist() == ["ok"] * 3
    assert labeled["topic"].null_count == 0


def test_init_then_run_with_a_hosted_service(installed, project):
    installed("init", "rows.csv", "--output", "first.yaml", "--provider", "typesafe")
    job = project.folder / "first.yaml"
    provider = json.dumps(project.settings["provider"])
    job.write_text(job.read_text().replace("provider: typesafe", f"provider: {provider}"))
    assert json.loads(installed("run", "first.yaml", "--json").stdout)["ok"] == 3
    (day,) = json.loads(installed("costs", "--json").stdout)
    assert day["input_tokens"] == project.sim.bill.input_tokens


def test_the_wheel_holds_every_file_of_the_package(scripts):
    (package,) = scripts.parent.rglob("site-packages/pipeline")

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert files(package) == files(ROOT / "pipeline")


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("report job.yaml", "report"),
        ("evaluate job.yaml", "report"),
        ("review job.yaml", "report"),
        ("costs --output costs.html", "report"),
        ("run job.yaml --refresh --cluster {address}", "cluster"),
    ],
)
def test_a_command_that_needs_an_extra_names_it(installed, project, arguments, extra):
    project.set(gold={"mood": "id"}).run()
    address = project.sim.url().replace("http", "tcp").removesuffix("/v1/systemone")
    message = installed(*arguments.format(address=address).split(), exit_code=2).stderr
    assert f"[{extra}]" in message
    assert "pip install" in message
