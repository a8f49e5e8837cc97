"""A text file as UTF-8 bytes, in pieces that each end with a whole row."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streampca.errors import Error, reading
from streampca.sources.csv.dialect import Dialect
from streampca.sources.csv.records import SPACES
from streampca.sources.paths import COMPRESSIONS
from streampca.storage.locations import open_file

Text = bytes | bytearray

MOST_ROW_BYTES = 64 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_DAMAGE = EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException


class CutInsideQuotes(Exception):
    """The bytes ended, or ran past the limit, within a quoted cell."""


def is_seekable(path: Path, encoding: str) -> bool:
    return encoding.startswith("utf-8") and path.suffix.lower() not in COMPRESSIONS


@contextmanager
def utf8_stream(path: Path, encoding: str) -> Iterator[IO[bytes]]:
    """Open a file, decompressing it by its suffix."""
    suffix = path.suffix.lower()
    with reading(path, *_DAMAGE), ExitStack() as stack:
        stream = stack.enter_context(open_file(path))
        if suffix in _CODECS:
            stream = pa.CompressedInputStream(stream, _CODECS[suffix])
        elif suffix == ".xz":
            stream = stack.enter_context(lzma.open(stream))
        elif suffix == ".zip":
            stream = stack.enter_context(_only_member(zipfile.ZipFile(stream), path))
        if not encoding.startswith("utf-8"):
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        try:
            yield stream
        except UnicodeError as error:
            raise Error(
                f"{path} is not {encoding} text. Set input.csv.encoding: Excel saves cp1252, "
                "and its Unicode text is utf-16."
            ) from error


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise Error(f"{path} holds {len(names)} files, not one table. Unpack it, and name those.")
    return archive.open(names[0])


def split_lines(text: Text) -> list[str]:
    """Decode and split at \\n, \\r\\n and \\r alone, as the parser does."""
    return io.StringIO(text.decode(), newline="").readlines()


def pieces(stream: Any, size: int | None, step: int, dialect: Dialect) -> Iterator[Text]:
    """Yield `size` bytes, or all that are left, about `step` at a time."""
    rest = bytearray()
    while True:
        # Each copy of a piece would be made under the GIL.
        text = bytearray(len(rest) + (step if size is None else min(step, size)))
        text[: len(rest)] = rest
        if not (count := stream.readinto(memoryview(text)[len(rest) :])):
            break
        size = None if size is None else size - count
        del text[len(rest) + count :]
        feed = text.rfind(b"\n")
        end = _end_of_rows(text, max(feed, text.rfind(b"\r", max(feed, 0), -1)) + 1, dialect)
        rest = text[end:]
        del text[end:]
        if text:
            yield text
        if len(rest) > MOST_ROW_BYTES:
            raise CutInsideQuotes
    if rest:
        if _end_of_rows(rest, len(rest), dialect) < len(rest):
            raise CutInsideQuotes
        yield rest


def _end_of_rows(text: Text, end: int, dialect: Dialect) -> int:
    """Move `end` back to the start of its row, if it lies within quotes."""
    quote = dialect.quote.encode()
    if not quote or quote not in text:
        return end
    if np.count_nonzero(np.frombuffer(text, np.uint8, end) == ord(quote)) % 2 == 0:
        return end
    # An open cell, or just an inch mark: only a quote at the start of a cell opens one.
    q, before = re.escape(quote), re.escape(dialect.delimiter.encode())
    cells = re.compile(rb"%b(?<![^%b\r\n]%b)(?:[^%b]++|%b%b)*+(%b)?" % (q, before, q, q, q, q, q))
    for cell in reversed(list(cells.finditer(text, 0, end))):
        if cell[1] and cell.end() <= end:
            break
        end = max(text.rfind(b"\n", 0, cell.start()), text.rfind(b"\r", 0, cell.start())) + 1
    return end


def regular(piece: Text, dialect: Dialect) -> Text:
    """Remove the padding that Arrow's parser would take for cells, or for part of one."""
    q, delimiter = re.escape(dialect.quote.encode()), dialect.delimiter.encode()
    has_quotes = bool(q) and dialect.quote.encode() in piece
    quoted = rb"(%b(?:[^%b]++|%b%b)*+%b)" % (q, q, q, q, q)
    if dialect.delimiter == SPACES:
        if not has_quotes:
            return b"\n".join([b" ".join(line.split()) for line in piece.splitlines()])
        # Keep quoted cells; drop blanks at either end of a line; shorten other runs to one.
        padding = rb"(?<!\S)%b|(?<![^\r\n])[ \t]+|[ \t]+(?![^\r\n])|([ \t]+)" % quoted
        return re.sub(padding, lambda found: found[1] or (b" " if found[2] else b""), piece)
    if has_quotes and b" " + dialect.quote.encode() in piece:
        return re.sub(rb"(?<![^%b\r\n]) *%b *" % (re.escape(delimiter), quoted), rb"\1", piece)
    return piece
