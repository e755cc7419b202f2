"""A small classifier fitted on examples.

Kernel ridge regression scores each label by a row's likeness to the examples. It has a closed form, and so does the
score that each example would have got had it been left out. On those honest scores, a logistic regression with a
handful of weights learns how far to trust them and the model's own verdict, which also calibrates the result.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.providers.local.vectors import Floats, dots, log_softmax, softmax
from pipeline.questions import Numbers

_SHARPNESS = 2.0
_RIDGE = 0.2
# Solving takes the cube of the examples' number, so more are fitted in groups, whose scores are averaged.
_GROUP_EXAMPLES = 1500
# Where examples say little, the weights stay near these: mostly the model's own verdict.
_USUAL_LIKENESS_WEIGHT, _LIKENESS_WEIGHT_SPREAD = 3.0, 3.0
_USUAL_VERDICT_WEIGHT, _VERDICT_WEIGHT_SPREAD = 0.7, 0.4
_BIAS_SPREAD = 1.5
_NEWTON_STEPS = 50
_CLOSE_COSINE, _CLOSENESS_WEIGHT = 0.6, 10.0


class Head(NamedTuple):
    """`labels` lists those that have examples."""

    labels: NDArray[np.int64]
    coefficients: Floats
    """(label, example)"""
    weights: Numbers
    """Of likeness, of the model's own verdict, and then a bias for each label."""

    def probabilities(self, cosines: Floats, verdicts: Numbers) -> Numbers:
        """Of every label, from the rows' cosines with the examples and the model's own log-probabilities.

        Labels without examples keep the share that the model gives them, unless the row is very like an example.
        """
        terms = _terms(dots(_kernel(cosines), self.coefficients), verdicts[:, self.labels])
        known_share = np.logaddexp.reduce(verdicts[:, self.labels], axis=1, keepdims=True)
        closeness = np.maximum(cosines.max(axis=1, keepdims=True) - _CLOSE_COSINE, 0)
        logits = verdicts - _CLOSENESS_WEIGHT * closeness
        logits[:, self.labels] = known_share + log_softmax(_logits(terms, self.weights))
        return softmax(logits)


def fit_heads(vectors: Floats, questions: list[tuple[NDArray[np.int64], Numbers]]) -> list[Head]:
    """A head for each question's labels and the model's own verdicts, all on the same examples, in random order."""
    groups = np.array_split(np.arange(len(vectors)), math.ceil(len(vectors) / _GROUP_EXAMPLES))
    targets = [_centred_indicators(labels) for labels, _ in questions]
    coefficients = [np.zeros(target.shape, np.float32) for target in targets]
    held_out = [np.zeros(target.shape) for target in targets]
    for group in groups:
        kernel = _kernel(vectors @ vectors[group].T)
        inverse = np.linalg.inv(kernel[group] + np.eye(len(group)) * _RIDGE / len(groups))
        for target, fitted, scores in zip(targets, coefficients, held_out, strict=True):
            solution = inverse @ target[group]
            fitted[group] = solution / len(groups)
            from_group = kernel @ solution.astype(np.float32)
            from_group[group] = target[group] - solution / inverse.diagonal()[:, None]
            scores += from_group / len(groups)
    heads = []
    for (labels, verdicts), fitted, scores in zip(questions, coefficients, held_out, strict=True):
        known, places = np.unique(labels, return_inverse=True)
        heads.append(Head(known, fitted.T.copy(), _fit_weights(_terms(scores, verdicts[:, known]), places)))
    return heads


def _kernel(cosines: Floats) -> Floats:
    """The Gaussian kernel, for vectors of length one."""
    kernel: Floats = np.exp(_SHARPNESS * (cosines - 1))
    return kernel


def _centred_indicators(labels: NDArray[np.int64]) -> Numbers:
    indicators = np.equal.outer(labels, np.unique(labels)).astype(np.float64)
    centred: Numbers = indicators - indicators.mean(axis=0)
    return centred


def _terms(scores: NDArray[np.floating], verdicts: Numbers) -> Numbers:
    """(row, label, term)"""
    return np.stack([scores, verdicts], axis=-1)


def _logits(terms: Numbers, weights: Numbers) -> Numbers:
    return np.asarray(terms[..., 0] * weights[0] + terms[..., 1] * weights[1] + weights[2:])


def _fit_weights(terms: Numbers, places: NDArray[np.intp]) -> Numbers:
    """Newton's method on the log loss, with a normal prior on each weight."""
    label_count = terms.shape[1]
    usual = np.array([_USUAL_LIKENESS_WEIGHT, _USUAL_VERDICT_WEIGHT] + [0.0] * label_count)
    precision = np.array([_LIKENESS_WEIGHT_SPREAD, _VERDICT_WEIGHT_SPREAD] + [_BIAS_SPREAD] * label_count) ** -2
    is_right = np.equal.outer(places, np.arange(label_count))

    def loss(weights: Numbers) -> float:
        logits = _logits(terms, weights)
        log_loss = np.logaddexp.reduce(logits, axis=1) - logits[is_right]
        return float(log_loss.sum() + precision @ (weights - usual) ** 2 / 2)

    weights = usual
    for _ in range(_NEWTON_STEPS):
        shares = softmax(_logits(terms, weights))
        misses = shares - is_right
        gradient = np.append(np.einsum("rl,rlt->t", misses, terms), misses.sum(axis=0))
        centred = terms - np.einsum("rl,rlt->rt", shares, terms)[:, None]
        weighted = centred * shares[..., None]
        across = weighted.sum(axis=0)
        of_biases = np.diag(shares.sum(axis=0)) - shares.T @ shares
        hessian = np.block([[np.einsum("rlt,rlu->tu", weighted, centred), across.T], [across, of_biases]])
        step = np.linalg.solve(hessian + np.diag(precision), gradient + precision * (weights - usual))
        before = loss(weights)
        while loss(weights - step) > before:
            step /= 2
        weights = weights - step
        if abs(step).max() < 1e-4:
            break
    return weights
