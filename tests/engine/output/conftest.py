import pytest

from tests.engine.output.lakes import Lake
from tests.s3_server import serve_s3


@pytest.fixture
def lake(project):
    return Lake(project)


@pytest.fixture
def s3(bucket, monkeypatch):
    """The bucket, through a server that logs and can refuse."""
    with serve_s3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.bucket, server.root = bucket, f"s3://{bucket.name}"
        server.keys = lambda prefix: [each.key for each in bucket.objects.filter(Prefix=prefix) if each.key[-1] != "/"]
        yield server
