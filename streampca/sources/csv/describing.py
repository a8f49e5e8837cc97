"""Describing a text file from its first lines."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.base import fingerprint
from streampca.sources.csv.cells import column_type
from streampca.sources.csv.dialect import Dialect, settle
from streampca.sources.csv.file import TextFile
from streampca.sources.csv.numbers import Numbers, looks_numeric
from streampca.sources.csv.pieces import MOST_ROW_BYTES, is_seekable, split_lines, utf8_stream

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 50
_USUAL_COMPRESSION = 3


class Described(NamedTuple):
    file: TextFile
    header: pa.Schema  # as the first rows show it
    top: bytes  # all that comes before those


class _Sample(NamedTuple):
    dialect: Dialect
    offset: int  # of the first row
    rows: int
    columns: Sequence[Sequence[str] | None]  # None for one that is known to hold floats


def describe(
    path: Path, given: Csv, markers: frozenset[str], like: Described | None = None
) -> Described:
    """Settling a dialect is slow, so one that another file has is tried first."""
    state = fingerprint(path)
    with utf8_stream(path, given.encoding) as stream:
        head, is_whole = _head(stream, path, _SAMPLE_LINES + (given.skip_rows or 0))
        lines = split_lines(head.removeprefix(codecs.BOM_UTF8))
        if 10 * head.count(0) > len(head):  # UTF-16 without its mark, or no text at all.
            raise UnicodeError
        seekable, size = is_seekable(path, given.encoding), path.stat().st_size
    sample = (like and _alike(head, like)) or _settled(head, lines, given, markers, path)
    dialect, body = sample.dialect, len(head) - sample.offset
    row_bytes = max(body // max(sample.rows, 1), 1)
    estimate = 0 if is_whole else size * (1 if seekable else _USUAL_COMPRESSION) // row_bytes
    # One row at least, if there is any text: a ragged line must be read to be reported.
    rows = max(estimate, sample.rows, int(body > 0))
    splits = seekable and given.split and not dialect.multiline and b"\n" in head
    where = sample.offset, size if splits else None, row_bytes
    header = pa.schema(
        (name, _type(name, cells, given, markers))
        for name, cells in zip(dialect.names, sample.columns, strict=True)
        # Rows may end with delimiters.
        if cells is None or any(cells) or not name.startswith("Unnamed: ")
    )
    file = TextFile(path, rows, state, dialect, given, markers, *where)
    return Described(file, header, head[: sample.offset])


def _settled(
    head: bytes, lines: list[str], given: Csv, markers: frozenset[str], path: Path
) -> _Sample:
    dialect, rows = settle(lines, given, markers, path)
    body = sum(len(line.encode()) for line in lines[dialect.skip :])
    columns = list(zip(*rows, strict=True)) or [()] * len(dialect.names)
    return _Sample(dialect, len(head) - body, len(rows), columns)


def _alike(head: bytes, other: Described) -> _Sample | None:
    """The other file's dialect, if this has its header, and cells that allow no other reading."""
    dialect, start = other.file.dialect, len(other.top)
    is_usual = dialect.delimiter in ",\t|" and dialect.quote == '"' and not dialect.multiline
    has_header = dialect.skip and head.startswith(other.top)
    if not (is_usual and has_header and dialect.numbers == Numbers()) or b"'" in head:
        return None
    from streampca.sources.csv import plain

    floats = {field.name for field in other.header if field.type == pa.float64()}
    if (batch := plain.split(head[start:], dialect, other.file.markers, floats)) is None:
        return None
    columns = [
        None if name in floats else [cell.strip() for cell in column.to_pylist()]
        for name, column in zip(dialect.names, batch.columns, strict=True)
    ]
    if any("," in cell and looks_numeric(cell) for cells in columns for cell in cells or ()):
        return None
    return _Sample(dialect, start, len(batch), columns)


def _type(
    name: str, cells: Sequence[str] | None, given: Csv, markers: frozenset[str]
) -> pa.DataType:
    if cells is None:
        return pa.float64()
    return pa.string() if name in given.text else column_type(name, cells, markers)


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
