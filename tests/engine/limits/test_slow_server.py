"""A server that answers one call at a time is sent fewer at once when their wait nears or passes the time-out."""

import time

import pytest

import pipeline
from pipeline.engine.calls import circuit_breaker
from pipeline.job.calls import Limits
from tests.engine.virtual import VirtualProject, VirtualService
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
    monkeypatch.setattr(circuit_breaker, "DOWN_FROM_THE_START_S", 0.1)
    project.sim.configure(latency_s=3600)
    with pytest.raises(pipeline.RunStopped, match=r"`limits\.timeout_s`.*lower `limits\.concurrency`") as caught:
        project.rows(texts(50)).set(limits={"timeout_s": 0.5}).run()
    assert caught.value.summary.failed == 0
    assert not project.output.exists()


class VirtualQueue(VirtualService):
    """Answers one call at a time, in `work_s(calls so far)` each."""

    def __init__(self, work_s):
        super().__init__(log=False)
        self.waits_s, self.in_flight_at = [], []
        self._work_s, self._free_at = work_s, 0.0

    def handle(self, *request):
        _, *reply = super().handle(*request)
        now = self.clock.now()
        self._free_at = max(self._free_at, now) + self._work_s(self.calls)
        self.waits_s.append(self._free_at - now)
        self.in_flight_at.append(self.in_flight + 1)
        return self.waits_s[-1], *reply


def test_a_server_that_slows_down_is_sent_fewer_calls_before_any_times_out(tmp_path):
    server = VirtualQueue(lambda calls: 0.1 if calls <= 64 else 1.0)
    VirtualProject(tmp_path, server).rows(texts(160)).set(limits={"concurrency": 16}).run()
    assert max(server.waits_s) < Limits().timeout_s
    assert max(server.in_flight_at[:64]) == 16 > max(server.in_flight_at[-32:])


@pytest.mark.parametrize("work_s", [0.05, 0.2, 0.5, 1, 2])
def test_a_steadily_slow_server_is_never_sent_more_than_it_answers_in_time(tmp_path, work_s):
    server = VirtualQueue(lambda _: work_s)
    VirtualProject(tmp_path, server).rows(texts(round(150 / work_s**0.6))).run()
    assert max(server.waits_s) < Limits().timeout_s


@pytest.mark.parametrize("latency_s", [3, 8, 20])
def test_slow_answers_do_not_hold_the_concurrency_down_while_more_calls_make_them_no_slower(virtual, latency_s):
    virtual.sim.configure(latency_s=latency_s, log=False)
    assert virtual.rows(texts(1000)).run().retries == 0
    assert virtual.sim.max_in_flight >= 128
