import json
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from pipeline.providers.local import graphs
from pipeline.providers.local.encoders import Embedder, Entailer
from pipeline.providers.local.files import EMBEDDING_MODEL, FAST_MODEL, PINNED, ModelFiles
from pipeline.providers.local.scorer import load
from pipeline.providers.local.texts import entailer_sequences

FIXTURES = Path(__file__).parent / "fixtures"
REFERENCE = json.loads((FIXTURES / "deberta_reference.json").read_bytes())
TEXTS = [" ".join([pair["premise"]] * pair["repeat"]) for pair in REFERENCE["pairs"]]


def entailer_input(model):
    encode = model.tokenizer
    pairs = zip(TEXTS, REFERENCE["pairs"], strict=True)
    return [next(entailer_sequences(encode, encode(text), encode(pair["hypothesis"]))) for text, pair in pairs]


def embedder(stopped=None):
    return load(Embedder, ModelFiles(EMBEDDING_MODEL), stopped or threading.Event())


def embed(model, texts=TEXTS[:3]):
    encode = model.tokenizer
    return model.embed([[encode.start, *encode(text), encode.separator] for text in texts])


@pytest.mark.parametrize("name", REFERENCE["models"])
def test_tokens_match_transformers_and_log_odds_are_within_the_rounding_of_int8(name):
    expected = REFERENCE["models"][name]
    assert expected["revision"] == PINNED[name].revision
    model = load(Entailer, ModelFiles(name), threading.Event())
    sequences = entailer_input(model)
    assert list(map(len, sequences)) == expected["tokens"]
    misses = abs(model.weigh(sequences) - expected["log_odds"])
    # Another CPU's last bits round otherwise: inputs moved by a millionth miss by up to 1.1, and 0.26 on average.
    assert misses.max() < 1.5
    assert misses.mean() < 0.35


def test_a_graph_is_the_same_whatever_threads_its_builder_had(own_cache):
    built = set()
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            load(Entailer, ModelFiles(FAST_MODEL), threading.Event())
        (file,) = own_cache.iterdir()
        built.add(file.name)
        file.unlink()
    assert len(built) == 1


def test_without_the_rounding_the_graph_matches_transformers(own_cache, monkeypatch):
    monkeypatch.setattr(
        graphs._Encoder, "product", lambda graph, x, matrix: graph.op("MatMul", x, graph.constant(matrix))
    )
    for method in ("quantise", "quantise_gelu"):
        monkeypatch.setattr(graphs._Encoder, method, lambda graph, x: x)
    name = next(name for name in REFERENCE["models"] if "xsmall" in name)
    model = load(Entailer, ModelFiles(name), threading.Event())
    assert model.weigh(entailer_input(model)) == pytest.approx(REFERENCE["models"][name]["log_odds"], abs=1e-3)


def test_embeddings_match_transformers():
    expected = REFERENCE["embeddings"]
    assert expected["revision"] == PINNED[EMBEDDING_MODEL].revision
    vectors = embed(embedder(), TEXTS[: len(expected["cosines"])])
    assert vectors @ vectors.T == pytest.approx(np.array(expected["cosines"]), abs=0.03)


def test_a_separator_in_the_text_stays_text():
    encode = embedder().tokenizer
    assert encode.separator not in encode("one [SEP] two")


def test_a_graph_is_built_once_and_again_only_when_its_file_is_damaged(own_cache, monkeypatch):
    builds, build = [], graphs.bert_graph
    monkeypatch.setattr(graphs, "bert_graph", lambda weights: builds.append(1) or build(weights))
    first = embed(embedder())
    (file,) = own_cache.iterdir()
    assert (embed(embedder()) == first).all()
    assert len(builds) == 1
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x40
    file.write_bytes(content)
    assert (embed(embedder()) == first).all()
    assert len(builds) == 2
    assert list(own_cache.iterdir()) == [file]


def test_it_works_where_the_cache_cannot_be_written(own_cache):
    own_cache.parent.touch()
    assert embed(embedder()).shape == (3, 384)


def test_a_stop_ends_a_call_before_its_next_batch():
    model = embedder(stopped := threading.Event())
    stopped.set()
    with pytest.raises(CancelledError):
        embed(model)
