"""Answers, spend, runs and locks, in SQLite or PostgreSQL. `Store` is the only way in."""

from pipeline.store.allowances import Allowance
from pipeline.store.answers import FAILED, FAILED_OWN, Field, Form, Found, Records
from pipeline.store.commits import Commit, Grant, Hold
from pipeline.store.dialects.base import StoreDamaged
from pipeline.store.finder import Finder
from pipeline.store.ledger import Basis, Heading, Line
from pipeline.store.marks import StoreMark
from pipeline.store.runs import Kind, PastRun, RunStart, refresh_target
from pipeline.store.store import Store
from pipeline.store.sums import Scope, Spend

__all__ = [
    "FAILED",
    "FAILED_OWN",
    "Allowance",
    "Basis",
    "Commit",
    "Field",
    "Finder",
    "Form",
    "Found",
    "Grant",
    "Heading",
    "Hold",
    "Kind",
    "Line",
    "PastRun",
    "Records",
    "RunStart",
    "Scope",
    "Spend",
    "Store",
    "StoreDamaged",
    "StoreMark",
    "refresh_target",
]
