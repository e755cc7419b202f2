"""The file formats. To add one, write its reader and writer in a file here and list it in FORMATS."""

from pipeline.errors import JobError, suggest
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Format
from pipeline.tables.formats.csv import CsvReader, CsvWriter, TsvWriter
from pipeline.tables.formats.jsonl import JsonLinesReader, JsonLinesWriter, JsonReader, JsonWriter
from pipeline.tables.formats.parquet import ParquetReader, ParquetWriter
from pipeline.tables.formats.xlsx_reader import WorkbookReader
from pipeline.tables.formats.xlsx_writer import WorkbookWriter

FORMATS = {
    "csv": Format((".csv",), CsvReader, CsvWriter),
    "tsv": Format((".tsv", ".tab"), CsvReader, TsvWriter),
    "jsonl": Format((".jsonl", ".ndjson"), JsonLinesReader, JsonLinesWriter),
    "parquet": Format((".parquet", ".pq"), ParquetReader, ParquetWriter, is_text=False),
    "json": Format((".json",), JsonReader, JsonWriter, must_be_named=True),
    "xlsx": Format((".xlsx",), WorkbookReader, WorkbookWriter, is_text=False, must_be_named=True),
}
ENDINGS = {ending: each for each in FORMATS.values() for ending in each.endings}
_NAMES = {ending: name for name, each in FORMATS.items() for ending in each.endings}


def named_format(name: str) -> Format:
    """The format that `input.format` names."""
    if found := ENDINGS.get(f".{name}"):
        return found
    raise JobError(f"`input.format` cannot be {name!r}. {suggest(name, FORMATS)}")


def input_format_name(place: Location, name: str | None) -> str:
    """The format that `input.format` names, else the one that the file's ending does."""
    if name is not None:
        return _NAMES[named_format(name).endings[0]]
    if not place.ending:  # as Hive names its files
        return "parquet"
    if place.ending in _NAMES:
        return _NAMES[place.ending]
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
