import gc
import itertools
import os
import random
import socket

import pytest

from pipeline.engine.calls import attempts
from tests.engine.virtual import VirtualProject
from tests.harness import Project
from tests.simulator import Simulator

_buckets = itertools.count()


def pytest_collection_finish():
    """The collector would walk every imported library again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """No test sees a real key, store or proxy."""
    for name in ("TYPESAFE_API_KEY", "OPENROUTER_API_KEY", "BAZAARLINK_API_KEY"):
        monkeypatch.setenv(name, "test-key")
    monkeypatch.setenv("JEV_PIPELINE_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("NO_PROXY", ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])))


@pytest.fixture(autouse=True)
def seeded_jitter():
    """Retries draw their waits from the global generator. Seeded, a run in virtual time is the same every time."""
    random.seed(0)


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def project(tmp_path, sim):
    return Project(tmp_path, sim)


@pytest.fixture
def virtual(tmp_path):
    """A project whose runs take no real time, against a service with 200 ms of latency."""
    return VirtualProject(tmp_path)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(attempts, "BACKOFF", lambda _: 0.005)


def _serve_s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="session")
def s3_endpoint():
    yield from _serve_s3()


@pytest.fixture(scope="session")
def other_s3_endpoint():
    """A second address. Servers in one process hold the same buckets."""
    yield from _serve_s3()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """An empty bucket on a loopback S3 server. The environment points there and nowhere else."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    return boto3.resource("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=f"rows-{next(_buckets)}")


@pytest.fixture
def dead_endpoint():
    """A loopback port that is ours and refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"
