"""The objects of a JSON Lines file or of a JSON array, a block at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from pipeline.errors import JobError, printable
from pipeline.tables.formats.text import BLOCK_CHARS, MAX_ROW_CHARS, TextFile

MAX_DEPTH = 100
MAX_ROW_VALUES = 1_000_000

type Row = dict[str, Any]

_LINE = re.compile(r"[^\r\n]++")
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+(?:"|\\?\Z)', re.DOTALL)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"\s*+")
_AFTER_ITEM = re.compile(r"\s*+([,\]])")
_LONGEST_TOKEN = len(r"\ud83d\ude42")
_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep. Flatten it."
_ONE_A_LINE = "Write one object on each line, or one array of them in a .json file."
_TOO_MANY_VALUES = f"this row has over {MAX_ROW_VALUES:,} values, which is the limit. Split it."
_decode = msgspec.json.Decoder(Row).decode
_decode_item = json.JSONDecoder().raw_decode


def line_blocks(file: TextFile) -> Iterator[tuple[int, str]]:
    """Each block with its offset."""
    offset = 0
    for block in file.blocks():
        last_line = max(block.rfind("\n", 0, BLOCK_CHARS), block.rfind("\r", 0, BLOCK_CHARS), 0)
        if _has_too_many_values(block[last_line:]):
            raise file.error_at(offset + last_line + 1, _TOO_MANY_VALUES)
        yield offset, block
        offset += len(block)


def _has_too_many_values(text: str) -> bool:
    """Each value costs Python about 100 bytes, however short its JSON."""

    def count(part: str) -> int:
        return part.count(",") + part.count("[") + part.count("{")

    if len(text) <= MAX_ROW_VALUES or count(text) <= MAX_ROW_VALUES:
        return False
    return count(_STRING.sub("", text, count=2 * MAX_ROW_VALUES)) > MAX_ROW_VALUES


def strict_rows(block: str) -> list[Row] | None:
    """None unless every line is an object in standard JSON."""
    try:
        return list(map(_decode, block.removesuffix("\n").split("\n")))
    except msgspec.DecodeError, RecursionError:
        return None


def lenient_rows(file: TextFile, offset: int, block: str) -> list[Row]:
    """Skips blank lines. Python's parser takes what Python writes: NaN, and half of a surrogate pair."""
    rows = []
    for line in _LINE.finditer(block):
        if line[0].isspace():
            continue
        try:
            row = _mended(json.loads(line[0]), line[0])
        except RecursionError:
            raise file.error_at(offset + line.start(), _TOO_DEEP) from None
        except ValueError as error:
            raise file.error_at(offset + line.start(), f"not valid JSON ({_reason(error)}). {_ONE_A_LINE}") from None
        if not isinstance(row, dict):
            raise file.error_at(offset + line.start(), f"not a JSON object. {_ONE_A_LINE}")
        rows.append(row)
    return rows


def _mended(value: Any, text: str) -> Any:
    if "\\ud" in text or "\\uD" in text:
        return json.loads(_HALF_A_CHARACTER.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value


def _reason(error: ValueError) -> str:
    return printable(getattr(error, "msg", str(error)))


def holds_array(file: TextFile) -> bool:
    starts = (block.lstrip() for block in file.blocks(4096, whole_lines=False))
    return next(filter(None, starts), "").startswith("[")


class ArrayItems:
    """One pass over a file that holds an array of objects, on one line or many."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._text, self._offset = file, "", 0
        self._last_mark = ""
        """The bracket or comma before `_text`."""

    def __iter__(self) -> Iterator[list[Row]]:
        for block in chain(self._file.blocks(BLOCK_CHARS // 2, whole_lines=False), [""]):
            self._text += block
            if _has_too_many_values(self._text):
                raise self._error(0, _TOO_MANY_VALUES)
            yield self._whole_items(is_last=not block)
            if len(self._text) > MAX_ROW_CHARS:
                raise self._error(0, f"this item is not valid JSON, or has over {MAX_ROW_CHARS:,} characters.")
        if self._last_mark != "]":
            raise self._error(0, "not valid JSON (the array has no end). Export it again.")

    def _whole_items(self, *, is_last: bool) -> list[Row]:
        text, rows = self._text, []
        at = _skip_space(text, 0)
        while at < len(text):
            if self._last_mark == "]":
                raise self._error(at, "not valid JSON (there is more after the array). Write one array.")
            if (self._last_mark, text[at]) in (("", "["), ("[", "]")):
                self._last_mark, at = text[at], _skip_space(text, at + 1)
                continue
            if text[at] != "{":
                raise self._error(at, "not a JSON object. Write each row as one.")
            try:
                row, end = _decode_item(text, at)
                if not (mark := _AFTER_ITEM.match(text, end)):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, _skip_space(text, end))
                rows.append(_mended(row, text[at:end]))
            except RecursionError:
                raise self._error(at, _TOO_DEEP) from None
            except ValueError as error:
                fault = getattr(error, "pos", at)
                is_cut_off = _reason(error).startswith("Unterminated") or len(text) - fault <= _LONGEST_TOKEN
                if is_cut_off and not is_last:
                    break
                raise self._error(fault, f"not valid JSON ({_reason(error)}). Mend it.") from None
            self._last_mark, at = mark[1], _skip_space(text, mark.end())
        self._text, self._offset = text[at:], self._offset + at
        return rows

    def _error(self, at: int, problem: str) -> JobError:
        return self._file.error_at(self._offset + at, problem, whole_lines=False)


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
