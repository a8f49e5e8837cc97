"""Settling how a text table is written, from its first lines.

Where the lines allow two readings that would give different numbers, this raises an error
that names the setting which decides.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.text_numbers import Numbers, looks_numeric, settle_numbers

SPACES = " "  # as a delimiter: any run of blanks
# A comma comes late: in a file that has one of the others, it is usually a decimal mark.
_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SNIFFED_CHARACTERS = 4_096

csv.field_size_limit(2**31 - 1)


class Record(NamedTuple):
    line: int  # where it begins, from 0
    end: int  # the line after it
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    names: tuple[str, ...]
    skip: int  # lines before the first row
    numbers: Numbers
    multiline: bool  # a quoted cell holds a line break


def records(lines: Sequence[str], delimiter: str, quote: str, first: int = 0) -> Iterator[Record]:
    """Split lines into trimmed cells, passing over blank rows."""
    own = lines[first:]
    if delimiter == SPACES:
        own = [line.replace("\t", " ").strip(" \r\n") + "\n" for line in own]
    reader = csv.reader(
        own,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    line = first
    for raw in reader:
        end = first + reader.line_num
        if any(cells := [cell.strip() for cell in raw]):
            yield Record(line, end, cells)
        line = end


def settle(
    lines: Sequence[str], given: Csv, markers: frozenset[str], origin: object
) -> tuple[Dialect, list[list[str]]]:
    """Return the dialect, and the cells of the rows among these lines."""
    first, delimiter = given.skip_rows or 0, given.delimiter
    if first < len(lines) and (hint := _EXCEL_HINT.fullmatch(lines[first])):
        first, delimiter = first + 1, delimiter or hint[1]
    quote = _sniff_quote(lines[first:]) if given.quote is None else given.quote
    delimiter = delimiter or _delimiter(lines, first, quote, given, origin)
    rows = list(records(lines, delimiter, quote, first))
    top = _Top(rows, delimiter, markers, given, origin)
    header, body = top.split()
    names = top.names(header)
    cells = [row.cells for row in body if len(row.cells) == len(names)]
    numbers = settle_numbers(cells, top.numeric, delimiter, given, origin)
    skip = body[0].line if body else len(lines)
    multiline = any(row.end - row.line > 1 for row in body)
    return Dialect(delimiter, quote, names, skip, numbers, multiline), cells


def _sniff_quote(lines: Sequence[str]) -> str:
    sample = "".join(lines[:20])[:_SNIFFED_CHARACTERS]
    if '"' not in sample and sample.count("'") > 3:
        with suppress(csv.Error):
            return csv.Sniffer().sniff(sample, "".join(_DELIMITERS)).quotechar or '"'
    return '"'


def _has_number(row: Record) -> bool:
    return any(map(looks_numeric, row.cells))


def _width(rows: Sequence[Record]) -> tuple[int, int]:
    """The usual number of cells in a row that has numbers, and how many rows have it."""
    widths = Counter(len(row.cells) for row in filter(_has_number, reversed(rows)))
    return widths.most_common(1)[0] if widths else (0, 0)


def _delimiter(lines: Sequence[str], first: int, quote: str, given: Csv, origin: object) -> str:
    """Choose the delimiter that cuts the most lines into equally many cells, with numbers.

    The standard library's sniffer is not asked: it takes decimal commas for delimiters.
    """
    head = lines[: first + 200]
    present = [d for d in _DELIMITERS if d == ";" or any(d in line for line in head[first:])]
    cuts = {d: list(records(head, d, quote, first)) for d in present}
    shapes = {d: _width(rows) for d, rows in cuts.items()}
    enough = max(count for _, count in shapes.values()) / 2
    fitting = [d for d, (width, count) in shapes.items() if width > 1 and count > enough]
    if "," in fitting and SPACES in fitting:
        commas = [
            cell for row in filter(_has_number, cuts[SPACES]) for cell in row.cells if "," in cell
        ]
        if all(map(looks_numeric, commas)):
            return SPACES
    if fitting[:1] == [","] and shapes[";"][0] == 1 and shapes[";"][1] >= shapes[","][1] >= 1:
        # Every line is also one number with a decimal comma.
        if given.decimal == ",":
            return ";"
        title = [row for row in cuts[","] if not _has_number(row)][-1:]
        if title and len(title[0].cells) == 1 and given.decimal is None:
            raise Error(
                f"{origin} may hold one column with decimal commas, or several without a header. "
                'Set input.csv.decimal to "," for the first, or to "." for the second.'
            )
    if fitting:
        return fitting[0]
    if shapes[";"][1]:
        return ";"  # One column.
    return max(present, key=lambda d: d != SPACES and sum(len(row.cells) for row in cuts[d]))


class _Top:
    """Tells titles, the header and the first row apart."""

    def __init__(
        self,
        rows: list[Record],
        delimiter: str,
        markers: frozenset[str],
        given: Csv,
        origin: object,
    ) -> None:
        self._rows, self._delimiter, self._markers = rows, delimiter, markers
        self._given, self._origin = given, origin
        self._width = _width(rows)[0] or max((len(row.cells) for row in rows), default=0)
        regular = [row.cells for row in rows if len(row.cells) == self._width and _has_number(row)]
        columns = enumerate(zip(*regular, strict=True))
        self.numeric = [j for j, cells in columns if is_numeric_column(cells, markers)]

    def split(self) -> tuple[Record | None, list[Record]]:
        rows, given = self._rows, self._given
        if not rows:
            return None, []
        if given.header is not None and given.skip_rows is not None:
            return (rows[0], rows[1:]) if given.header else (None, rows)
        if not self.numeric:
            return (None, rows) if given.header is False else (rows[0], rows[1:])
        start = next((i for i, row in enumerate(rows) if self._is_full(row)), 0)
        while self._width == 1 and start + 1 < len(rows) and self._is_title(rows[start + 1]):
            start += 1  # With one column, a title and a header look alike.
        if (
            start
            and given.header is not False
            and self._is_odd_header(rows[start - 1], rows[start])
        ):
            return rows[start - 1], rows[start:]
        if (
            self._is_header(rows[start], rows[start + 1 :])
            if given.header is None
            else given.header
        ):
            return rows[start], rows[start + 1 :]
        # Without a header, a short or sparse row at the top is still a row.
        while start and not self._is_title(rows[start - 1]):
            start -= 1
        return None, rows[start:]

    def names(self, header: Record | None) -> tuple[str, ...]:
        if header is None:
            return tuple(f"x{j}" for j in range(self._width))
        names = list(header.cells)
        if len(names) > self._width and names[0] == "#":  # As numpy.savetxt writes it.
            del names[0]
        names[0] = names[0].removeprefix("# ")
        if len(names) == self._width - 1:  # R names no row names; others end each row with a comma.
            names.insert(len(names) if self._rows_end_blank else 0, "")
        while len(names) > self._width and not names[-1]:
            names.pop()
        return tuple(name or ("" if j == 0 else f"Unnamed: {j}") for j, name in enumerate(names))

    @property
    def _rows_end_blank(self) -> bool:
        return not any(row.cells[-1] for row in self._rows if len(row.cells) == self._width)

    def _judged(self, row: Record) -> list[str]:
        """A row's cells in the numeric columns, but for the first: it often has no name."""
        return [row.cells[j] for j in self.numeric if j or len(self.numeric) == 1]

    def _is_full(self, row: Record) -> bool:
        if len(row.cells) != self._width or (
            row.cells[0].startswith("#") and self._delimiter == SPACES
        ):
            return False
        cells = self._judged(row)
        return 2 * sum(map(bool, cells)) > len(cells)

    def _is_text(self, cell: str) -> bool:
        return cell not in self._markers and not looks_numeric(cell)

    def _texts(self, row: Record) -> int:
        return sum(self._is_text(row.cells[j]) for j in self.numeric if j < len(row.cells))

    def _is_title(self, row: Record) -> bool:
        numbers = sum(map(looks_numeric, row.cells))
        if len(row.cells) == self._width and not self._texts(row) and numbers:
            return False
        return sum(map(self._is_text, row.cells)) >= max(numbers, 1)

    def _is_odd_header(self, row: Record, below: Record) -> bool:
        """Whether the line above the first row is a header, though it has another width."""
        if self._texts(below) or not self._is_title(row):
            return False
        cells, width = row.cells, self._width
        filled = sum(map(bool, cells))
        if len(cells) == width - 1 == filled and (width > 2 or self._given.header):
            return True
        if (cells[0] == "#" and len(cells) == width + 1) or (filled == width < len(cells)):
            return True
        if filled > 1 and self._delimiter != SPACES and not cells[0].startswith("#"):
            raise Error(
                f"Line {row.line + 1} of {self._origin} has {filled} names, but the rows below "
                f"have {width} cells. Mend it; if it is a title, set input.csv.header=false."
            )
        return False

    def _is_header(self, row: Record, below: list[Record]) -> bool:
        texts = self._texts(row)
        numbers = [row.cells[j] for j in self.numeric if looks_numeric(row.cells[j])]
        if texts > len(numbers):
            return True
        others = ([r.cells[j] for j in self.numeric if j < len(r.cells)] for r in below[:50])
        odd = bool(below) and _reads_as_labels(numbers, [o[-len(numbers) :] for o in others])
        counting = numbers == [str(j) for j in range(len(numbers))]
        if odd and (texts or not row.cells[0] or (counting and len(numbers) > 2)):
            return True
        if odd or texts:
            raise Error(
                f"Line {row.line + 1} of {self._origin} ({', '.join(row.cells[:5])}) may be the "
                "header or the first row. Set input.csv.header to true or false."
            )
        return False


def is_numeric_column(cells: Sequence[str], markers: frozenset[str]) -> bool:
    """At least half are numbers, or all but one word, which is likely to mark a gap.

    The other cells are then errors, not a reason to drop the column.
    """
    present = [cell for cell in cells if cell not in markers]
    words = [cell for cell in present if not looks_numeric(cell)]
    return len(words) < len(present) and (2 * len(words) <= len(present) or len(set(words)) == 1)


def _reads_as_labels(cells: list[str], below: list[list[str]]) -> bool:
    """Years, wavelengths or 0, 1, 2: ordered in a way that none of the rows below is."""

    def steps(row: list[str]) -> list[float]:
        with suppress(ValueError):
            values = [float(cell.replace(",", ".")) for cell in row]
            gaps = [round(b - a, 9) for a, b in pairwise(values)]
            if gaps and (min(gaps) > 0 or max(gaps) < 0):
                return gaps
        return []

    def is_whole(row: list[str]) -> bool:
        return all(map(str.isdigit, row))

    if not (gaps := steps(cells)):
        return False
    even = len(gaps) > 1 and len(set(gaps)) == 1
    return (
        (is_whole(cells) and not any(map(is_whole, below)))
        or (even and not any(len(set(steps(row))) == 1 for row in below))
        or (len(gaps) > 5 and not any(map(steps, below)))
    )
