"""A run that talks to the store directly, and the command in this process."""

import asyncio
import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.clock import Clock
from pipeline.errors import PipelineError
from pipeline.job.loading import build_job
from pipeline.store import Commit, Field, Form, Heading, Hold, Line, Records, Scope, refresh_target
from pipeline.tables.states import digest_state
from tests.harness import QUESTIONS

NIGHT = datetime(2026, 3, 15, 2, tzinfo=UTC)
FORM = Form("scope", "shared", "model", (Field("a", 1, 0.25), Field("b", 1, 0.75)))
PRICED = Heading("priced", "label", "model", '{"a":0.25,"b":0.75}')


@contextmanager
def at(moment):
    """Every clock in this process shows that time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Clock, "utc", lambda _: moment)
        yield


class Result(NamedTuple):
    code: int
    text: str

    def json(self):
        return json.loads(self.text)


def cli(*arguments):
    """The text is standard output, or the error's message."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(result.exception, PipelineError):
        return Result(result.exception.exit_code, str(result.exception))
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Result(result.exit_code, result.stdout)


def make_job(**keys):
    given = {"input": "rows.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "out.csv"}
    return build_job(given | {"name": "job"} | keys)


def digests(states):
    return [digest_state(b"%d" % state) for state in states]


def records(states, form=FORM, value=0.5):
    """Each record has its state for a request id, and `value` for every answer."""
    numbers = np.full((len(states), form.width), value)
    return Records(form, digests(states), [str(state) for state in states], numbers)


def stored(store, states, first_run=0):
    """What a look-up finds: each state's answers, by question."""
    answers = {}
    for found in store.finder(lambda _: True, first_run).find(digests(states)):
        for slot, request_id, numbers in zip(found.slots, found.request_ids, found.numbers, strict=True):
            assert request_id == str(states[slot])
            pairs = zip(found.form.fields, numbers[1:], strict=True)
            answers.setdefault(states[slot], {}).update({field.question: x for field, x in pairs if field.question})
    return answers


def total(store, column):
    return sum(line[column] or 0 for line in store.sum_ledger((), Scope()))


class Run:
    def __init__(self, store, *, kind="run", refresh=False, provider="typesafe", **keys):
        self.store, self.job = store, make_job(**keys)
        target = refresh_target(kind, self.job.output.path)
        self.start = asyncio.run(
            store.start_run(self.job, kind, provider=provider, refresh_target=target, refresh=refresh)
        )
        self.id = self.start.id

    def commit(self, *batches, usd=0.0, heading=PRICED, wanted_usd=0.0, taken_usd=0.0, is_last=False):
        rows = sum(len(batch.digests) for batch in batches)
        lines = {heading: Line(1, rows, 101, 11, usd, usd)} if usd else {}
        hold = None if is_last else Hold(PRICED._replace(basis="held"), 1, wanted_usd, taken_usd)
        return asyncio.run(self.store.commit(self.id, Commit(list(batches), lines, 0.042, hold)))

    def end(self, outcome="complete", *, refresh_done=False):
        self.commit(is_last=True)
        asyncio.run(self.store.end_run(self.id, outcome, "{}", refresh_done))

    def buy(self, states, usd=0.01, outcome="complete", **options):
        self.commit(records(states, **options), usd=usd)
        self.end(outcome)
        return self


def connect(location):
    """A connection of the test's own, as another program would make."""
    if str(location).startswith("postgresql://"):
        import psycopg

        return closing(psycopg.connect(location, autocommit=True, options="-c search_path=jev_pipeline"))
    return closing(sqlite3.connect(f"{location}/store.sqlite", isolation_level=None, check_same_thread=False))


def execute(location, sql):
    with connect(location) as db:
        cursor = db.execute(sql)
        return cursor.fetchall() if cursor.description else None
