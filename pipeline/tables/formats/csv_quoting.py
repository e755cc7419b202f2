"""Finds how a file quotes, where its rows could be read in more than one way."""

import re
from dataclasses import replace

from pipeline.job.input import Input
from pipeline.tables.formats.csv_cells import LINE_END, Dialect, Piece, filled, pieces
from pipeline.tables.formats.csv_layout import Layout
from pipeline.tables.formats.text import TextFile


class Quoting:
    """Most files read the same in every dialect. Only one that shows otherwise is read in each, to choose."""

    def __init__(self, file: TextFile, layout: Layout, settings: Input) -> None:
        self._file, self._layout = file, layout
        self.dialect = layout.dialect
        self._may_escape = settings.escape is None and bool(self.dialect.quote)
        is_unset = settings.quote is None and settings.escape is None
        self._may_be_unquoted = is_unset and self.dialect.delimiter == "\t" and not layout.has_quoted_names
        self._is_settled = not self._may_escape

    def is_in_doubt(self, text: str) -> bool:
        if self._is_settled or self.dialect.quote not in text:
            return False
        if self._may_be_unquoted:
            return True
        return "\\" in text and any(f"\\{escaped}" in text for escaped in (self.dialect.quote, "\\"))

    def settle(self, start: int) -> None:
        """Choose the dialect in which the fewest rows from `start` on are faulty; the standard one in a tie."""
        others = [replace(self.dialect, escape="\\")]
        if self._may_be_unquoted:
            others.append(replace(self.dialect, quote=""))
        fewest = self._faults(self.dialect, start, None)
        for dialect in others:
            if fewest and (faults := self._faults(dialect, start, fewest)) < fewest:
                self.dialect, fewest = dialect, faults
        self._is_settled = True

    @property
    def barred_in_quotes(self) -> str:
        """Rows whose quoted cells have these characters need a closer look."""
        return r"\r\n" if self._may_be_unquoted else ""

    def swallows_rows(self, piece: Piece) -> bool:
        """Whether a quoted cell spans lines that are each a whole row of a TSV file that never quotes."""
        if not self._may_be_unquoted or not self.dialect.quote:
            return False
        lines = [line for line in LINE_END.split(piece.text) if line.strip()]
        return len(lines) > 1 and all(line.count("\t") + 1 == self._layout.width for line in lines)

    def _faults(self, dialect: Dialect, start: int, enough: int | None) -> int:
        delimiter = re.escape(dialect.delimiter)
        plain = rf"[^{delimiter}\r\n{re.escape(dialect.quote)}]*+"
        cell = f"(?:{dialect.quoted(without=self.barred_in_quotes)}|{plain})"
        regular = re.compile(rf"(?>{cell}(?:{delimiter}{cell}){{{self._layout.width - 1}}}(?:\r\n?|\n)){{1,256}}")
        faults = 0
        for piece in pieces(self._file, start, dialect, regular):
            if piece.bad_quote or (piece.cells and self._is_faulty(piece, piece.cells, dialect)):
                faults += 1 + len(LINE_END.findall(piece.text.rstrip("\r\n")))
                if enough is not None and faults >= enough:
                    break
        return faults

    def _is_faulty(self, piece: Piece, cells: list[str], dialect: Dialect) -> bool:
        if not filled(cells):
            return False
        if not filled(cells) <= len(self._layout.names) <= len(cells) or self.swallows_rows(piece):
            return True
        # A program that quotes does so for every cell that holds a quote.
        return bool(dialect.quote) and any(dialect.quote in cell and dialect.unquoted(cell) is None for cell in cells)
