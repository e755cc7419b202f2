"""Gathers the token sequences of all open calls into batches of one length, and runs a batch on each core."""

import asyncio
import itertools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from threadpoolctl import threadpool_limits

if TYPE_CHECKING:
    from pipeline.providers.local.deberta import Deberta

# Enough to spread the cost of fetching the weights from memory, and little enough that Ctrl-C feels immediate.
BATCH_TOKENS = 512

_blas_lock = threading.Lock()
_blas_limits: list[threadpool_limits] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would fight ours for the cores, and round differently for each thread count."""
    with _blas_lock:
        _blas_limits.append(threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        # The setting is the whole process's. With a shared stack, only the last run to end puts the original back.
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pair(NamedTuple):
    turn: int
    premise: list[int]
    hypothesis: list[int]
    result: asyncio.Future[float]


class Batcher:
    """Runs the model on `threads` threads. Use it from one event loop."""

    def __init__(self, model: "Deberta", threads: int) -> None:
        self._model = model
        self._by_length: defaultdict[int, deque[_Pair]] = defaultdict(deque)
        self._turns = itertools.count()
        self._has_work = asyncio.Event()
        self._pool = ThreadPoolExecutor(threads, "local-model")
        self._workers = [asyncio.create_task(self._work()) for _ in range(threads)]

    def submit(self, premise: list[int], hypothesis: list[int]) -> asyncio.Future[float]:
        """The result for the two sequences joined. Cancelling it before its turn saves the work."""
        result: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        length = self._model.padded_length(len(premise) + len(hypothesis))
        self._by_length[length].append(_Pair(next(self._turns), premise, hypothesis, result))
        self._has_work.set()
        return result

    async def close(self) -> None:
        """Cancel every open result, and wait for the batches that have begun."""
        for worker in self._workers:
            worker.cancel()
        for pair in itertools.chain(*self._by_length.values()):
            pair.result.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        await asyncio.to_thread(self._pool.shutdown)

    async def _work(self) -> None:
        while await self._has_work.wait():
            if not self._by_length:
                self._has_work.clear()
            elif batch := self._take():
                await self._run(batch)

    def _take(self) -> list[_Pair]:
        """The pair that has waited longest, so that rows finish steadily, and others of its length."""
        length, queue = min(self._by_length.items(), key=lambda item: item[1][0].turn)
        batch = [queue.popleft() for _ in range(min(len(queue), max(1, BATCH_TOKENS // length)))]
        if not queue:
            del self._by_length[length]
        return [pair for pair in batch if not pair.result.done()]

    async def _run(self, batch: list[_Pair]) -> None:
        tokens = [pair.premise + pair.hypothesis for pair in batch]
        try:
            values = await asyncio.wrap_future(self._pool.submit(self._model.log_odds, tokens))
            for pair, value in zip(batch, values, strict=True):
                if not pair.result.done():
                    pair.result.set_result(value)
        except Exception as error:
            for pair in batch:
                if not pair.result.done():
                    pair.result.set_exception(error)
        finally:
            # Only `close` leaves a result open by now, and its caller must not wait for ever.
            for pair in batch:
                pair.result.cancel()
