"""Reading two tables side by side, with proof that their rows are the same rows."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import JobError, printable
from pipeline.tables.labels.cells import is_plain, texts


def side_by_side(
    left: Iterable[pa.RecordBatch], right: Iterable[pa.RecordBatch], *, same: Sequence[str], trouble: str
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Batches of equal length that agree in the columns `same`. `trouble` is the error, with {why} for the cause."""
    lefts, rights, done = filter(len, left), filter(len, right), 0
    one, other = next(lefts, None), next(rights, None)
    while one is not None and other is not None:
        count = min(len(one), len(other))
        for name in same:
            row = pc.index(pc.equal(texts(one[name][:count]), texts(other[name][:count])), False).as_py()
            if row >= 0:
                raise JobError(trouble.replace("{why}", f"{printable(name)!r} differs in row {done + row + 1:,}"))
        yield one[:count], other[:count]
        done += count
        one = one[count:] if len(one) > count else next(lefts, None)
        other = other[count:] if len(other) > count else next(rights, None)
    if one is not None or other is not None:
        raise JobError(trouble.replace("{why}", f"only one of them ends after {done:,} rows"))


def comparable(names: Iterable[str], *schemas: pa.Schema) -> list[str]:
    """Those columns of all the schemas that every format spells alike or, if there are none, all that they share."""
    shared = [name for name in names if all(name in schema.names for schema in schemas)]
    return [name for name in shared if all(is_plain(schema.field(name).type) for schema in schemas)] or shared
