"""The engine's own thread and event loop. Its caller waits for it, and neither can hold the other up."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


class EngineThread[T]:
    """Runs `work`. Whatever interrupts the wait for it cancels it, lets it wind down, and then goes on its way."""

    def __init__(self, work: Coroutine[Any, Any, T], *, on_cancel: Callable[[], None] = lambda: None) -> None:
        self._loop: asyncio.AbstractEventLoop = new_event_loop()
        self._task, self._on_cancel = self._loop.create_task(work), on_cancel
        thread = ThreadPoolExecutor(1, "engine")
        self._outcome = thread.submit(self._run)
        thread.shutdown(wait=False)

    def _run(self) -> T:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            return runner.get_loop().run_until_complete(self._task)

    def _cancel(self) -> None:
        self._on_cancel()
        with suppress(RuntimeError):  # the loop has just closed
            self._loop.call_soon_threadsafe(self._task.cancel)

    def wait(self) -> T:
        try:
            while not wait([self._outcome], timeout=0.1).done:  # a signal does not end an untimed wait everywhere
                pass
        except BaseException:
            self._cancel()
            if self._outcome.exception() is not None:
                raise
        return self._outcome.result()  # also after a signal that came too late to stop it

    async def wait_async(self) -> T:
        outcome = asyncio.wrap_future(self._outcome)
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError:
            self._cancel()
            await asyncio.gather(outcome, return_exceptions=True)
            raise
        return outcome.result()
