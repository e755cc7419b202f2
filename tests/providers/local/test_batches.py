import asyncio
import threading

import numpy  # noqa: F401 (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pipeline.providers.local.batches import BATCH_TOKENS, Batcher, one_blas_thread


class Adder:
    """A model whose result is the sum of the tokens, and which works only while `gate` is open."""

    def __init__(self):
        self.batches = []
        self.began = threading.Event()
        self.gate = threading.Event()
        self.gate.set()

    def padded_length(self, tokens):
        return tokens

    def log_odds(self, sequences):
        self.batches.append(sequences)
        self.began.set()
        assert self.gate.wait(30)
        return [sum(sequence) for sequence in sequences]


def run(model, scenario, threads=1):
    async def main():
        batcher = Batcher(model, threads)
        try:
            return await asyncio.wait_for(scenario(batcher), 30)
        finally:
            await batcher.close()

    return asyncio.run(main())


def test_pairs_share_bounded_batches_of_one_length_and_get_their_own_results():
    model = Adder()
    premises = [[n] * (10 + n % 3) for n in range(300)]
    results = run(model, lambda batcher: asyncio.gather(*(batcher.submit(p, [1]) for p in premises)), threads=2)
    assert results == [sum(premise) + 1 for premise in premises]
    assert len(model.batches) == 9
    for batch in model.batches:
        assert len(set(map(len, batch))) == 1
        assert sum(map(len, batch)) <= BATCH_TOKENS


def test_a_rare_length_does_not_wait_behind_later_pairs():
    model = Adder()
    lengths = [BATCH_TOKENS, 7, BATCH_TOKENS, BATCH_TOKENS]
    run(model, lambda batcher: asyncio.gather(*(batcher.submit([1] * n, []) for n in lengths)))
    assert [len(batch[0]) for batch in model.batches] == lengths


def test_every_thread_works_at_once():
    model, together = Adder(), threading.Barrier(3)
    model.log_odds = lambda sequences: [together.wait(30)]
    results = run(model, lambda batcher: asyncio.gather(*(batcher.submit([1] * n, []) for n in (1, 2, 3))), threads=3)
    assert sorted(results) == [0, 1, 2]


def test_cancelled_pairs_are_not_computed():
    model = Adder()
    model.gate.clear()

    async def scenario(batcher):
        abandoned = asyncio.gather(*(batcher.submit([1] * BATCH_TOKENS, []) for _ in range(50)))
        await asyncio.to_thread(model.began.wait, 30)
        abandoned.cancel()
        model.gate.set()
        return await batcher.submit([2], [3])

    assert run(model, scenario) == 5
    assert len(model.batches) == 2


def test_a_failure_reaches_its_caller_and_spares_later_pairs():
    async def scenario(batcher):
        with pytest.raises(TypeError):
            await batcher.submit(["not a token"], [])
        return await batcher.submit([2], [3])

    assert run(Adder(), scenario) == 5


def test_closing_leaves_no_caller_waiting():
    async def scenario(batcher):
        results = [batcher.submit([1] * n, []) for n in (1, 2)]
        await asyncio.sleep(0)
        await batcher.close()
        return results

    assert all(result.done() for result in run(Adder(), scenario))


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
