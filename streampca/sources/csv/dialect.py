"""Settling how a text table is written, from its first lines.

Where the lines allow two readings that would give different numbers, this raises an error
that names the setting which decides.
"""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from streampca.errors import Error
from streampca.settings import Csv
from streampca.sources.csv.header import Top
from streampca.sources.csv.numbers import Numbers, looks_numeric, settle_numbers
from streampca.sources.csv.records import SPACES, has_number, records, usual_width

# A comma comes late: in a file that has one of the others, it is usually a decimal mark.
_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SNIFFED_CHARACTERS = 4_096


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    names: tuple[str, ...]
    skip: int  # lines before the first row
    numbers: Numbers
    multiline: bool  # a quoted cell holds a line break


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
    top = Top(rows, delimiter, markers, given, origin)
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


def _delimiter(lines: Sequence[str], first: int, quote: str, given: Csv, origin: object) -> str:
    """Choose the delimiter that cuts the most lines into equally many cells, with numbers.

    The standard library's sniffer is not asked: it takes decimal commas for delimiters.
    """
    head = lines[: first + 200]
    present = [d for d in _DELIMITERS if d == ";" or any(d in line for line in head[first:])]
    cuts = {d: list(records(head, d, quote, first)) for d in present}
    shapes = {d: usual_width(rows) for d, rows in cuts.items()}
    enough = max(count for _, count in shapes.values()) / 2
    fitting = [d for d, (width, count) in shapes.items() if width > 1 and count > enough]
    if "," in fitting and SPACES in fitting:
        commas = [
            cell for row in filter(has_number, cuts[SPACES]) for cell in row.cells if "," in cell
        ]
        if all(map(looks_numeric, commas)):
            return SPACES
    if fitting[:1] == [","] and shapes[";"][0] == 1 and shapes[";"][1] >= shapes[","][1] >= 1:
        # Every line is also one number with a decimal comma.
        if given.decimal == ",":
            return ";"
        title = [row for row in cuts[","] if not has_number(row)][-1:]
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
