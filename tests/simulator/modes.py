"""Which of its answers a question gives for a row, alone or in a pack, under the simulator's settings."""

import hashlib
import struct
from statistics import NormalDist
from typing import NamedTuple

from .answers import VARIANTS, Lean, find_question, row_digest

MODES = ("exact", "published", "hostile")
HOSTILE_SHARE = 0.05  # of packed answers, which take another label and look as sure as before


class Group(NamedTuple):
    """Rows by their top probability in percent, and the standard deviations by which it moves."""

    share: float
    lowest: int
    highest: int
    repeat: float
    isolated: float
    shared: float


# The shares are those of Jevaro's study. The deviations are fitted to its agreement with an unpacked run, which was
# 100%, 100% and 95.5% for a repeat, 100%, 99.9% and 84.2% isolated, and 99.8%, 89.9% and 61.5% in one state.
PUBLISHED = (
    Group(0.80, 95, 100, repeat=0, isolated=1, shared=16.2),
    Group(0.11, 80, 94, repeat=1, isolated=11, shared=28),
    Group(0.09, 51, 79, repeat=1.9, isolated=10, shared=50),
)
_CROWDING = 1.2  # toward a group's lowest; with it, a mean move of 0.08 changes the published share of labels
_standard_normal = NormalDist().inv_cdf


def choose_variant(settings, rng, question, digest, layout):
    """`layout` is None for a row alone. Only the noise between repeats comes from `rng`."""
    if settings.rare_share is not None:
        variant = _rare(question, digest, 0 if layout and settings.packs_lose_rare else settings.rare_share)
    elif settings.mode != "exact":
        variant = _published(settings, rng, question, digest, layout)
    else:
        variant = question.variant(digest)
    if layout and _disagrees(settings, question, digest):
        return variant.swapped() if isinstance(variant, Lean) else variant + VARIANTS
    return variant


def expected_answer(state, question, *, rare_share=None):
    """The answer to a job file's question in the exact mode. A score's probabilities are keyed "0", "1" and so on."""
    asked = find_question(question["type"], question.get("instructions"), question.get("criteria"))
    digest = row_digest(state)
    return dict(asked.answer(asked.variant(digest) if rare_share is None else _rare(asked, digest, rare_share)))


def _draws(purpose, question, digest, seed=0):
    """Four numbers between 0 and 1 that neither retries nor arrival order change."""
    hashed = hashlib.blake2b(b"%d %d %d" % (seed, question.key, digest), digest_size=16, person=purpose).digest()
    return [(number + 0.5) / 2**32 for number in struct.unpack("4I", hashed)]


def _disagrees(settings, question, digest):
    share = settings.packed_disagreement
    if isinstance(share, dict):
        share = share.get(question.kind, 0)
    return share and _draws(b"disagree", question, digest, settings.seed)[0] < share


def _rare(question, digest, share):
    """The rare label is a question's last: true, the last option or the top level."""
    rarity, label, sureness, _ = _draws(b"rare", question, digest)
    last = question.label_count - 1
    common, percent = int(label * last), 85 + int(sureness * 15)
    return Lean(last, common, percent) if rarity < share else Lean(common, last, percent)


def _published(settings, rng, question, digest, layout):
    rank, place, label, _ = _draws(b"published", question, digest)
    group = _group_at(rank)
    percent = group.lowest - 0.5 + (group.highest + 1 - group.lowest) * place**_CROWDING
    top = int(label * question.label_count)
    runner_up = top - 1 if top else min(1, question.label_count - 1)
    if group.repeat:
        percent += rng.gauss(0, group.repeat)
    if layout:
        move, hostility, *_ = _draws(b"packed", question, digest, settings.seed)
        percent += _standard_normal(move) * getattr(group, layout)
        if settings.mode == "hostile" and hostility < HOSTILE_SHARE:
            top, runner_up = runner_up, top
    if percent < 50:
        top, runner_up, percent = runner_up, top, 100 - percent
    return Lean(top, runner_up, min(max(round(percent), 51), 100))


def _group_at(rank):
    for group in PUBLISHED:
        if rank < group.share:
            break
        rank -= group.share
    return group
