"""What people copied from the first release's manual still runs. `released/manual.md` is never edited."""

import json

import pytest
from ruamel.yaml import YAML

import pipeline
from tests.harness import QUESTIONS, ROOT
from tests.test_docs import blocks, clone  # noqa: F401 (a fixture)

RELEASED = ROOT / "tests" / "released"
JOB = {"input": "data/tickets.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "a.csv"}

pytestmark = pytest.mark.usefixtures("clone")


def test_the_python_examples(tmp_path):
    (tmp_path / "configs" / "typesafe.yaml").write_bytes((RELEASED / "typesafe.yaml").read_bytes())
    exec("".join(blocks(RELEASED / "manual.md", "python")), {})


@pytest.mark.parametrize("block", blocks(RELEASED / "manual.md", "yaml"), ids=lambda block: block[:20])
def test_a_job_from_the_manual(tmp_path, sim, block):
    (tmp_path / "exports").mkdir()
    (tmp_path / "exports" / "tickets.txt").write_text("Tickets\nMay\nid;text\n1;Café\n", encoding="cp1252")
    text = block.replace("http://127.0.0.1:8000/v1/systemone", sim.url()).replace("model: nli", "model: jev-1.13.0")
    (tmp_path / "job.yaml").write_text(json.dumps(JOB | YAML(typ="safe").load(text)))
    summary = pipeline.run("job.yaml", provider="typesafe")
    assert summary.ok == summary.rows > 0


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.yaml")), ids=lambda file: file.stem)
def test_a_job_from_configs(tmp_path, file):
    job = tmp_path / "configs" / file.name
    job.write_bytes(file.read_bytes())
    assert pipeline.plan(job).rows == 100
    # The local model's own tests run it; here the simulator answers in its place.
    assert pipeline.run(job, provider="typesafe" if file.stem == "demo" else None).ok == 100
    assert pipeline.evaluate(job).keys() == {"urgent", "team", "frustration"}
