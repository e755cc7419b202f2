"""Builds the ONNX graphs of the two encoders from their weights, with the dense layers in int8.

A sequence's result is the same to the last bit in any batch. All sequences of a batch have one length, so nothing is
padded, integer products are exact, and each token is quantised with a scale of its own.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pipeline.providers.local.vectors import Floats
from pipeline.providers.local.weights import Weights

# On x86 without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
_LARGEST_WEIGHT = 63
_GELU_MINIMUM = -0.17
_GELU_ZERO_POINT = 16
_DEBERTA_OUTLIERS = 16
_CONTRIB = "com.microsoft"


class _Quantised(NamedTuple):
    """The names of a (token, feature) matrix's parts."""

    values: str
    scales: str
    zero_point: str


class _Encoder:
    """What BERT and DeBERTa share. Values go by their names in the graph; hidden states are (token, feature)."""

    def __init__(self, weights: Weights, *, outliers: int = 0) -> None:
        self.weights, self.outliers = weights, outliers
        self.heads: int = weights.config["num_attention_heads"]
        self.width: int = weights.config["hidden_size"]
        self.epsilon: float = weights.config.get("layer_norm_eps", 1e-7)
        self.layers = [f"encoder.layer.{index}." for index in range(weights.config["num_hidden_layers"])]
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        self.model = helper.make_model(helper.make_graph([], "encoder", [], []), opset_imports=versions, ir_version=8)
        self.embedded = self.input("embedded", TensorProto.FLOAT, ["sequences", "length", self.width])
        self.sequences = self.op("Shape", self.embedded, end=1)

    def input(self, name: str, kind: int, shape: Sequence[int | str]) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def finish(self, value: str) -> ModelProto:
        self.model.graph.output.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
        return self.model

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def first_hidden(self) -> str:
        return self.norm(self.op("Reshape", self.embedded, self.integers(-1, self.width)), "embeddings.LayerNorm")

    def norm(self, x: str, name: str) -> str:
        gain, bias = self.constant(self.weights[name + ".weight"]), self.constant(self.weights[name + ".bias"])
        return self.op("LayerNormalization", x, gain, bias, epsilon=self.epsilon)

    def quantise(self, x: str) -> _Quantised:
        peaks = self.op("ReduceMax", self.op("Abs", x), axes=[1])
        return self._in_steps(x, peaks, zero_point=128, least_peak=1e-6)

    def quantise_gelu(self, x: str) -> _Quantised:
        """GELU is hardly ever negative, so nearly all of the 256 steps go to the positive side."""
        least_peak = -_GELU_MINIMUM * (255 - _GELU_ZERO_POINT) / _GELU_ZERO_POINT
        return self._in_steps(x, self.op("ReduceMax", x, axes=[1]), zero_point=_GELU_ZERO_POINT, least_peak=least_peak)

    def _in_steps(self, x: str, peaks: str, *, zero_point: int, least_peak: float) -> _Quantised:
        scales = self.op("Div", self.op("Max", peaks, self.constant(least_peak)), self.constant(255 - zero_point))
        zero = self.constant(zero_point, np.uint8)
        flat_scales = self.op("Reshape", scales, self.integers(-1))
        zeros = self.op("Expand", zero, self.op("Shape", flat_scales))
        return _Quantised(self.op("QuantizeLinear", x, flat_scales, zeros, axis=0), scales, zero)

    def product(self, x: _Quantised, matrix: Floats) -> str:
        steps = np.maximum(abs(matrix).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        factors = x.values, self.constant(np.rint(matrix / steps), np.int8)
        scales = self.constant(1), self.constant(steps)
        product = self.op("MatMulIntegerToFloat", *factors, *scales, x.zero_point, domain=_CONTRIB)
        return self.op("Mul", product, x.scales)

    def with_bias(self, x: str, name: str) -> str:
        return self.op("Add", x, self.constant(self.weights[name + ".bias"]))

    def dense(self, x: _Quantised, name: str) -> str:
        return self.with_bias(self.product(x, self.weights[name + ".weight"].T), name)

    def dense_after_gelu(self, x: str, name: str) -> str:
        """A few of these inputs have weights a hundred times the usual, which would leave the rest a step or two.

        They get a product of their own, and that makes the whole model's error a fifth of what it would be.
        """
        matrix = self.weights[name + ".weight"].T
        if not self.outliers:
            return self.with_bias(self.product(self.quantise_gelu(x), matrix), name)
        extremeness = np.square(np.square(matrix / matrix.std(axis=0))).sum(axis=1)
        outliers = np.argsort(extremeness, kind="stable")[-self.outliers :]
        apart = self.product(self.quantise(self.op("Gather", x, self.integers(*outliers), axis=1)), matrix[outliers])
        matrix[outliers] = 0
        return self.with_bias(self.op("Add", self.product(self.quantise_gelu(x), matrix), apart), name)

    def gelu(self, x: str) -> str:
        return self.op("Gelu", x, domain=_CONTRIB)

    def by_sequence(self, x: str, *features: int) -> str:
        return self.op("Reshape", x, self.op("Concat", self.sequences, self.integers(-1, *features), axis=0))

    def by_head(self, x: _Quantised, name: str, *, transposed: bool = False) -> str:
        """A projection as (sequence, head, token, feature), or with the last two swapped."""
        split = self.by_sequence(self.dense(x, name), self.heads, self.width // self.heads)
        return self.op("Transpose", split, perm=[0, 2, 3, 1] if transposed else [0, 2, 1, 3])

    def rest_of_layer(self, hidden: str, scores: str, values: str, layer: str, *, score_terms: int) -> str:
        """From the attention scores to the next layer's input."""
        scaled = self.op("Mul", scores, self.constant(1 / math.sqrt(score_terms * self.width / self.heads)))
        mixed = self.op("Transpose", self.op("MatMul", self.op("Softmax", scaled), values), perm=[0, 2, 1, 3])
        mixed = self.op("Reshape", mixed, self.integers(-1, self.width))
        attended = self.dense(self.quantise(mixed), layer + "attention.output.dense")
        attended = self.norm(self.op("Add", attended, hidden), layer + "attention.output.LayerNorm")
        wide = self.gelu(self.dense(self.quantise(attended), layer + "intermediate.dense"))
        narrow = self.dense_after_gelu(wide, layer + "output.dense")
        return self.norm(self.op("Add", narrow, attended), layer + "output.LayerNorm")


def bert_graph(weights: Weights) -> ModelProto:
    """From `embedded` to every token's last hidden state, as (sequence, token, feature)."""
    graph = _Encoder(weights)
    hidden = graph.first_hidden()
    for layer in graph.layers:
        tokens = graph.quantise(hidden)
        queries = graph.by_head(tokens, layer + "attention.self.query")
        keys = graph.by_head(tokens, layer + "attention.self.key", transposed=True)
        values = graph.by_head(tokens, layer + "attention.self.value")
        hidden = graph.rest_of_layer(hidden, graph.op("MatMul", queries, keys), values, layer, score_terms=1)
    return graph.finish(graph.by_sequence(hidden, graph.width))


def deberta_graph(weights: Weights) -> ModelProto:
    """From `embedded` to each sequence's pooled vector.

    `buckets` lists the distance embeddings that a sequence of this length uses, and `bucket_of[i, j]` is the place in
    that list for the distance from token i to token j.
    """
    graph = _Encoder(weights, outliers=_DEBERTA_OUTLIERS)
    buckets = graph.input("buckets", TensorProto.INT64, ["buckets"])
    bucket_of = graph.input("bucket_of", TensorProto.INT32, ["length", "length"])
    each_head = graph.op("Concat", graph.sequences, graph.integers(graph.heads, 1, 1), axis=0)
    bucket_of = graph.op("Expand", bucket_of, each_head)
    hidden = graph.first_hidden()
    for layer in graph.layers:
        query, key, value = (f"{layer}attention.self.{part}_proj" for part in ("query", "key", "value"))
        tokens = asking = graph.quantise(hidden)
        if layer == graph.layers[-1]:
            # The pooler reads only the first token, so the last layer skips the others.
            hidden = graph.op("Gather", graph.by_sequence(hidden, graph.width), graph.constant(0, np.int64), axis=1)
            bucket_of = graph.op("Gather", bucket_of, graph.integers(0), axis=2)
            asking = graph.quantise(hidden)
        queries, keys = graph.by_head(asking, query), graph.by_head(tokens, key, transposed=True)
        distance_keys = graph.op("Gather", graph.constant(_projected_distances(graph, key)), buckets, axis=1)
        distance_queries = graph.op("Gather", graph.constant(_projected_distances(graph, query)), buckets, axis=1)
        to_distance = graph.op("FusedMatMul", queries, distance_keys, transB=1, domain=_CONTRIB)
        from_distance = graph.op("MatMul", distance_queries, keys)
        scores = graph.op("MatMul", queries, keys)
        scores = graph.op("Add", scores, graph.op("GatherElements", to_distance, bucket_of, axis=3))
        scores = graph.op("Add", scores, graph.op("GatherElements", from_distance, bucket_of, axis=2))
        hidden = graph.rest_of_layer(hidden, scores, graph.by_head(tokens, value), layer, score_terms=3)
    return graph.finish(graph.gelu(graph.dense(graph.quantise(hidden), "pooler.dense")))


def _projected_distances(graph: _Encoder, projection: str) -> Floats:
    """(head, bucket, feature). What a layer makes of each distance does not depend on the text."""
    weights = graph.weights
    table = weights["encoder.rel_embeddings.weight"]
    table = (table - table.mean(axis=1, keepdims=True)) / np.sqrt(table.var(axis=1, keepdims=True) + graph.epsilon)
    table = table * weights["encoder.LayerNorm.weight"] + weights["encoder.LayerNorm.bias"]
    projected: Floats = table @ weights[projection + ".weight"].T + weights[projection + ".bias"]
    return projected.reshape(len(table), graph.heads, -1).swapaxes(0, 1)
