"""The units of work: an ask is what one state still lacks, and a call carries one or more asks."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from pipeline.engine.sizes import Sizes
from pipeline.job.calls import Layout
from pipeline.providers.base import Request
from pipeline.providers.tokens import REQUEST_TOKENS
from pipeline.store.answers import Form, Record


class Ask(Struct, eq=False, gc=False):
    """Shared by every row with this state, until it is in the store. Usage is NaN where unknown."""

    state: bytes
    digest: bytes
    questions: tuple[str, ...]
    state_tokens: float
    failed_before: str | None
    """The code that it failed with in an earlier run."""

    is_audited: bool = False
    packed_answers: list[float] | None = None
    """An audited ask's answers from its pack, which are compared and then dropped."""

    form: Form | None = None
    record: Record | None = None
    error: str | None = None
    input_tokens: float = 0
    output_tokens: float = 0
    cost_usd: float = 0
    has_payer: bool = False
    """Whether a row has taken this ask's bill as its own."""
    is_done: bool = False
    _waiter: asyncio.Event | None = None

    def finish(self) -> None:
        self.is_done, self.state = True, b""
        if self._waiter is not None:
            self._waiter.set()

    async def finished(self) -> None:
        if not self.is_done:
            self._waiter = self._waiter or asyncio.Event()
            await self._waiter.wait()


class Call(Struct, eq=False, gc=False):
    asks: Sequence[Ask]
    request: Request
    row_tokens: list[float]
    """Each ask's part of the estimate."""
    tokens: float
    slack_tokens: float
    """How far above the estimate the states could be billed: no byte takes more than a token."""
    faults: int = 0
    tries_used: int = 0
    maybe_billed: bool = False

    @classmethod
    def of(cls, asks: Sequence[Ask], layout: Layout, sizes: Sizes) -> "Call":
        """A lone ask always goes unpacked."""
        names = asks[0].questions
        if len(asks) == 1:
            (ask,) = asks
            tokens = sizes.alone(names, ask.state_tokens)
            return cls(asks, Request((ask.state,), names), [tokens], tokens, max(0, len(ask.state) - ask.state_tokens))
        overhead = REQUEST_TOKENS / len(asks)
        row_tokens = [sizes.row(names, layout, ask.state_tokens).tokens + overhead for ask in asks]
        slack = sum([max(0, len(ask.state) - ask.state_tokens) for ask in asks])
        request = Request(tuple([ask.state for ask in asks]), names, layout)
        return cls(asks, request, row_tokens, sum(row_tokens), slack * (len(names) if layout == "isolated" else 1))
