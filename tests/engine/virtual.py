"""Whole runs in virtual time: the real engine, store and provider, with only the clock and the network replaced."""

import asyncio
import selectors
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import patch

import httpx

from pipeline.clock import Clock
from pipeline.engine.prepare import Options, Prepared
from pipeline.engine.run import Run
from pipeline.job.loading import load_job
from pipeline.providers.hosted.service import Hosted
from tests.harness import Project
from tests.simulator import Service
from tests.simulator.dialects import DIALECTS


class VirtualClock(Clock):
    def __init__(self, start=1.0):
        self.seconds = start

    def now(self):
        return self.seconds

    def utc(self):
        return super().utc().replace(hour=0) + timedelta(seconds=self.seconds)


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        assert timeout is not None, "the run waits for something that can never happen"
        self._clock.seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer. What other threads do takes no time."""

    def __init__(self, clock):
        super().__init__(_SkippingSelector(clock))
        self.time = clock.now

    def run_in_executor(self, executor, function, *arguments):
        result = self.create_future()
        with ThreadPoolExecutor(1) as spare:
            done = (executor or spare).submit(function, *arguments)
            result.set_exception(done.exception()) if done.exception() else result.set_result(done.result())
        return result


class VirtualService(Service):
    def __init__(self, **settings):
        self.clock = VirtualClock()
        super().__init__(now=self.clock.now, **settings)

    def url(self, dialect="typesafe"):
        return f"http://127.0.0.1:9{DIALECTS[dialect].path}"

    def transport(self, timeout_s):
        async def answer(request):
            delay_s, fault, status, headers, body = self.handle(
                request.method, request.url.path, dict(request.headers), request.read()
            )
            is_late = fault in ("hang", "trickle") or delay_s > timeout_s
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
            try:
                await asyncio.sleep(timeout_s if is_late else delay_s)
            finally:
                self.in_flight -= 1
            if is_late:
                raise httpx.ReadTimeout("timed out")
            if fault in ("reset", "cut"):
                raise httpx.ReadError("reset")
            return httpx.Response(status, headers={name: str(value) for name, value in headers.items()}, content=body)

        return httpx.MockTransport(answer)


class VirtualProject(Project):
    def __init__(self, folder, sim=None):
        super().__init__(folder, sim or VirtualService(latency_s=0.2))

    def run(self, **options):
        job, clock = load_job(self.job), self.sim.clock
        transport = self.sim.transport(job.limits.timeout_s)
        with (
            patch.object(Hosted, "new_transport", lambda _: transport),
            Prepared(job, Options(clock=clock, **options), is_run=True) as prepared,
            asyncio.Runner(loop_factory=lambda: VirtualLoop(clock)) as runner,
        ):
            return runner.run(Run(prepared).complete())
