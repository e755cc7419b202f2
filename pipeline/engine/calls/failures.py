"""Rows that end without an answer."""

from collections.abc import Sequence
from math import nan

import numpy as np

from pipeline.engine.calls.circuit_breaker import FailureStreak
from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.work import Purchase, Work
from pipeline.engine.limits.store_writer import StoreWriter
from pipeline.errors import CallError
from pipeline.store import FAILED, FAILED_OWN, Field, Form, Records

_UNKNOWN_USAGE = Purchase(nan, nan, nan)


class Failures:
    def __init__(self, writer: StoreWriter, forms: Forms, streak: FailureStreak, *, run: int, is_refresh: bool) -> None:
        self._writer, self._forms, self._streak = writer, forms, streak
        self._run, self._is_refresh = run, is_refresh

    def fail(self, work: Sequence[Work], error: CallError, *, is_own: bool) -> None:
        """Give one call's rows their reason. Raises RunStopped when nearly every row is failing."""
        for each in work:
            self._remember(each, error, is_own)
            if each.unknown_calls:
                each.purchases += (_UNKNOWN_USAGE,)
            each.give_up(error)
        self._writer.commit_soon()
        self.count(work, error)

    def count(self, work: Sequence[Work], error: CallError) -> None:
        unexpected = [each for each in work if each.past_failure is None or not each.past_failure.is_own]
        self._streak.failed(len(unexpected), error)

    def count_answered(self, calls: int) -> None:
        self._streak.answered(calls)

    def _remember(self, work: Work, error: CallError, is_own: bool) -> None:
        """So that the state's duplicates are not sent, and later runs expect the failure."""
        still_due = work.questions if self._is_refresh else ()
        fields = tuple(Field(self._forms.keys[name], 0, 0) for name in still_due)
        form = Form(self._forms.scope, FAILED_OWN if is_own else FAILED, error.code, fields)
        first_run = work.past_failure.first_run if work.past_failure else self._run
        self._writer.records.append(Records(form, [work.digest], [None], np.array([[first_run]], float)))
