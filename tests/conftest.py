import os

import pytest

from pipeline.engine import caller
from tests.harness import Project
from tests.simulator import Simulator


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """No test sees a real key, store or proxy."""
    for name in ("TYPESAFE_API_KEY", "OPENROUTER_API_KEY", "BAZAARLINK_API_KEY"):
        monkeypatch.setenv(name, "test-key")
    monkeypatch.setenv("JEV_PIPELINE_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("NO_PROXY", ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])))


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def project(tmp_path, sim):
    return Project(tmp_path, sim)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(caller, "BACKOFF", lambda _: 0.005)
