"""The parts of `calls`, put together for one run. The rest of the engine hands it work and waits."""

from collections.abc import Sequence

from msgspec import json

from pipeline.clock import Clock
from pipeline.engine.calls.admission import Admission
from pipeline.engine.calls.attempts import Attempts
from pipeline.engine.calls.circuit_breaker import FailureStreak
from pipeline.engine.calls.dispatch import Dispatcher
from pipeline.engine.calls.failures import Failures
from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.pricing import Pricing
from pipeline.engine.calls.queue import WorkQueue
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.reservations import Reservations
from pipeline.engine.calls.service_check import ServiceCheck
from pipeline.engine.calls.settlement import Settlement
from pipeline.engine.calls.spend import Spend
from pipeline.engine.calls.work import Work
from pipeline.engine.limits.budget import Budget
from pipeline.engine.limits.store_writer import StoreWriter
from pipeline.engine.tasks import Tasks
from pipeline.errors import RowError
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.store import Heading, Store

LANDING_S = 5.0
_WATCH_S = 0.1
_TOO_LONG = RowError("too_long", "the state is longer than the model reads; set `max_state_chars` to cut it")


class Buyer:
    def __init__(
        self,
        job: Job,
        provider: Provider,
        sizes: RequestSizes,
        forms: Forms,
        queue: WorkQueue,
        store: Store,
        tasks: Tasks,
        clock: Clock,
        *,
        run: int,
        is_refresh: bool,
        rows: int,
    ) -> None:
        self._provider, self._sizes, self._tasks, self._clock = provider, sizes, tasks, clock
        pricing = Pricing(provider)
        even_shares = json.encode(dict.fromkeys(forms.names, 1 / len(forms.names))).decode()
        hold = Heading("held", "label", provider.model, even_shares)
        streak = FailureStreak(tolerable_failures=job.max_failed_share * rows)

        self.budget = Budget(job.budget.caps)
        self.writer = StoreWriter(
            store, run, self.budget, clock, hold=hold, price=provider.usd_per_million_input_tokens
        )
        self.spend = Spend(self.writer, sizes, model=provider.model, is_free=pricing.is_free)
        self._failures = Failures(self.writer, forms, streak, run=run, is_refresh=is_refresh)
        self.admission = Admission(job, provider)
        self.reservations = Reservations(self.budget, self.writer, pricing, sizes, self._failures)
        self.settlement = Settlement(provider, sizes, forms, pricing, self.spend, self._failures, self.writer)
        self.dispatcher = Dispatcher(
            provider, clock, queue, self.admission, self.reservations, self.settlement, self.spend
        )
        breaker = self.admission.breaker
        check = ServiceCheck(self.dispatcher, breaker, sizes, clock)
        self._attempts = Attempts(self.dispatcher, breaker, check, self._failures, queue, sizes, clock, tasks)

        self.writer.on_renewed = self.dispatcher.wake
        self.dispatcher.on_answers = check.note_answers
        self.dispatcher.on_fault = self._attempts.recover

    async def start(self) -> None:
        await self.writer.commit()  # which finds what the budget has left
        for stage in (self.dispatcher.keep_stepping(), self.writer.keep_committing(), self._watch_the_service()):
            self._tasks.start(stage)

    def submit(self, work: Sequence[Work]) -> None:
        """Each piece of work is finished in the end, unless the run stops."""
        longest = max([each.state_tokens for each in work], default=0)
        if not all(self._sizes.fits_alone(names, longest) for names in {each.questions for each in work}):
            for each in work:
                if self._sizes.is_far_too_long(each.questions, each.state_tokens):
                    self._failures.fail([each], _TOO_LONG, is_own=True)
            work = [each for each in work if each.questions]
        self.dispatcher.submit(work)

    async def wind_down(self) -> None:
        """Once the run's tasks have ended: let calls in flight land, briefly, then store all and release the hold."""
        try:
            await self.dispatcher.wind_down(LANDING_S if self._provider.is_paced else 0)
        finally:
            await self.writer.commit(is_last=True)

    async def _watch_the_service(self) -> None:
        while True:
            await self._clock.sleep(_WATCH_S)
            self.admission.breaker.stop_if_hopeless(self._clock.now())
            self._attempts.end_pause()
