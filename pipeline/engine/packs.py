"""Which rows travel together."""

from collections.abc import Iterator
from math import inf

from pipeline.engine.asks import Ask
from pipeline.engine.sizes import Size, Sizes
from pipeline.job.calls import Layout
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.providers.tokens import REQUEST_TOKENS

_ESTIMATE_MARGIN = 1.1
_PACK_SECONDS = 0.25  # a larger part of the token rate would not fit in the service's burst
_SPOILS_A_PACK = {"blocked", "invalid_state", "too_long"}
_NOTHING = Size(REQUEST_TOKENS, 0, 0, 100)


class Packs:
    """Gathers asks that lack the same questions into packs that the service takes."""

    def __init__(self, job: Job, layout: Layout, provider: Provider, sizes: Sizes) -> None:
        self.layout = layout
        self._rows, self._limits, self._provider, self._sizes = job.packing.rows, job.limits, provider, sizes
        self._open: dict[tuple[str, ...], tuple[list[Ask], Size]] = {}

    def add(self, ask: Ask) -> list[Ask] | None:
        """Take an ask, and give back a group that is ready to go, if there is one."""
        if (row := self.packed_size(ask)) is None:
            return [ask]
        pack, size = self._open.get(ask.questions) or ([], _NOTHING)
        grown, ready = size + row, None
        if pack and (len(pack) == self._rows or not self._fits(grown)):
            ready, pack, grown = pack, [], _NOTHING + row
        pack.append(ask)
        self._open[ask.questions] = pack, grown
        return ready

    def flush(self) -> Iterator[list[Ask]]:
        """The packs that are still open."""
        while self._open:
            yield self._open.popitem()[1][0]

    def packed_size(self, ask: Ask) -> Size | None:
        """What the ask adds to a pack; None if it is better sent alone."""
        if self.layout == "none" or ask.failed_before in _SPOILS_A_PACK:
            return None
        row = self._sizes.row(ask.questions, self.layout, ask.state_tokens, len(ask.state))
        if row.tokens <= self._sizes.alone(ask.questions, ask.state_tokens):
            return row
        # Dearer in a pack, which is worth it only where the request limit makes it slower alone.
        per_minute, tokens_per_second = self._limits.requests_per_minute, self._limits.tokens_per_second or inf
        return row if per_minute and per_minute / 60 < tokens_per_second / row.tokens else None

    def _fits(self, size: Size) -> bool:
        rate = self._limits.tokens_per_second
        return (
            size.bytes <= self._provider.max_pack_bytes
            and (rate is None or size.tokens <= rate * _PACK_SECONDS)
            and size.fits(self._provider, margin=_ESTIMATE_MARGIN)
        )
