import numpy as np
import pytest

from pipeline.providers.local import heads
from pipeline.providers.local.vectors import log_softmax, unit


def sample(random, count):
    """Three overlapping clusters of unequal size."""
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    return unit((np.eye(16)[labels] + random.normal(0, 0.6, (count, 16))).astype(np.float32)), labels


def probabilities(examples, labels, vectors, verdict=lambda count: np.zeros((count, 3))):
    (head,) = heads.fit_heads(examples, [(labels, log_softmax(verdict(len(labels))))])
    return head.probabilities(vectors @ examples.T, log_softmax(verdict(len(vectors))))


@pytest.mark.parametrize("group", [1500, 150])
def test_probabilities_are_calibrated_despite_a_confident_and_useless_verdict(group, monkeypatch):
    monkeypatch.setattr(heads, "_GROUP_EXAMPLES", group)
    random = np.random.default_rng(0)
    vectors, gold = sample(random, 4000)
    found = probabilities(*sample(random, 500), vectors, lambda count: random.normal(0, 4, (count, 3)))
    sureness, is_right = found.max(axis=1), found.argmax(axis=1) == gold
    assert is_right.mean() > 0.75
    for part in np.array_split(np.argsort(sureness), 4):
        assert sureness[part].mean() == pytest.approx(is_right[part].mean(), abs=0.06)


def test_a_few_examples_do_not_overrule_a_sure_verdict():
    random = np.random.default_rng(1)
    (examples, labels), (vectors, gold) = sample(random, 6), sample(random, 500)
    verdicts = {6: 6 * np.eye(3)[labels], 500: 6 * np.eye(3)[gold]}
    assert (probabilities(examples, labels, vectors, verdicts.get).argmax(axis=1) == gold).mean() > 0.95


def test_one_example_gives_whole_probabilities():
    random = np.random.default_rng(2)
    assert probabilities(*sample(random, 1), sample(random, 9)[0]).sum(axis=1) == pytest.approx(1)
