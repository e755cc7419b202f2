import asyncio
import threading

import numpy  # noqa: F401 (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pipeline.providers.local.batches import BATCH_ROWS, BATCH_SECONDS, Batcher, one_blas_thread


class Echo:
    """Answers with what it was asked, and works only while `gate` is open."""

    def __init__(self):
        self.batches = []
        self.began = threading.Event()
        self.gate = threading.Event()
        self.gate.set()

    def __call__(self, states, questions):
        self.batches.append(states)
        self.began.set()
        assert self.gate.wait(30)
        return [state if isinstance(state, Exception) else (int(state), questions) for state in states]


def run(answer, scenario, threads=1):
    async def main():
        batcher = Batcher(answer, threads)
        try:
            return await asyncio.wait_for(scenario(batcher), 30)
        finally:
            await batcher.close()

    return asyncio.run(main())


def submit_all(rows, seconds=0):
    return lambda batcher: asyncio.gather(*(batcher.submit(*row, seconds) for row in rows), return_exceptions=True)


def test_rows_share_bounded_batches_and_get_the_answers_to_their_own_questions():
    echo = Echo()
    rows = [(number, ("a", "b")[: 1 + number % 2]) for number in range(4 * BATCH_ROWS)]
    assert run(echo, submit_all(rows)) == rows
    assert list(map(len, echo.batches)) == [BATCH_ROWS] * 4


def test_slow_rows_make_small_batches_in_their_order():
    echo = Echo()
    run(echo, submit_all([(number, ()) for number in range(5)], seconds=BATCH_SECONDS / 2))
    assert echo.batches == [[0, 1], [2, 3], [4]]


def test_every_thread_works_at_once():
    together = threading.Barrier(3)
    results = run(lambda states, _: [together.wait(30)], submit_all([(1, ())] * 3), threads=3)
    assert sorted(results) == [0, 1, 2]


def test_cancelled_rows_are_not_computed():
    echo = Echo()
    echo.gate.clear()

    async def scenario(batcher):
        abandoned = submit_all([(1, ())] * 50, seconds=BATCH_SECONDS)(batcher)
        await asyncio.to_thread(echo.began.wait, 30)
        abandoned.cancel()
        echo.gate.set()
        return await batcher.submit(2, (), 0)

    assert run(echo, scenario) == (2, ())
    assert echo.batches == [[1], [2]]


def test_one_rows_error_spares_the_rest_of_its_batch():
    error = ValueError()
    assert run(Echo(), submit_all([(1, ()), (error, ()), (3, ())])) == [(1, ()), error, (3, ())]


def test_a_failed_batch_reaches_its_callers_and_spares_later_rows():
    async def scenario(batcher):
        with pytest.raises(ValueError, match="no number"):
            await batcher.submit("no number", (), 0)
        return await batcher.submit(2, (), 0)

    assert run(Echo(), scenario) == (2, ())


def test_closing_leaves_no_caller_waiting():
    async def scenario(batcher):
        results = [batcher.submit(number, (), BATCH_SECONDS) for number in (1, 2)]
        await asyncio.sleep(0)
        await batcher.close()
        return results

    assert all(result.done() for result in run(Echo(), scenario))


def test_blas_keeps_to_one_thread_until_the_last_of_two_overlapping_runs_ends():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        if counts() != {2}:
            pytest.skip("this BLAS has no thread setting")
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() == {1}
        assert counts() == {2}
