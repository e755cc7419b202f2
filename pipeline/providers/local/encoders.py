"""The two models on onnxruntime: one weighs whether a text entails a statement, and one embeds a text."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.providers.local import cache
from pipeline.providers.local.batches import one_blas_thread
from pipeline.providers.local.tokenizer import Tokenizer
from pipeline.providers.local.vectors import Floats, dots, unit
from pipeline.providers.local.weights import Weights

GRAPH_FORMAT = 2
"""Part of a cached graph's name. Raise it, and `RECIPE`, with any change to graphs.py."""
MAX_SEQUENCE_TOKENS = 512
# Enough to spread the cost of fetching the weights from memory, and little enough that Ctrl-C feels immediate.
BATCH_TOKENS = 256

# The settings that the graph implements, each with the value that transformers assumes in its absence.
_DEBERTA_V3: dict[str, tuple[object, object]] = {
    "model_type": ("deberta-v2", None),
    "relative_attention": (True, False),
    "share_att_key": (True, False),
    "position_biased_input": (False, True),
    "norm_rel_ebd": ("layer_norm", "none"),
    "position_buckets": (256, -1),
    "max_relative_positions": (-1, -1),
    "max_position_embeddings": (MAX_SEQUENCE_TOKENS, 512),
    "type_vocab_size": (0, 0),
    "conv_kernel_size": (0, 0),
    "hidden_act": ("gelu", "gelu"),
    "pooler_hidden_act": ("gelu", "gelu"),
}
_BUCKETS = 256


class _Encoder:
    """Safe to share between threads. Once `stopped` is set, a call raises CancelledError before its next batch."""

    def __init__(self, folder: Path, weights: Weights, session: Any, stopped: threading.Event) -> None:
        self.tokenizer = Tokenizer(folder / "tokenizer.json")
        self._stopped = stopped
        self._session = session
        # Most of a model is this table, and a batch reads few of its rows, so it stays on disk and out of the graph.
        self._words = weights.mapped("embeddings.word_embeddings.weight")

    def _vectors(self, sequences: Sequence[Sequence[int]], run: Callable[[Floats], Floats]) -> Floats:
        vectors = np.empty((len(sequences), self._words.shape[1]), np.float32)
        for batch in _batches(sequences):
            if self._stopped.is_set():
                raise CancelledError
            tokens = np.array([sequences[index] for index in batch])
            vectors[batch] = run(self._words[tokens].astype(np.float32))
        return vectors


class Entailer(_Encoder):
    """A DeBERTa-v3 entailment model. Raises ValueError for a model of another kind."""

    def __init__(self, folder: Path, version: str, stopped: threading.Event) -> None:
        weights = Weights(folder)
        _check_deberta(weights.config)
        self._entailment = _entailment_index(weights.config)
        self._classifier, self._bias = weights["classifier.weight"], weights["classifier.bias"]
        super().__init__(folder, weights, _session(weights, version), stopped)

    def weigh(self, sequences: Sequence[Sequence[int]]) -> Floats:
        """For each sequence, the log-odds that its premise entails its hypothesis."""
        pooled = self._vectors(sequences, self._run)
        logits = dots(pooled, self._classifier) + self._bias
        others = np.logaddexp.reduce(np.delete(logits, self._entailment, axis=1), axis=1)
        log_odds: Floats = logits[:, self._entailment] - others
        return log_odds

    def _run(self, embedded: Floats) -> Floats:
        pooled: Floats = self._session.run(None, {"embedded": embedded, **_distances(embedded.shape[1])})[0]
        return pooled


class Embedder(_Encoder):
    """A BERT sentence model with mean pooling."""

    def __init__(self, folder: Path, version: str, stopped: threading.Event) -> None:
        weights = Weights(folder)
        first_segment = weights["embeddings.token_type_embeddings.weight"][0]
        self._positions = weights["embeddings.position_embeddings.weight"] + first_segment
        super().__init__(folder, weights, _session(weights, version), stopped)

    def embed(self, sequences: Sequence[Sequence[int]]) -> Floats:
        """A vector of length one for each sequence."""
        return unit(self._vectors(sequences, self._run))

    def _run(self, embedded: Floats) -> Floats:
        embedded += self._positions[: embedded.shape[1]]
        means: Floats = self._session.run(None, {"embedded": embedded})[0].mean(axis=1)
        return means


def _batches(sequences: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """The indexes of sequences of one length."""
    by_length = defaultdict(list)
    for index, sequence in enumerate(sequences):
        by_length[len(sequence)].append(index)
    for length, indexes in by_length.items():
        size = max(1, BATCH_TOKENS // length)
        for start in range(0, len(indexes), size):
            yield indexes[start : start + size]


def _session(weights: Weights, version: str) -> Any:
    # onnxruntime reads this at import. The call below covers a host program that has imported it already.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # It would keep a plan of buffers for every shape of batch.
    options.enable_mem_pattern = False
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(_graph(weights, version), options, ["CPUExecutionProvider"])


def _graph(weights: Weights, version: str) -> Path | bytes:
    key = f"graph-{GRAPH_FORMAT}-{version}"
    if file := cache.find(key):
        return file
    from pipeline.providers.local.graphs import bert_graph, deberta_graph

    build = bert_graph if weights.config["model_type"] == "bert" else deberta_graph
    with one_blas_thread():  # or the cached graph would depend on who built it
        content: bytes = build(weights).SerializeToString()
    return cache.keep(key, content) or content


def _check_deberta(config: dict[str, Any]) -> None:
    for key, (needed, default) in _DEBERTA_V3.items():
        if (found := config.get(key, default)) != needed:
            raise ValueError(f"its `{key}` is {found!r}, not {needed!r}")
    if not all(kind in (config.get("pos_att_type") or "") for kind in ("c2p", "p2c")):
        raise ValueError("its `pos_att_type` is not both c2p and p2c")


def _entailment_index(config: dict[str, Any]) -> int:
    for index, label in config.get("id2label", {}).items():
        if label.lower() == "entailment":
            return int(index)
    raise ValueError("none of its labels is `entailment`")


@lru_cache(32)
def _distances(length: int) -> dict[str, NDArray[np.integer]]:
    """Each distance between two tokens has its own embedding when near, and shares one on a log scale when far."""
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    near = _BUCKETS // 2
    reach = np.log(np.maximum(abs(distance), near) / near) / np.log((MAX_SEQUENCE_TOKENS - 1) / near)
    far = np.sign(distance) * (np.ceil(reach * (near - 1)) + near)
    bucket = np.where(abs(distance) <= near, distance, far).astype(np.int64) + _BUCKETS
    return {"buckets": np.arange(bucket.min(), bucket.max() + 1), "bucket_of": (bucket - bucket.min()).astype(np.int32)}
