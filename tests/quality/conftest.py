import json

import pytest

import pipeline
from tests.harness import texts
from tests.quality.written import write_output


@pytest.fixture
def evaluate_all(tmp_path):
    def evaluate_all(questions, gold, columns, **options):
        job = {"input": "in.csv", "state": "text", "provider": "local", "output": "out.parquet"}
        (tmp_path / "job.json").write_text(json.dumps(job | {"questions": questions, "gold": gold}))
        write_output(tmp_path / "out.parquet", columns)
        return pipeline.evaluate(tmp_path / "job.json", **options)

    return evaluate_all


@pytest.fixture
def evaluate(evaluate_all):
    return lambda question, gold, columns, reading=None, **options: evaluate_all(
        {"q": question}, {"q": {"column": "gold", **(reading or {})}}, {"gold": gold, **columns}, **options
    )["q"]


@pytest.fixture
def labeled(project):
    project.rows([*texts(60), "", *texts(60)]).run()
    return project
