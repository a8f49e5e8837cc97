"""One text file: cutting it into spans, and splitting their rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import pyarrow as pa

from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.base import Partition, Span
from streampca.sources.csv.cells import CellParser, Ragged, total_label
from streampca.sources.csv.dialect import Dialect
from streampca.sources.csv.pieces import (
    CutInsideQuotes,
    Text,
    pieces,
    split_lines,
    utf8_stream,
)
from streampca.sources.csv.records import Record, records

_PIECE_BYTES = 2 << 20
_TO_THE_END = -1


class Piece(NamedTuple):
    position: int  # in the decoded bytes
    content: Text
    texts: pa.RecordBatch  # its rows' cells
    blank: int  # how many rows of empty cells it had besides


@dataclass(frozen=True)
class TextFile(Partition):
    dialect: Dialect
    given: Csv
    markers: frozenset[str]
    offset: int  # of the first row, in the decoded bytes
    size: int | None  # of the file, if it can be cut into spans
    row_bytes: int

    @property
    def piece_bytes(self) -> int:
        """Wide rows get larger pieces, as each piece costs a call for each column."""
        return min(max(_PIECE_BYTES, 512 * self.row_bytes), 8 * _PIECE_BYTES)

    @property
    def parser(self) -> CellParser:
        return CellParser(self.dialect, self.markers)

    def spans(self, rows: int) -> Iterator[Span]:
        if self.size is None:
            yield Span(self, self.offset, _TO_THE_END, self.rows)
            return
        step = rows * self.row_bytes
        starts = self._row_starts(range(self.offset + step, self.size, step))
        for start, stop in pairwise(sorted({self.offset, *starts, self.size})):
            yield Span(self, start, stop, max((stop - start) // self.row_bytes, 1))

    def pieces(self, span: Span, numbers: Collection[str]) -> Iterator[Piece]:
        """Yield each piece of a span. Only the last may have no rows."""
        last = None
        for piece in self._pieces(span, numbers):
            if last and len(last.texts) and len(piece.texts):
                yield last
            elif last:
                kept = piece if len(piece.texts) else last
                piece = kept._replace(blank=last.blank + piece.blank)
            last = piece
        if last:
            ends_file = len(last.texts) and span.stop in (_TO_THE_END, self.size)
            yield self._without_total(last) if ends_file else last

    def place(self, span: Span, row: int) -> str:
        """Find the line of a span's row, by reading the span again."""
        for piece in self._pieces(span):
            if row < len(piece.texts):
                return f"line {self._line(piece, row):,} of {self.path}"
            row -= len(piece.texts)
        return str(self.path)

    def _pieces(self, span: Span, numbers: Collection[str] = ()) -> Iterator[Piece]:
        position, parser = span.start, self.parser
        with utf8_stream(self.path, self.given.encoding) as stream:
            (stream.read if self.size is None else stream.seek)(position)
            size = None if span.stop == _TO_THE_END else span.stop - span.start
            try:
                for content in pieces(stream, size, self.piece_bytes, self.dialect):
                    yield Piece(position, content, *parser.texts(content, numbers))
                    position += len(content)
            except Ragged as error:
                raise self._ragged(position, content) from error
            except CutInsideQuotes:
                raise Error(
                    f"A quote that opens in line {self._line_at(position):,} of {self.path} is "
                    "not closed. Mend it. If quotes are plain text there, set input.csv.quote "
                    "to ''; if a cell holds many lines, set input.csv.split=false."
                ) from None

    def _without_total(self, last: Piece) -> Piece:
        if self.given.total_row is None and (word := total_label(last.texts)):
            raise Error(
                f"The last row of {self.path}, in line {self._line(last, -1):,}, is called "
                f"{word!r}, so it may sum up the others. Set input.csv.total_row to true to "
                "leave it out, or to false to keep it."
            )
        return last._replace(texts=last.texts[:-1]) if self.given.total_row else last

    def _records(self, content: Text) -> Iterator[Record]:
        return records(split_lines(content), self.dialect.delimiter, self.dialect.quote)

    def _row_starts(self, positions: Sequence[int]) -> Iterator[int]:
        """Find a row's start soon after each position: a line that opens several whole rows.

        Should a quoted cell imitate those, the span before ends within quotes and says so.
        """
        dialect = self.dialect
        with utf8_stream(self.path, self.given.encoding) as stream:
            for position in positions:
                stream.seek(position)
                first, *lines = stream.read(max(32 * self.row_bytes, 4096)).split(b"\n")
                position += len(first) + 1
                texts = [
                    line.decode(errors="replace").replace("\r", " ") + "\n" for line in lines[:-1]
                ]
                for index, text in enumerate(texts):
                    rows = islice(records(texts, dialect.delimiter, dialect.quote, index), 3)
                    closed = not dialect.quote or text.count(dialect.quote) % 2 == 0
                    if closed and [len(row.cells) for row in rows] == [len(dialect.names)] * 3:
                        yield position
                        break
                    position += len(lines[index]) + 1

    def _line(self, piece: Piece, row: int) -> int:
        found = list(self._records(piece.content))
        return self._line_at(piece.position) + found[min(row, len(found) - 1)].line

    def _line_at(self, position: int) -> int:
        """The number, from 1, of the line that begins at a position."""
        feeds = returns = 0
        with utf8_stream(self.path, self.given.encoding) as stream:
            while position and (text := stream.read(min(position, _PIECE_BYTES))):
                position -= len(text)
                feeds, returns = feeds + text.count(b"\n"), returns + text.count(b"\r")
        return 1 + (feeds or returns)

    def _ragged(self, position: int, content: Text) -> Error:
        width = len(self.dialect.names)
        line, _, cells = next(
            (r for r in self._records(content) if len(r.cells) != width), (0, 0, [])
        )
        return Error(
            f"Line {self._line_at(position) + line:,} of {self.path} has {len(cells)} cells, not "
            f"{width}: {self.dialect.delimiter.join(cells)[:60]!r}. Mend or remove it, or check "
            "input.csv.delimiter and input.csv.skip_rows."
        )
