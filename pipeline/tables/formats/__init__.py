"""The file formats. To add one, write its reader and writer in a file here and list it in FORMATS."""

from pipeline.errors import JobError, suggest
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Format
from pipeline.tables.formats.csv import CsvReader, CsvWriter, TsvWriter
from pipeline.tables.formats.jsonl import JsonLinesReader, JsonLinesWriter
from pipeline.tables.formats.parquet import ParquetReader, ParquetWriter

FORMATS = {
    "csv": Format((".csv",), CsvReader, CsvWriter),
    "tsv": Format((".tsv", ".tab"), CsvReader, TsvWriter),
    "jsonl": Format((".jsonl", ".ndjson"), JsonLinesReader, JsonLinesWriter),
    "parquet": Format((".parquet", ".pq"), ParquetReader, ParquetWriter, is_text=False),
}
ENDINGS = {ending: each for each in FORMATS.values() for ending in each.endings}


def input_format(place: Location, name: str | None) -> Format:
    """The format that `input.format` names, else the one that the file's ending does."""
    if found := ENDINGS.get(place.ending) if name is None else FORMATS.get(name) or ENDINGS.get(f".{name}"):
        return found
    if name is not None:
        raise JobError(f"`input.format` cannot be {name!r}. {suggest(name, FORMATS)}")
    raise JobError(
        f"The ending of {place} names no format that can be read. "
        f"Save it as one of {', '.join(FORMATS)}, or set `input.format` if it is one already."
    )


def output_format(place: Location) -> Format:
    found = ENDINGS.get(place.ending)
    if found is None or (place.compression and not found.is_text):
        raise JobError(
            f"`output`: the ending of {place} names no format. "
            f"End it in {', '.join(each.endings[0] for each in FORMATS.values())}, or in / for a folder."
        )
    return found
