"""Finding damage in a store: in its file, in what its tables point to, and in the answers themselves."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from pipeline.questions import REFUSED
from pipeline.store import runs, sums
from pipeline.store.answers import Form
from pipeline.store.batches import read_batches
from pipeline.store.dialects.base import Connection, Damaged
from pipeline.store.finder import MOST_RECORD_USD
from pipeline.store.forms import read_forms

_BATCH_RECORDS = 20_000
_NO_RUN = "run NOT IN (SELECT id FROM runs)"
_IMPOSSIBLE_SUM = " OR ".join(
    f"{column} NOT BETWEEN 0 AND 1e15"
    for column in ("requests", "rows", "input_tokens", "output_tokens", "cost_usd", "charged_usd")
)
_COUNTED = {
    "ledger lines belong to no run": f"ledger WHERE {_NO_RUN}",
    "ledger lines hold impossible sums": f"ledger WHERE {_IMPOSSIBLE_SUM}",
    "records belong to no run": f"answers WHERE {_NO_RUN}",
}


def check(db: Connection) -> None:
    if findings := _find_damage(db):
        raise Damaged("; ".join(findings))


def _find_damage(db: Connection) -> list[str]:
    if findings := db.structural_damage():
        return findings
    # These raise if any JSON in the tables cannot be read.
    read_batches(db)
    runs.list_runs(db, None)
    sums.sum_ledger(db, ["question"], sums.Scope())
    counts = Counter({what: db.value(f"SELECT count(*) FROM {rows}") for what, rows in _COUNTED.items()})
    counts["records hold impossible answers"] = sum(_count_impossible(db))
    return [f"{count:,} {what}" for what, count in counts.items() if count]


def _count_impossible(db: Connection) -> Iterator[int]:
    forms = read_forms(db)
    sizes = {number: 8 * form.width for number, form in forms.items()}
    records = db.stream("SELECT form, numbers FROM answers")
    for batch in batched(records, _BATCH_RECORDS, strict=False):
        whole: defaultdict[int, list[bytes]] = defaultdict(list)
        for number, numbers in batch:
            if isinstance(numbers, bytes) and len(numbers) == sizes.get(number):
                whole[number].append(numbers)
        yield len(batch) - sum(map(len, whole.values()))
        for number, rows in whole.items():
            matrix = np.frombuffer(b"".join(rows), "<f8").reshape(len(rows), -1)
            yield int(_is_impossible(forms[number], matrix).sum())


def _is_impossible(form: Form, matrix: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The store does not know the questions. But an answer is probabilities, after a label's index or a score."""
    if not form.answer_count:
        return np.zeros(len(matrix), bool)
    highest = [MOST_RECORD_USD]
    for field in form.fields:
        highest += [field.width, *[1] * (field.width - 1)]
    is_outside = (matrix < 0) | (matrix > np.array(highest) + 0.01)
    return np.asarray((is_outside & (matrix != REFUSED)).any(axis=1))
