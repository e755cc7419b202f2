"""The manual's examples, links and jobs work, with the simulator standing in for each service.

Each guide is followed by a test beside the feature that it shows.
"""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app
from pipeline.job.loading import load_job
from pipeline.providers.registry import PROVIDERS
from pipeline.store.migrations import MIGRATIONS
from tests.harness import QUESTIONS, ROOT, texts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.*"))
MARKDOWN = sorted([*ROOT.glob("*.md"), *(ROOT / "data").glob("*.md"), *(ROOT / "docs").rglob("*.md")])
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))
SCHEMA = json.loads((ROOT / "docs" / "job.schema.json").read_text())
BASE_JOB = {"input": "a.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "b.csv"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def invoke(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def clone(tmp_path, sim, monkeypatch):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in PROVIDERS.keys() - {"local"}:
        monkeypatch.setattr(resolve_name(PROVIDERS[name]), "default_url", sim.url(name))
    monkeypatch.chdir(tmp_path)
    return tmp_path


# Two pages edit files between their commands, and have tests of their own.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in ("quality", "quick-start")], ids=lambda page: page.stem
)
def test_a_pages_examples_run(page, clone):
    if page.stem in ("costs", "report"):
        pipeline.run("configs/typesafe.yaml")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("jev-pipeline"):
            invoke(*shlex.split(line, comments=True)[1:])
    exec("".join(blocks(page, "python")), {})
    for block in blocks(page, "yaml"):
        job = BASE_JOB | YAML(typ="safe").load(block)
        (clone / "example.yaml").write_text(json.dumps(job))
        load_job("example.yaml")


def test_the_quick_start_pays_once_for_each_row(clone, sim):
    page = ROOT / "docs" / "quick-start.md"
    init, *commands = (shlex.split(line)[1:] for line in "".join(blocks(page, "sh")).splitlines())
    invoke(*init)
    assert load_job("job.yaml").provider.name == "typesafe"
    Path("job.yaml").write_text(*blocks(page, "yaml"))
    for command in commands:
        invoke(*command)
    assert sim.calls == 100
    named = set(re.findall(r"`(out/\S+)`", prose(page)))
    assert named == {f"out/{file.name}" for file in Path("out").glob("[!.]*")}


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_links_lead_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page_and_guide():
    listed = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in [*PAGES[1:], *GUIDES] if page.resolve() not in listed] == []


def test_the_changelog_opens_with_this_version_and_its_store_format():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    _, latest, *_ = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n## ")
    assert latest.startswith(f"{version}\n\nStore format {len(MIGRATIONS)}.")


@pytest.mark.parametrize("config", [each.stem for each in CONFIGS if each.stem not in ("lake", "container")])
def test_a_job_in_configs_labels_its_sample(config, clone):
    job = f"configs/{config}.yaml"
    estimate = pipeline.plan(job)
    # The local model's own tests run it; here the simulator answers in its place.
    summary = pipeline.run(job, provider="typesafe" if load_job(job).provider.name == "local" else None)
    assert summary.ok == estimate.rows > 0


def test_the_lake_job_in_configs_labels_only_the_new_day(clone, sim, monkeypatch):
    monkeypatch.setenv("LAKE", str(clone))
    for day in range(2):
        partition = clone / "tickets" / f"day={day}"
        partition.mkdir(parents=True)
        (partition / "part.csv").write_text("\n".join(["text", *texts(5, start=5 * day)]))
        assert pipeline.run("configs/lake.yaml").files_labeled == 1
    assert sim.calls == 10 and (clone / "labeled" / "_SUCCESS").exists()


def test_the_container_job_in_configs_labels_a_bucket_and_insists_on_a_store(clone, bucket, monkeypatch):
    monkeypatch.setenv("BUCKET", bucket.name)
    bucket.put_object(Key="tickets/part.csv", Body="\n".join(["text", *texts(5)]).encode())
    assert pipeline.run("configs/container.yaml").ok == 5
    monkeypatch.delenv("JEV_PIPELINE_STORE")
    with pytest.raises(pipeline.JobError, match="JEV_PIPELINE_STORE"):
        pipeline.run("configs/container.yaml")


def test_the_published_schema_is_current():
    assert json.loads(invoke("schema")) == SCHEMA, "run `make format`"


def asking(**question):
    return {"questions": {"q": {"instructions": "x"} | question}}


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"packing": "shared", "limits": {"requests_per_minute": 0.5}, "state": {"a": "b"}}, True),
        ({"provider": {"name": "local"}, "output": {"path": "b/", "keep": []}}, True),
        (asking(type="noul", criteria={"true": ["a"]}), True),
        (asking(type="score", criteria=[1, 2]), True),
        (asking(type="choice", criteria=["a", "b"]), True),
        (asking(type="choice", criteria={"a": None}), False),
        (asking(type="boolean", criteria={"yes": "a"}), False),
        (asking(type="score", criteria=list(range(11))), False),
        (asking(), False),
        ({"provider": "other"}, False),
        ({"packing": "tight"}, False),
        ({"bugdet": {}}, False),
    ],
)
def test_the_schema_and_the_code_agree(tmp_path, change, is_valid):
    (tmp_path / "a.csv").write_text("text,b\nhello,there\n")
    job = BASE_JOB | change
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid(job) == is_valid
    if is_valid:
        pipeline.plan(tmp_path / "job.yaml")
    else:
        with pytest.raises(pipeline.JobError):
            pipeline.plan(tmp_path / "job.yaml")
