from functools import cache

import pytest

from pipeline.providers.local import encoders
from pipeline.providers.local.files import FILES, entailment_files


@pytest.fixture(scope="module", autouse=True)
def shared_tokenizers():
    """Loading one takes longer than most of these tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoders, "Tokenizer", cache(encoders.Tokenizer))
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache of graphs and heads."""
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets" / "jev-pipeline"


@pytest.fixture
def folder(tmp_path, own_cache):
    """The fast model as a folder of the user's own. Unlink a file before writing it."""
    (tmp_path / "model").mkdir()
    for name in FILES:
        (tmp_path / "model" / name).symlink_to(entailment_files("xsmall").fetch() / name)
    return tmp_path / "model"
