"""A text file as blocks of whole lines."""

import io
from collections.abc import Iterator

import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.tables.files.location import Location

MAX_ROW_CHARS = 32 << 20
BLOCK_CHARS = 1 << 20


class TextFile:
    def __init__(self, place: Location, encoding: str | None) -> None:
        self.place = place
        self.encoding = encoding or "utf-8"
        self.share_read = 1.0
        """How far into the file the latest block ends."""

    def blocks(self, size: int = BLOCK_CHARS, *, whole_lines: bool = True) -> Iterator[str]:
        """About `size` characters at a time, without a BOM. With `whole_lines`, each block ends in a line end."""
        with self.place.system.open_input_file(self.place.path) as raw:
            size_bytes = raw.size()
            stream = pa.input_stream(raw, compression=self.place.compression)
            try:
                with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                    bom = "\ufeff"
                    while block := text.read(size):
                        rest = text.readline(MAX_ROW_CHARS) if whole_lines else ""
                        block, bom = block.removeprefix(bom) + rest, ""
                        if len(rest) == MAX_ROW_CHARS:
                            raise JobError(f"{self.place} has a line of over {MAX_ROW_CHARS:,} characters. Shorten it.")
                        self.share_read = raw.tell() / max(size_bytes, 1) or 1.0
                        yield block if block.endswith(("\n", "\r")) or not whole_lines else block + "\n"
            except UnicodeError as error:
                raise self.wrong_encoding(printable(str(getattr(error, "reason", error)))) from error
            except LookupError as error:
                raise JobError(f"`input.encoding`: {self.encoding!r} is not known. Try utf-16 or cp1252.") from error

    def wrong_encoding(self, reason: str) -> JobError:
        return JobError(
            f"{self.place} is not valid {self.encoding.upper()} text ({reason}). "
            "Set `input.encoding` to the encoding it was saved in, such as utf-16 or cp1252, or save it as UTF-8."
        )

    def error_at(self, offset: int, problem: str, *, whole_lines: bool = True) -> JobError:
        """An error that names the line of a character. Lines are counted only now, to keep reading fast."""
        line = 1
        for block in self.blocks(whole_lines=whole_lines):
            before = block[:offset]
            line += before.count("\n") + before.count("\r") - before.count("\r\n")
            if (offset := offset - len(block)) <= 0:
                break
        return JobError(f"{self.place}, line {line}: {problem}")
