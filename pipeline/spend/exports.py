"""Costs as a table in a file."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import JobError
from pipeline.spend.statement import Statement
from pipeline.tables.files.location import location_of
from pipeline.tables.files.saving import save
from pipeline.tables.formats import ENDINGS, FORMATS


def write_costs(statement: Statement, by: Sequence[str], output: str) -> str:
    """The ending of `output` picks the format. Returns where the file is."""
    place = location_of(output)
    if (found := ENDINGS.get(place.ending)) is None:
        raise JobError(f"--output: the ending of {place} names no format. End it in .csv, .parquet or .html.")
    table, stream = statement.table(by), pa.BufferOutputStream()
    if found in (FORMATS["csv"], FORMATS["tsv"]):
        table = pa.table(list(map(_without_formulas, table.columns)), schema=table.schema)
    writer = found.writer(stream, table.schema)
    for batch in table.to_batches():
        writer.write(batch)
    writer.close()
    return save(stream.getvalue().to_pybytes(), place)


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spreadsheets run a cell that starts like a formula, even in quotes, but not after an apostrophe."""
    return pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1") if column.type == pa.string() else column
