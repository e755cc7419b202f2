"""Answers that depend on the row and on what is asked, and on nothing else."""

import hashlib
import json
import random
import zlib
from functools import lru_cache
from typing import NamedTuple

import msgspec

# A question has this many possible answers. That is few enough to encode each one once, and enough that an answer
# on the wrong row hardly ever passes for the right one.
VARIANTS = 1024


_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def row_digest(state):
    return zlib.crc32(_encode_sorted(state))


class Lean(NamedTuple):
    """An answer that gives `percent` to the label at index `top`, and the rest to `runner_up`."""

    top: int
    runner_up: int
    percent: int

    def swapped(self):
        return Lean(self.runner_up, self.top, self.percent)


class Question:
    """What is asked, whatever its name, dialect or packing."""

    def __init__(self, content):
        self.kind, _, self.criteria = json.loads(content)
        self.key = int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest()) | 1
        self.output_tokens = 14 + 8 * len(self.criteria) if self.kind == "choice" else 17
        self.label_count = 2 if self.kind == "boolean" else len(self.criteria)
        self._answers = {}

    def variant(self, digest):
        return (digest * self.key >> 40) % VARIANTS

    def answer(self, variant):
        """A variant is a Lean or a number. A number of VARIANTS or more is the same answer with another label."""
        if variant not in self._answers:
            is_lean = isinstance(variant, Lean)
            self._answers[variant] = self._lean(*variant) if is_lean else self._draw(*divmod(variant, VARIANTS))
        return self._answers[variant]

    def _lean(self, top, runner_up, percent):
        shares = [0.0] * self.label_count
        shares[runner_up] = (100 - percent) / 100
        shares[top] += percent / 100
        if self.kind == "boolean":
            return {"probability": shares[1]}
        return self._choice(shares, top) if self.kind == "choice" else self._score(shares, top)

    def _draw(self, shift, variant):
        rng = random.Random(self.key + variant)
        if self.kind == "boolean":
            # Never 0.5, whose mirror image would have the same label.
            percent = 50 + rng.choice((-1, 1)) * (50 - int(50 * rng.random() ** 2))
            return {"probability": (100 - percent if shift else percent) / 100}
        count = len(self.criteria)
        top, *others = rng.sample(range(count), min(count, 3))
        doubt = int(50 * rng.random() ** 2) if others else 0
        second = rng.randint(0, doubt) if len(others) > 1 else doubt
        shares = [0.0] * count
        for index, percent in zip((top, *others), (100 - doubt, second, doubt - second), strict=False):
            shares[(index + shift) % count] = percent / 100
        top = (top + shift) % count
        return self._choice(shares, top) if self.kind == "choice" else self._score(shares, top)

    def _choice(self, shares, top):
        chance = 1 / len(shares)
        return {
            "choice": list(self.criteria)[top],
            "confidence": round((shares[top] - chance) / (1 - chance), 2) if chance < 1 else 1.0,
            "probabilities": dict(zip(self.criteria, shares, strict=True)),
        }

    def _score(self, shares, top):
        count = len(shares)
        widest = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        spread = sum(share * abs(level - top) for level, share in enumerate(shares))
        return {
            "score": round(sum(level * share for level, share in enumerate(shares)), 2),
            "confidence": round(max(0.0, 1 - spread / widest), 2) if widest else 1.0,
            "probabilities": {str(level): share for level, share in enumerate(shares)},
        }


_question_from_content = lru_cache(maxsize=4096)(Question)


def find_question(kind, instructions, criteria):
    while isinstance(instructions, dict) and instructions.keys() == {"question"}:  # a pack cannot tell these apart
        instructions = instructions["question"]
    if kind in ("boolean", "noul"):
        kind = "boolean"
        sides = {str(side).lower(): text for side, text in (criteria or {}).items() if text is not None}
        criteria = dict(sorted(sides.items()))
    elif kind == "choice":
        described = dict.fromkeys(criteria) if isinstance(criteria, list) else criteria
        criteria = {option: text or None for option, text in described.items()}
    return _question_from_content(json.dumps([kind, instructions, criteria]))
