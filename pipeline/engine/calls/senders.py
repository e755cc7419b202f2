"""Long-lived coroutines that each send one call at a time. They decide nothing."""

import asyncio
from collections.abc import Callable, Sequence

from pipeline.clock import Clock
from pipeline.engine.calls.work import Call
from pipeline.errors import PipelineError, RunStopped
from pipeline.providers.base import Provider


class Senders:
    def __init__(self, provider: Provider, clock: Clock, *, on_landing: Callable[[], None]) -> None:
        self.in_flight = 0
        """Calls that have left, and have not been collected."""
        self._provider, self._clock, self._on_landing = provider, clock, on_landing
        self._tasks: list[asyncio.Task[None]] = []
        self._idle: list[asyncio.Future[Call]] = []
        self._landed: list[Call] = []
        self._abandoned: list[Call] = []
        self._crash: Exception | None = None

    def send(self, calls: Sequence[Call]) -> None:
        self.in_flight += len(calls)
        for call in calls:
            if self._idle:
                self._idle.pop().set_result(call)
            else:
                self._tasks.append(asyncio.create_task(self._keep_sending(call)))

    def collect(self) -> list[Call]:
        """The calls that have landed since the last time, each with `landed` or `error`."""
        if crash := self._crash:
            self._crash = None
            raise crash
        landed, self._landed = self._landed, []
        self.in_flight -= len(landed)
        return landed

    async def close(self) -> list[Call]:
        """Returns the calls that were still in flight."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        return self._abandoned

    async def _keep_sending(self, call: Call) -> None:
        send, now, new_future = self._provider.send, self._clock.now, asyncio.get_running_loop().create_future
        while True:
            try:
                call.landed = await send(call.request)
            except PipelineError as error:
                call.error = error
            except asyncio.CancelledError:
                self._abandoned.append(call)
                raise
            except Exception as error:
                call.error, self._crash = RunStopped(repr(error)), error
                self._abandoned.append(call)
            call.landed_at = now()
            if not self._landed:
                self._on_landing()
            self._landed.append(call)
            next_call: asyncio.Future[Call] = new_future()
            self._idle.append(next_call)
            call = await next_call
