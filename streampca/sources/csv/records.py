"""A sample's lines as rows of cells, by the standard library's reader."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streampca.sources.csv.numbers import looks_numeric

SPACES = " "  # as a delimiter: any run of blanks

# The default of 128 KiB would refuse a cell that holds a document.
csv.field_size_limit(2**31 - 1)


class Record(NamedTuple):
    line: int  # where it begins, from 0
    end: int  # the line after it
    cells: list[str]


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


def has_number(row: Record) -> bool:
    return any(map(looks_numeric, row.cells))


def usual_width(rows: Sequence[Record]) -> tuple[int, int]:
    """The usual number of cells in a row that has numbers, and how many rows have it."""
    widths = Counter(len(row.cells) for row in filter(has_number, reversed(rows)))
    return widths.most_common(1)[0] if widths else (0, 0)
