"""Text tables, plain or compressed: CSV, TSV, and columns divided by spaces."""

import codecs
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from streampca.core.workspace import Workspace
from streampca.errors import Error, writing_scratch
from streampca.settings import Csv
from streampca.sources.agreement import Headers
from streampca.sources.arrays import refuse_settings
from streampca.sources.base import Block, Partition, Request, Source, Span, fingerprint
from streampca.sources.columns import assign_roles
from streampca.sources.hive import hive_table, with_hive
from streampca.sources.paths import Found
from streampca.sources.tables import table_schema, to_block
from streampca.sources.text_cells import CellParser, Ragged, column_type
from streampca.sources.text_dialect import Dialect, records, settle
from streampca.sources.text_numbers import MARKERS
from streampca.sources.text_pieces import (
    MOST_ROW_BYTES,
    CutInsideQuotes,
    is_seekable,
    pieces,
    split_lines,
    utf8_stream,
)
from streampca.storage.stamps import csv_stamp

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 50
_PIECE_BYTES = 2 << 20
_PIECE_COPIES = 16  # as read, joined, cut, split, gathered, converted and stacked
_USUAL_COMPRESSION = 3


@dataclass(frozen=True)
class TextFile(Partition):
    dialect: Dialect
    encoding: str
    offset: int  # of the first row, in the decoded bytes
    size: int | None  # of the file, if it can be cut into spans
    row_bytes: int
    hive: dict[str, pa.Scalar]

    @property
    def piece_bytes(self) -> int:
        """Wide rows get larger pieces, as each piece costs a call for each column."""
        return min(max(_PIECE_BYTES, 512 * self.row_bytes), 8 * _PIECE_BYTES)


@dataclass(frozen=True)
class CsvSource(Source):
    partitions: Sequence[TextFile]
    kinds: pa.Schema  # how to parse each feature and label
    markers: frozenset[str]
    spool: Path | None = None

    counted = False
    slow = True

    @property
    def read_bytes(self) -> int:
        return _PIECE_COPIES * max(
            min(f.piece_bytes, f.rows * f.row_bytes) for f in self.partitions
        )

    def spooling(self, folder: Path) -> Self:
        return replace(self, spool=folder)

    def spans(self, rows: int) -> Iterator[Span]:
        for file in self.partitions:
            if file.size is None:
                yield Span(file, file.offset, -1, file.rows)
                continue
            # Text takes so much longer to read that tasks of half the rows are long enough.
            step = max(rows // 2, 1) * file.row_bytes
            starts = _row_starts(file, range(file.offset + step, file.size, step))
            for start, stop in pairwise(sorted({file.offset, *starts, file.size})):
                yield Span(file, start, stop, max((stop - start) // file.row_bytes, 1))

    def read(self, span: Span, workspace: Workspace, labels: Sequence[str]) -> Iterator[Block]:
        file = span.partition
        assert isinstance(file, TextFile)
        names = self.schema.stored_names(labels)
        for batch in self._spooled(span, self.spool) if self.spool else self._parsed(span, names):
            yield to_block(with_hive(batch, file.hive, names), self.schema, labels, workspace)

    def place(self, span: Span, row: int) -> str:
        file = span.partition
        assert isinstance(file, TextFile)
        for position, piece, texts in self._split(span):
            if row < len(texts):
                found = list(
                    records(split_lines(piece), file.dialect.delimiter, file.dialect.quote)
                )
                line = found[min(row, len(found) - 1)].line
                return f"line {_line_at(file, position) + line:,} of {file.path}"
            row -= len(texts)
        return str(file.path)

    def _parsed(self, span: Span, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        file = span.partition
        assert isinstance(file, TextFile)
        parser = CellParser(file.dialect, self.markers)
        kinds = pa.schema(self.kinds.field(name) for name in names if name in file.dialect.names)
        for _, _, texts in self._split(span):
            yield parser.typed(texts, kinds)

    def _spooled(self, span: Span, folder: Path) -> Iterator[pa.RecordBatch]:
        """Parse on the first pass, keeping the batches; read those on any later one."""
        name = hashlib.sha256(f"{span.partition.path}:{span.start}".encode()).hexdigest()
        if (folder / name).exists():
            with pa.OSFile(str(folder / name)) as kept:
                yield from pa.ipc.open_stream(kept)
            return
        partial, writer = folder / f"{name}.partial", None
        with writing_scratch(str(folder.parent)), pa.OSFile(str(partial), "wb") as kept:
            for batch in self._parsed(span, self.kinds.names):
                writer = writer or pa.ipc.new_stream(kept, batch.schema)
                writer.write_batch(batch)
                yield batch
        if writer:
            partial.rename(folder / name)

    def _split(self, span: Span) -> Iterator[tuple[int, bytes, pa.RecordBatch]]:
        """Yield each piece that has rows: where it begins, its bytes, and its cells."""
        file, position = span.partition, span.start
        assert isinstance(file, TextFile)
        parser = CellParser(file.dialect, self.markers)
        with utf8_stream(file.path, file.encoding) as stream:
            _skip(stream, file, span.start)
            size = None if span.stop < 0 else span.stop - span.start
            try:
                for piece in pieces(stream, size, file.piece_bytes, file.dialect):
                    if (texts := parser.texts(piece)) is not None:
                        yield position, piece, texts
                    position += len(piece)
            except Ragged as error:
                raise _ragged(file, position, piece) from error
            except CutInsideQuotes:
                raise Error(
                    f"A quote that opens in line {_line_at(file, position):,} of {file.path} is "
                    "not closed. Mend it. If quotes are plain text there, set input.csv.quote "
                    "to ''; if a cell holds many lines, set input.csv.split=false."
                ) from None


def open_source(files: Sequence[Found], request: Request) -> CsvSource:
    refuse_settings(request, "tables", "variable")
    given, hive = request.reading.csv, hive_table(files)
    markers = MARKERS.union(request.reading.missing_values)
    headers, partitions = Headers(), []
    for number, found in enumerate(files):
        values = {key: column[number] for key, column in hive.items()}
        file, header = _describe(found.path, given, markers, values)
        headers.add(file.path, header, file.rows)
        partitions.append(file)

    if not any(file.rows for file in partitions):
        raise Error(f"{files[0].path} has no rows. Check input.path and input.csv.skip_rows.")
    table = headers.union({key: column.type for key, column in hive.items()})
    # A column whose first cells are all missing is taken for numbers: if it is not, that shows.
    table = pa.schema((f.name, pa.float64() if f.type == pa.null() else f.type) for f in table)
    roles = assign_roles(table, list(hive), request)
    headers.check([name for name in roles.used if name not in hive])
    # Only a key must stay whole: any other column of integers may hold 1.5 further down.
    kinds = pa.schema(
        (f.name, pa.float64() if f.type == pa.int64() and f.name not in roles.keys else f.type)
        for f in map(table.field, roles.used)
    )
    model_ids = frozenset(filter(None, (csv_stamp(file.path) for file in partitions)))
    schema = replace(table_schema(kinds, roles, lambda name: ()), model_ids=model_ids)
    return CsvSource(schema, partitions, kinds, markers)


def _describe(
    path: Path, given: Csv, markers: frozenset[str], hive: dict[str, pa.Scalar]
) -> tuple[TextFile, pa.Schema]:
    state = fingerprint(path)
    with utf8_stream(path, given.encoding) as stream:
        head, is_whole = _head(stream, path, _SAMPLE_LINES + (given.skip_rows or 0))
        lines = split_lines(head.removeprefix(codecs.BOM_UTF8))
        if any("\0" in line for line in lines[:5]):
            raise UnicodeError
    dialect, rows = settle(lines, given, markers, path)
    body = sum(len(line.encode()) for line in lines[dialect.skip :])
    row_bytes = max(body // max(len(rows), 1), 1)
    seekable, size = is_seekable(path, given.encoding), path.stat().st_size
    estimate = max(size * (1 if seekable else _USUAL_COMPRESSION) // row_bytes, len(rows))
    splits = seekable and given.split and not dialect.multiline and b"\n" in head
    # One row at least, if there is any text: a ragged line must be read to be reported.
    n_rows = max(len(rows), int(body > 0)) if is_whole else estimate
    offset, cut_size = len(head) - body, size if splits else None
    file = TextFile(path, n_rows, state, dialect, given.encoding, offset, cut_size, row_bytes, hive)
    columns = list(zip(*rows, strict=True)) or [()] * len(dialect.names)
    fields = [
        (name, pa.string() if name in given.text else column_type(name, cells, markers))
        for name, cells in zip(dialect.names, columns, strict=True)
        if any(cells) or not name.startswith("Unnamed: ")  # Rows that end with a delimiter.
    ]
    return file, pa.schema(fields)


def _head(stream: IO[bytes], path: Path, lines: int) -> tuple[bytes, bool]:
    """Read some whole lines, and say whether they are the whole file."""
    head = b""
    while len(head) < _SAMPLE_BYTES or max(head.count(b"\n"), head.count(b"\r")) < lines:
        if not (more := stream.read(max(_SAMPLE_BYTES, len(head)))):
            return head, True
        head += more
        if len(head) >= MOST_ROW_BYTES:
            break
    end = max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1
    if not end:
        raise Error(f"{path} has no line break in its first 64 MiB. Check that it is a table.")
    return head[:end], False


def _skip(stream: IO[bytes], file: TextFile, size: int) -> None:
    if file.size is None:
        stream.read(size)
    else:
        stream.seek(size)


def _row_starts(file: TextFile, positions: Sequence[int]) -> Iterator[int]:
    """Find a row's start soon after each position: a line that opens several whole rows."""
    dialect = file.dialect
    with utf8_stream(file.path, file.encoding) as stream:
        for position in positions:
            stream.seek(position)
            first, *lines = stream.read(max(32 * file.row_bytes, 4096)).split(b"\n")[:-1] or [b""]
            position += len(first) + 1
            for index, line in enumerate(lines[:-3]):
                texts = [each.decode(errors="replace") + "\n" for each in lines[index : index + 4]]
                widths = [
                    len(row.cells) for row in records(texts, dialect.delimiter, dialect.quote)
                ]
                if (
                    widths == [len(dialect.names)] * 4
                    and line.count(dialect.quote.encode() or b"\0") % 2 == 0
                ):
                    yield position
                    break
                position += len(line) + 1


def _line_at(file: TextFile, position: int) -> int:
    """The number, from 1, of the line that begins at a position."""
    breaks = {b"\n": 0, b"\r": 0}
    with utf8_stream(file.path, file.encoding) as stream:
        while position and (text := stream.read(min(position, _PIECE_BYTES))):
            position -= len(text)
            breaks = {ending: count + text.count(ending) for ending, count in breaks.items()}
    return 1 + (breaks[b"\n"] or breaks[b"\r"])


def _ragged(file: TextFile, position: int, piece: bytes) -> Error:
    dialect, width = file.dialect, len(file.dialect.names)
    rows = records(split_lines(piece), dialect.delimiter, dialect.quote)
    line, _, cells = next((row for row in rows if len(row.cells) != width), (0, 0, []))
    return Error(
        f"Line {_line_at(file, position) + line:,} of {file.path} has {len(cells)} cells, not "
        f"{width}: {dialect.delimiter.join(cells)[:60]!r}. Mend or remove it, or check "
        "input.csv.delimiter and input.csv.skip_rows."
    )
