"""How results look in a notebook. They come as records or plain values, so nothing here knows the engine."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import msgspec

from pipeline.errors import printable
from pipeline.units import dollars, duration

_ALWAYS_SHOWN = {"rows", "requests", "cost_usd"}
_HEADLINE = ("type", "rows", "accuracy", "accuracy_low", "accuracy_high", "baseline", "micro_f1", "macro_f1")
_LABELS_IN_MATRIX = 20
_ROWS_SHOWN = 100
_REQUEST_CHARS = 4000
_TEXT_CHARS = 500


class Evaluations(dict[str, dict[str, Any]]):
    """Each question's figures. A plain dict, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        parts = [_grid({name: _headline(figures) for name, figures in self.items()}, "question")]
        for name, figures in self.items():
            details = {key: value for key, value in figures.items() if key not in ("labels", "confusion")}
            parts.append(_folded(name, _fields(details) + _confusion(figures)))
        return _block("Evaluation", parts)


def _headline(figures: Mapping[str, Any]) -> dict[str, Any]:
    line = {key: figures[key] for key in _HEADLINE if figures[key] is not None}
    if against := figures["against"]:
        line["moved_rows"] = against["moved_rows"]
        if paired := against["paired"]:
            line |= {key: paired[key] for key in ("other_accuracy", "difference", "p_value")}
    return line


def _confusion(figures: Mapping[str, Any]) -> str:
    labels, matrix = figures["labels"], figures["confusion"]
    if not 0 < len(matrix) <= _LABELS_IN_MATRIX:
        return ""
    rows = {gold: dict(zip(labels, counts, strict=True)) for gold, counts in zip(labels, matrix, strict=True)}
    return _grid(rows, "gold, by answer")


def record_html(record: msgspec.Struct) -> str:
    """A plan or a summary as a table of the fields that have something to say."""
    fields = msgspec.to_builtins(record)
    request = fields.pop("example_request", None)
    parts = [f"<p><b>Warning:</b> {_text(warning)}</p>" for warning in fields.pop("warnings")]
    parts += [_fields({key: value for key, value in fields.items() if value or key in _ALWAYS_SHOWN})]
    if request is not None:
        text = json.dumps(request, indent=2, ensure_ascii=False)
        shown = text if len(text) <= _REQUEST_CHARS else text[:_REQUEST_CHARS] + "\n…"
        parts.append(_folded("The first request", f"<pre>{escape(shown)}</pre>"))
    return _block(type(record).__name__, parts)


def _block(title: str, parts: Iterable[str]) -> str:
    # Without these classes, Jupyter typesets whatever lies between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b>{"".join(parts)}</div>'


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{_text(title)}</summary>{content}</details>"


def _fields(fields: Mapping[str, Any]) -> str:
    """One row a field."""
    return _table([], [(key, [_cell(key, value)]) for key, value in fields.items() if _is_shown(key, value)])


def _grid(records: Mapping[str, Mapping[str, Any]], corner: str = "") -> str:
    """One row a record, and one column a field."""
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(name, [_cell(key, each[key]) if key in each else "" for key in keys]) for name, each in records.items()]
    return _table([corner, *keys], rows)


def _table(header: Sequence[str], rows: Sequence[tuple[str, list[str]]]) -> str:
    """The cells are HTML already; the names are escaped here."""
    head = "<tr>" + "".join(f"<th>{_text(name)}</th>" for name in header) + "</tr>" if header else ""
    body = "".join(
        f"<tr><th>{_text(name)}</th>" + "".join(f'<td style="text-align: left">{cell}</td>' for cell in cells) + "</tr>"
        for name, cells in rows[:_ROWS_SHOWN]
    )
    more = f"and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
    return f"<table>{head}{body}</table>{more}"


def _cell(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return _map_cell(value)
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, dict) for item in value):
            return _grid({str(number): item for number, item in enumerate(value, 1)})
        return "<br>".join(_cell(key, item) for item in value[:_ROWS_SHOWN]) + (" …" if value[_ROWS_SHOWN:] else "")
    return _text(_figure(key, value))


def _map_cell(values: dict[str, Any]) -> str:
    records = list(values.values())
    are_alike = all(isinstance(record, dict) and record.keys() == records[0].keys() for record in records)
    return _grid(values) if records and are_alike else _fields(values)


def _figure(key: str, value: Any) -> str:
    if key.endswith("_usd") and isinstance(value, float | None):
        return "unknown" if value is None else dollars(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return duration(value) if key == "seconds" else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _text(text: object) -> str:
    return escape(printable(str(text), _TEXT_CHARS))


def _is_shown(key: str, value: Any) -> bool:
    return key in _ALWAYS_SHOWN or value not in (None, [], {})
