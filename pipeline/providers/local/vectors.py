"""Arithmetic on rows, each of which comes out the same to the last bit whatever rows are beside it."""

import numpy as np
from numpy.typing import NDArray

from pipeline.questions import Numbers

type Floats = NDArray[np.float32]


def dots(rows: Floats, others: Floats) -> Floats:
    """`rows @ others.T`, but not as a matrix product, in which BLAS rounds a row differently by its place."""
    products: Floats = np.vecdot(rows[:, None], others)
    return products


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors))[..., None], 1e-12)
    return scaled


def log_softmax(logits: Numbers) -> Numbers:
    logs: Numbers = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return logs


def softmax(logits: Numbers) -> Numbers:
    return np.exp(log_softmax(logits))
