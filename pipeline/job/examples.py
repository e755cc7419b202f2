"""Rows with known labels, which the local model learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256

MAX_EXAMPLES = 20_000
MAX_EXAMPLE_BYTES = 64 << 20


@dataclass(frozen=True)
class Examples:
    """Empty for a job without `examples`."""

    labels: Mapping[str, Mapping[bytes, int]] = field(default_factory=dict)
    """By the name of a question, or of one tag's part, then by state as JSON: the index of the right label."""
    rows: Mapping[str, frozenset[bytes]] = field(default_factory=dict)
    """By question, the hashes of the states that it learns from. `evaluate` leaves these out."""

    def __bool__(self) -> bool:
        return bool(self.labels)

    def digest_of(self, name: str) -> str:
        """Of one question's examples, whatever their order. Empty where it has none."""
        if name not in self.labels:
            return ""
        digest = sha256()
        for state, label in sorted(self.labels[name].items()):
            digest.update(b"%d %s\n" % (label, state))
        return digest.hexdigest()[:32]

    @property
    def digest(self) -> str:
        """Of all the examples. Empty where there are none."""
        digests = [f"{name}:{self.digest_of(name)}" for name in sorted(self.labels)]
        return sha256("\n".join(digests).encode()).hexdigest()[:32] if digests else ""
