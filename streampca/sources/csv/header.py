"""Telling titles, the header and the first row of a text table apart."""

from contextlib import suppress
from itertools import pairwise

from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.csv.numbers import is_numeric_column, looks_numeric
from streampca.sources.csv.records import SPACES, Record, has_number, usual_width


class Top:
    """The first rows of a file. `numeric` are the columns that hold numbers."""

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
        self._width = usual_width(rows)[0] or max((len(row.cells) for row in rows), default=0)
        regular = [row.cells for row in rows if len(row.cells) == self._width and has_number(row)]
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
        first, below = rows[start], rows[start + 1 :]
        if start and given.header is not False and self._is_odd_header(rows[start - 1], first):
            return rows[start - 1], rows[start:]
        if given.header or (given.header is None and self._is_header(first, below)):
            return first, below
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
        is_comment = row.cells[0] == "#" and self._delimiter == SPACES
        if is_comment or len(row.cells) != self._width:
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
            return self._has_nameless_column or self._refuse_header(row)
        if (cells[0] == "#" and len(cells) == width + 1) or (filled == width < len(cells)):
            return True
        return self._refuse_header(row)

    @property
    def _has_nameless_column(self) -> bool:
        """Whether the rows end with a delimiter, or begin with R's row names."""
        firsts = [row.cells[0] for row in self._rows if len(row.cells) == self._width]
        numbered = all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)
        return self._rows_end_blank or 0 not in self.numeric or numbered

    def _refuse_header(self, row: Record) -> bool:
        """A line of several names is a header gone wrong, unless it can be prose."""
        filled = sum(map(bool, row.cells))
        if filled > 1 and self._delimiter != SPACES and not row.cells[0].startswith("#"):
            raise Error(
                f"Line {row.line + 1} of {self._origin} has {filled} names, but the rows below "
                f"have {self._width} cells. Mend it; for a title, set input.csv.header=false."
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
