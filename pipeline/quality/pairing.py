"""Reading two tables side by side, with proof that their rows are the same rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import JobError, printable
from pipeline.tables.labels.cells import is_plain, texts


def side_by_side(
    left: Iterable[list[pa.RecordBatch]],
    right: Iterable[pa.RecordBatch],
    *,
    same: Sequence[str],
    trouble: Callable[[str], JobError],
) -> Iterator[list[pa.RecordBatch]]:
    """Each list of equally long batches, with the same rows of `right` added at its end.

    These must agree with the list's first batch in the columns `same`. `trouble` makes the error from its cause.
    """
    lefts, rights, done = (each for each in left if len(each[0])), filter(len, right), 0
    one, other = next(lefts, None), next(rights, None)
    while one is not None and other is not None:
        count = min(len(one[0]), len(other))
        for name in same:
            row = pc.index(pc.equal(texts(one[0][name][:count]), texts(other[name][:count])), False).as_py()
            if row >= 0:
                raise trouble(f"{printable(name)!r} differs in row {done + row + 1:,}")
        yield [rows[:count] for rows in (*one, other)]
        done += count
        one = [rows[count:] for rows in one] if len(one[0]) > count else next(lefts, None)
        other = other[count:] if len(other) > count else next(rights, None)
    if one is not None or other is not None:
        raise trouble(f"only one of them ends after {done:,} rows")


def comparable(names: Iterable[str], *schemas: pa.Schema) -> list[str]:
    """Those columns of all the schemas that every format spells alike or, if there are none, all that they share."""
    shared = [name for name in names if all(name in schema.names for schema in schemas)]
    return [name for name in shared if all(is_plain(schema.field(name).type) for schema in schemas)] or shared
