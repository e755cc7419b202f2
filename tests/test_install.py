"""The built wheel, with no extras, in an environment of its own outside the checkout."""

import json
import os
import subprocess
import sys
import venv
from importlib.metadata import distribution, distributions

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from packaging.requirements import Requirement

from tests.harness import QUESTIONS, ROOT, texts

pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    venv.create(folder / "venv", symlinks=os.name != "nt")
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    subprocess.run([*pip, "--python", folder / "venv", "install", "--no-deps", *folder.glob("*.whl")], check=True)
    (packages,) = scripts.parent.glob("**/site-packages")
    link_requirements(next(distributions(path=[str(packages)])), packages)
    return scripts


def link_requirements(package, packages, extras=("",)):
    """Only what the package declares. Links to the installed copies take a minute less than installing them again."""
    for requirement in map(Requirement, package.requires or ()):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            continue
        needed = distribution(requirement.name)
        assert requirement.specifier.contains(needed.version)
        for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(needed.locate_file(name))
        link_requirements(needed, packages, ("", *requirement.extras))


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
    job.write_text(job.read_text().replace("  name: typesafe", f"  name: typesafe\n  url: {project.sim.url()}"))
    assert project.sim.url() in job.read_text()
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
        ("runs --store {database}", "postgres"),
        ("store copy store {database}", "postgres"),
        ("run job.yaml --input table", "delta"),
        ("plan job.yaml --input table", "delta"),
    ],
)
def test_a_command_that_needs_an_extra_names_it(installed, project, dead_endpoint, arguments, extra):
    project.set(gold={"mood": "id"}).run()
    address = project.sim.url().replace("http", "tcp").removesuffix("/v1/systemone")
    database = dead_endpoint.replace("http", "postgresql") + "/labels"
    write_deltalake(project.folder / "table", pq.read_table(project.output, columns=["id", "text"]))
    message = installed(*arguments.format(address=address, database=database).split(), exit_code=2).stderr
    assert f"[{extra}]" in message
    assert "pip install" in message


def test_a_workbook_goes_in_and_comes_out_without_an_extra(installed, project):
    installed("run", "job.yaml", "--output", "rows.xlsx")
    assert json.loads(installed("plan", "job.yaml", "--input", "rows.xlsx", "--json").stdout)["reused"] == 3


def test_a_table_is_labeled_and_displayed_without_an_extra_and_evaluate_names_its_own(scripts, installed, project):
    code = f"""if True:
        import pandas, pipeline
        keys = dict(state="text", questions={QUESTIONS!r}, provider={project.settings["provider"]!r})
        frame = pandas.DataFrame({{"text": ["hello"], "gold": [True]}})
        assert "<table>" in pipeline.plan(frame, **keys)._repr_html_()
        pipeline.evaluate(pipeline.label(frame, **keys), **keys, gold={{"urgent": "gold"}})
    """
    done = subprocess.run([scripts / "python", "-c", code], cwd=project.folder, capture_output=True, text=True)
    assert "JobError" in done.stderr and "[report]" in done.stderr
    assert project.sim.calls == 1
