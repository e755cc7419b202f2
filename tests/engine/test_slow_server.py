"""A server that answers one call at a time is sent fewer at once when their wait nears or passes the time-out."""

import time
from collections import deque

import pytest

import pipeline
from pipeline.engine import health
from pipeline.engine.window import Window
from pipeline.job.calls import Limits
from tests.harness import texts
from tests.simulator import Simulator

pytestmark = pytest.mark.usefixtures("quick_retries")

STALLED = 6  # too few to pause the run, which would thin the calls whatever the window did


class OneAtATime(Simulator):
    """Each call takes `latency_s`, once those before it are done. A call that hangs never joins the queue."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.longest_queue = 0
        self._done_at = []

    def handle(self, *request):
        work_s, fault, *reply = super().handle(*request)
        if fault == "hang":
            return 0, fault, *reply
        now = time.monotonic()
        self._done_at = [done_at for done_at in self._done_at if done_at > now]
        self._done_at.append(max(self._done_at, default=now) + work_s)
        self.longest_queue = max(self.longest_queue, len(self._done_at))
        return self._done_at[-1] - now, fault, *reply


@pytest.fixture
def sim():
    with OneAtATime(latency_s=0.08) as simulator:
        yield simulator


@pytest.mark.parametrize("answered", [0, 1], ids=["from the start", "after an answer"])
def test_calls_that_time_out_together_are_not_all_sent_again_together(project, answered):
    sim = project.sim
    sim.configure(script=lambda _: "hang" if answered < sim.calls <= answered + STALLED else None)
    project.rows(texts(answered + STALLED)).set(limits={"timeout_s": 1})
    if answered:
        project.set(budget={"run_usd": 1})  # under which the first call goes alone
    summary = project.run()
    assert project.assert_right() == answered + STALLED
    assert summary.retries_by_cause["timeout"] >= STALLED
    assert sim.longest_queue < STALLED


def test_a_server_too_slow_for_even_one_call_stops_the_run_with_the_keys_to_change(project, monkeypatch):
    monkeypatch.setattr(health, "DOWN_FROM_THE_START_S", 0.1)
    project.sim.configure(latency_s=3600)
    with pytest.raises(pipeline.RunStopped, match=r"`limits\.timeout_s`.*lower `limits\.concurrency`") as caught:
        project.rows(texts(50)).set(limits={"timeout_s": 0.5}).run()
    assert caught.value.summary.failed == 0
    assert not project.output.exists()


class VirtualServer:
    """Answers one call at a time, in virtual time, and is sent all that the window allows."""

    def __init__(self, limits):
        self.window, self._sent_at, self._now = Window(limits), deque(), 0.0

    def longest_wait_s(self, calls, work_s):
        waits = []
        for _ in range(calls):
            self._sent_at.extend([self._now] * (int(self.window.size) - len(self._sent_at)))
            self._now += work_s
            waits.append(self._now - self._sent_at.popleft())
            self.window.landed(waits[-1], len(self._sent_at) + 1)
        return max(waits)


def test_a_server_that_slows_down_is_sent_fewer_calls_before_any_times_out():
    limits = Limits(concurrency=16)
    server = VirtualServer(limits)
    for work_s, is_full in ((0.1, True), (1.0, False)):
        assert server.longest_wait_s(48, work_s) < limits.timeout_s
        assert (server.window.size == limits.concurrency) == is_full


@pytest.mark.parametrize("work_s", [0.05, 0.2, 0.5, 1, 2])
def test_a_steadily_slow_server_is_never_sent_more_than_it_answers_in_time(work_s):
    limits = Limits()
    assert VirtualServer(limits).longest_wait_s(5000, work_s) < limits.timeout_s
