"""The tables that the surface benchmark runs on: each shape's columns and job keys, in each format."""

from collections.abc import Callable
from dataclasses import dataclass, field

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

from .workload import QUESTIONS, long_message, message

_TEAMS = list(QUESTIONS["team"]["criteria"])
_BATCH_ROWS = 10_000


@dataclass
class Shape:
    sizes: tuple[int, ...]
    text: Callable = message
    job: dict = field(default_factory=dict)
    spare_columns: int = 0
    rows_per_file: int | None = None
    more_columns: dict[str, Callable] = field(default_factory=dict)

    @property
    def is_local(self):
        return "provider" in self.job

    def table(self, numbers):
        texts = list(map(self.text, numbers))
        gold = {"is_urgent": [number % 3 == 0 for number in numbers], "true_team": [_TEAMS[n % 3] for n in numbers]}
        spare = {
            f"c{column}": [number * column if column % 2 else f"value {number % (column + 1)}" for number in numbers]
            for column in range(self.spare_columns)
        }
        more = {name: list(map(cell, numbers)) for name, cell in self.more_columns.items()}
        return pa.table({"id": numbers, "text": texts, **gold, **spare, **more})

    def write(self, folder, rows):
        """Returns the Parquet file, or the folder of them."""
        step = self.rows_per_file or _BATCH_ROWS
        tables = (self.table(range(start, min(start + step, rows))) for start in range(0, rows, step))
        if self.rows_per_file:
            (folder / "rows").mkdir()
            for number, table in enumerate(tables):
                pq.write_table(table, folder / "rows" / f"{number:05d}.parquet")
            return folder / "rows"
        with pq.ParquetWriter(folder / "rows.parquet", self.table([1]).schema) as writer:
            for table in tables:
                writer.write_table(table)
        return folder / "rows.parquet"


def _write_workbook(table, path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(table.column_names)
    for row in table.to_pylist():
        sheet.append(list(row.values()))
    book.save(path)


def _write_delta(table, path):
    """A commit for every thousand rows, so that the log grows with the table."""
    for start in range(0, len(table), 1000):
        write_deltalake(path, table.slice(start, 1000), mode="append")


_WRITERS = {"xlsx": _write_workbook, "delta": _write_delta}


def convert(source, ending):
    """The same rows in another format, written by another program than the one measured."""
    path = source.with_name(f"rows.{ending}")
    if path.exists():
        return path
    if ending in _WRITERS:
        _WRITERS[ending](pq.read_table(source), path)
        return path
    options = {"csv": "FORMAT csv", "tsv": "FORMAT csv, DELIMITER '\t'", "jsonl": "FORMAT json"}[ending.split(".")[0]]
    duckdb.execute(f"COPY (FROM read_parquet($source)) TO '{path}' ({options})", {"source": str(source)})
    return path


def _chinese(number):
    return f"您好，我的订单{number:07d}上个月被重复扣款了两次，至今没有人回复，请问今天能否帮我查一下并尽快退款？"


def _nested(number):
    turns = [{"from": "customer", "said": message(number + turn)} for turn in range(3)]
    return {"customer": {"id": number, "plan": {"name": "team", "seats": number % 50}}, "turns": turns}


def _page(number):
    """More than the local model reads at once."""
    return long_message(number)[:3000]


def _true_topics(number):
    return [_TOPICS[number * step % len(_TOPICS)] for step in (1, 7, 13)[: number % 4]]


_TOPICS = [f"topic_{n}" for n in range(100)]
_TAGS = {"topics": {"type": "tags", "instructions": "Which topics does this raise?", "criteria": _TOPICS}}
_FOLLOW_UPS = {
    "team": QUESTIONS["team"],
    "urgent": QUESTIONS["urgent"] | {"when": {"team": ["billing", "technical"]}},
    "frustration": QUESTIONS["frustration"] | {"when": {"urgent": True, "language": ["en", "de"]}},
}
_FAST_LOCAL = {"name": "local", "model": "xsmall"}
_MORE_QUESTIONS = {f"q{n}": {"type": "boolean", "instructions": f"Is this about topic {n}?"} for n in range(37)}
_MORE_OPTIONS = dict.fromkeys([*_TEAMS, *(f"team_{n}" for n in range(252))])
SHAPES = {
    # Packed, so that a million rows are stored in about a minute.
    "plain": Shape((100, 100_000, 1_000_000), job={"packing": "shared"}),
    "200-columns": Shape((5_000, 50_000), spare_columns=196),
    "20-kB-texts": Shape((1_500, 15_000), long_message),
    "chinese": Shape((5_000, 50_000), _chinese),
    "nested": Shape((4_000, 40_000), _nested),
    "40-questions": Shape((3_000, 30_000), job={"questions": QUESTIONS | _MORE_QUESTIONS}),
    "255-options": Shape(
        (3_000, 30_000), job={"questions": QUESTIONS | {"team": QUESTIONS["team"] | {"criteria": _MORE_OPTIONS}}}
    ),
    "duplicates": Shape((50_000, 500_000), lambda number: message(number // 1000 * 100 + number % 100)),
    "small-files": Shape((2_000, 20_000), rows_per_file=4),
    "local-model": Shape((10, 100), job={"provider": "local"}),
    "with tags": Shape(
        (2_000, 20_000),
        job={"questions": _TAGS, "gold": {"topics": "true_topics"}},
        more_columns={"true_topics": _true_topics},
    ),
    "with follow-ups": Shape(
        (5_000, 50_000),
        job={"questions": _FOLLOW_UPS},
        more_columns={"language": lambda number: ("en", "de", "fr", "en")[number % 4]},
    ),
    "with other tables": Shape((10_000, 100_000)),
    "with PostgreSQL": Shape((10_000, 100_000)),
    "with examples": Shape((50, 500), job={"provider": _FAST_LOCAL, "examples": "rows.parquet"}),
    "with long local texts": Shape(
        (10, 100),
        _page,
        job={"provider": _FAST_LOCAL, "questions": {"urgent": QUESTIONS["urgent"]}, "gold": {}},
    ),
}
