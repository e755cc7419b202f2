"""The forward pass of a DeBERTa-v3 entailment model, in NumPy.

A sequence's result is the same to the last bit in any batch. Its padding depends only on its own length, and every
matrix product is stacked, one for each sequence, because BLAS rounds a row differently by its place in a matrix.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from safetensors import safe_open

Floats = NDArray[np.float32]

# The settings that this forward pass implements, each with the value that transformers assumes in its absence.
_ARCHITECTURE: dict[str, tuple[object, object]] = {
    "model_type": ("deberta-v2", None),
    "relative_attention": (True, False),
    "share_att_key": (True, False),
    "position_biased_input": (False, True),
    "norm_rel_ebd": ("layer_norm", "none"),
    "position_buckets": (256, -1),
    "max_relative_positions": (-1, -1),
    "max_position_embeddings": (512, 512),
    "type_vocab_size": (0, 0),
    "conv_kernel_size": (0, 0),
    "hidden_act": ("gelu", "gelu"),
    "pooler_hidden_act": ("gelu", "gelu"),
}
_SPAN = 512
_BUCKETS = 256
# Least-squares fit of erf(x / √2) = tanh(x · p(x²)), highest power first. GELU is then off by under 0.000004.
_GELU_FIT = (1.1395243e-06, -3.0923201e-05, -1.2317343e-04, 3.6466169e-02, 7.9782891e-01)


class Deberta:
    """A loaded model, safe to share between threads. Raises ValueError for a model of another kind."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        _check(config)
        self._entailment = _entailment_index(config)
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config.get("layer_norm_eps", 1e-7)
        self._layers = [f"encoder.layer.{index}." for index in range(config["num_hidden_layers"])]
        with safe_open(folder / "model.safetensors", "numpy") as file:
            stored = {name.removeprefix("deberta."): file.get_tensor(name) for name in list(file.keys())}
        # Most of the model is this table, and a batch reads few of its rows, so it keeps its stored precision.
        self._words = stored.pop("embeddings.word_embeddings.weight")
        distances = stored.pop("encoder.rel_embeddings.weight").astype(np.float32)
        self._weights = {name: np.ascontiguousarray(tensor.T, np.float32) for name, tensor in stored.items()}
        distances = self._norm(distances, "encoder.LayerNorm")[None]
        # What a layer makes of each distance does not depend on the text.
        buckets = _distance_buckets()
        self._distances = {
            name: np.ascontiguousarray(self._project(distances, name)[0][:, order].mT)
            for layer in self._layers
            for name, order in [
                (layer + "attention.self.key_proj", buckets[::-1]),
                (layer + "attention.self.query_proj", buckets),
            ]
        }

    @staticmethod
    def padded_length(tokens: int) -> int:
        """BLAS works on four rows at a time; a remainder costs more than the padding does."""
        return tokens + -tokens % 4

    def log_odds(self, sequences: list[list[int]]) -> list[float]:
        """For each sequence, the log-odds that its premise entails its hypothesis. All have one padded length."""
        length = self.padded_length(len(sequences[0]))
        tokens = np.array([sequence + [-1] * (length - len(sequence)) for sequence in sequences])
        padding = (tokens < 0)[:, None, None, :]
        hidden = self._norm(self._words[tokens].astype(np.float32), "embeddings.LayerNorm")
        for layer in self._layers:
            # The classifier reads only the first token, so the last layer skips the others.
            wanted = hidden[:, :1] if layer == self._layers[-1] else hidden
            attended = self._dense(self._attend(wanted, hidden, padding, layer), layer + "attention.output.dense")
            attended += wanted
            attended = self._norm(attended, layer + "attention.output.LayerNorm")
            hidden = self._dense(_gelu(self._dense(attended, layer + "intermediate.dense")), layer + "output.dense")
            hidden += attended
            hidden = self._norm(hidden, layer + "output.LayerNorm")
        logits = self._dense(_gelu(self._dense(hidden, "pooler.dense")), "classifier")[:, 0]
        others = np.logaddexp.reduce(np.delete(logits, self._entailment, axis=1), axis=1)
        return [float(z) for z in logits[:, self._entailment] - others]

    def _attend(self, wanted: Floats, hidden: Floats, padding: NDArray[np.bool], layer: str) -> Floats:
        """Disentangled attention: content to content, content to distance, and distance to content."""
        query_proj, key_proj, value_proj = (f"{layer}attention.self.{part}_proj" for part in ("query", "key", "value"))
        query, key = self._project(wanted, query_proj), self._project(hidden, key_proj)
        scores = query @ key.mT
        scores += _by_distance(query, self._distances[key_proj], key.shape[2])
        scores += _by_distance(key, self._distances[query_proj], query.shape[2]).mT
        np.copyto(scores, -np.inf, where=padding)
        scores -= scores.max(axis=-1, keepdims=True)
        scores *= 1 / math.sqrt(3 * query.shape[-1])
        # Weights below e^-60 count for nothing, and would turn into subnormal numbers, which many CPUs are slow at.
        np.exp(np.maximum(scores, -60, out=scores), out=scores)
        scores /= scores.sum(axis=-1, keepdims=True)
        mixed: Floats = scores @ self._project(hidden, value_proj)
        return mixed.swapaxes(1, 2).reshape(wanted.shape)

    def _project(self, x: Floats, name: str) -> Floats:
        """(sequence, token, feature) to (sequence, head, token, feature of the head)."""
        return self._dense(x, name).reshape(*x.shape[:2], self._heads, -1).swapaxes(1, 2)

    def _dense(self, x: Floats, name: str) -> Floats:
        y: Floats = x @ self._weights[name + ".weight"]
        y += self._weights[name + ".bias"]
        return y

    def _norm(self, x: Floats, name: str) -> Floats:
        """Layer normalisation, in place."""
        x -= x.mean(axis=-1, keepdims=True)
        x *= 1 / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + self._epsilon)
        x *= self._weights[name + ".weight"]
        x += self._weights[name + ".bias"]
        return x


def _check(config: dict[str, Any]) -> None:
    for key, (needed, default) in _ARCHITECTURE.items():
        if (found := config.get(key, default)) != needed:
            raise ValueError(f"its `{key}` is {found!r}, not {needed!r}")
    if not all(kind in (config.get("pos_att_type") or "") for kind in ("c2p", "p2c")):
        raise ValueError("its `pos_att_type` is not both c2p and p2c")


def _entailment_index(config: dict[str, Any]) -> int:
    for index, label in config.get("id2label", {}).items():
        if label.lower() == "entailment":
            return int(index)
    raise ValueError("none of its labels is `entailment`")


def _distance_buckets() -> NDArray[np.intp]:
    """The embedding for each distance from -511 to 511: its own when near, shared on a log scale when far."""
    distance = np.arange(1 - _SPAN, _SPAN)
    near = _BUCKETS // 2
    far = np.ceil(np.log(np.maximum(abs(distance), near) / near) / np.log((_SPAN - 1) / near) * (near - 1)) + near
    return np.where(abs(distance) <= near, distance, np.sign(distance) * far).astype(np.intp) + _BUCKETS


def _by_distance(tokens: Floats, distances: Floats, others: int) -> Floats:
    """At [i, j], token i's product with the column of `distances` that lies j - i from the middle."""
    count = tokens.shape[2]
    products = tokens @ distances[..., _SPAN - count : _SPAN - 1 + others]
    # Each row needs a window one column left of the row above. A shorter row stride gives that without a copy.
    *outer, row, column = products.strides
    return as_strided(products[..., count - 1 :], (*tokens.shape[:3], others), (*outer, row - column, column))


def _gelu(x: Floats) -> Floats:
    """In place. NumPy has no erf, and the usual tanh cubic is a hundred times further off than this fit."""
    square = x * x
    gate = square * _GELU_FIT[0]
    for coefficient in _GELU_FIT[1:-1]:
        gate += coefficient
        gate *= square
    gate += _GELU_FIT[-1]
    gate *= x
    np.tanh(gate, out=gate)
    gate += 1
    x *= gate
    x *= 0.5
    return x
