"""Waiting for the engine from code that is not async."""

import asyncio
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on a loop in a thread of its own, so that it makes no difference whether this thread has one.

    An exception raised here by a signal cancels the work, waits for it to wind down, and goes on its way.
    """
    loop: asyncio.AbstractEventLoop = new_event_loop()
    task = loop.create_task(work)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1, "engine") as thread:
        outcome = thread.submit(run)
        try:
            while not wait([outcome], timeout=0.1).done:  # a signal does not end an untimed wait everywhere
                pass
        except BaseException:
            if not task.done():
                loop.call_soon_threadsafe(task.cancel)
            if outcome.exception() is not None:
                raise
        return outcome.result()  # also after a signal that came too late to stop it
