"""The one source of time for a run. Tests pass in another, so that long waits take no time."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime


class Clock:
    def now(self) -> float:
        """Seconds from an arbitrary start. It never goes back."""
        return time.monotonic()

    def utc(self) -> datetime:
        """The date and time, which decide the budget's day and month."""
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(seconds, callback)
