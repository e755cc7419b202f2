"""Gathers the rows of all open calls into batches, and answers a batch on each core."""

import asyncio
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

# Enough rows that many have the same length, and few enough that progress is steady and a stop loses little.
BATCH_ROWS, BATCH_SECONDS = 512, 3.0

type Questions = tuple[str, ...]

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


class _Row(NamedTuple):
    state: bytes
    questions: Questions
    seconds: float
    result: asyncio.Future[Any]


class Batcher:
    """Calls `answer` on `threads` threads. It gives a result, or an exception, for each state. Use one event loop."""

    def __init__(self, answer: Callable[[Sequence[bytes], Questions], Sequence[Any]], threads: int) -> None:
        self._answer, self._threads = answer, threads
        self._waiting: deque[_Row] = deque()
        self._has_work = asyncio.Event()
        self._pool = ThreadPoolExecutor(threads, "local-model")
        self._workers = [asyncio.create_task(self._work()) for _ in range(threads)]

    def submit(self, state: bytes, questions: Questions, seconds: float) -> asyncio.Future[Any]:
        """`seconds` is a guess at the work. Cancelling the result before its turn saves that work."""
        result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Row(state, questions, seconds, result))
        self._has_work.set()
        return result

    async def close(self) -> None:
        """Cancel every open result, and wait for the batches that have begun."""
        for worker in self._workers:
            worker.cancel()
        for row in self._waiting:
            row.result.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        await asyncio.to_thread(self._pool.shutdown)

    async def _work(self) -> None:
        while await self._has_work.wait():
            if not self._waiting:
                self._has_work.clear()
            elif batch := self._take():
                await self._run(batch)

    def _take(self) -> list[_Row]:
        """The row that has waited longest and others with its questions, leaving the other threads their share."""
        most_rows = min(BATCH_ROWS, math.ceil(len(self._waiting) / self._threads))
        questions, seconds = self._waiting[0].questions, 0.0
        batch: list[_Row] = []
        passed_over = []
        while self._waiting and len(batch) < most_rows and seconds < BATCH_SECONDS:
            row = self._waiting.popleft()
            if row.questions != questions:
                passed_over.append(row)
            elif not row.result.done():
                batch.append(row)
                seconds += row.seconds
        self._waiting.extendleft(reversed(passed_over))
        return batch

    async def _run(self, batch: list[_Row]) -> None:
        work = self._pool.submit(self._answer, [row.state for row in batch], batch[0].questions)
        try:
            _settle(batch, await asyncio.wrap_future(work))
        except Exception as error:
            _settle(batch, [error] * len(batch))
        finally:
            # Only `close` leaves a result open by now, and its caller must not wait for ever.
            for row in batch:
                row.result.cancel()


def _settle(batch: Sequence[_Row], outcomes: Sequence[Any]) -> None:
    for row, outcome in zip(batch, outcomes, strict=True):
        if row.result.done():
            continue
        if isinstance(outcome, Exception):
            row.result.set_exception(outcome)
        else:
            row.result.set_result(outcome)
