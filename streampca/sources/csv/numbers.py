"""How a text table spells its numbers, and reading them so."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from streampca.errors import Error
from streampca.settings import Csv

MARKERS = frozenset(
    [
        "",
        "NA",
        "N/A",
        "n/a",
        "na",
        "#N/A",
        "<NA>",
        "NaN",
        "nan",
        "NULL",
        "null",
        "None",
        "\\N",
        "?",
        ".",
    ]
)
BOOLEANS = {"true": "1", "false": "0"}

# Generous on purpose: a column of "12%" or "$5" must raise an error, not pass for text.
_NUMBER = re.compile(
    r"[<>~(]?[+\-−]?[$€£¥]? ?[+\-−]?"
    r"((\d{1,3}([,.'’ \xa0\u202f]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eEdD][+\-−]?\d+)?"
    r"[ \xa0\u202f]?[%$€£¥)\-]?|[+\-]?(?i:inf|infinity)",
    re.ASCII,
)
_BLANK_GROUPING = "'’ \xa0\u202f"


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@dataclass(frozen=True)
class Numbers:
    decimal: str = "."
    thousands: str = ""

    def parse_plain(self, cells: pa.Array) -> pa.Array:
        """Read cells that are nothing but numbers. Raises `ArrowInvalid` for any other."""
        if self.decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                raise pa.ArrowInvalid("a point among decimal commas")
            cells = pc.replace_substring(cells, ",", ".")
        return cells.cast(pa.float64())

    def parse(self, cells: pa.Array, markers: pa.Array, booleans: bool = False) -> pa.Array:
        """Also read padded cells, markers of missing ones, and grouped digits."""
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, markers), None, cells)
        try:
            return self.parse_plain(cells)
        except pa.ArrowInvalid:
            return self.parse_plain(self._tidied(cells, booleans))

    def _tidied(self, cells: pa.Array, booleans: bool) -> pa.Array:
        for word, digit in BOOLEANS.items() if booleans else ():
            cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
        cells = pc.utf8_trim(pc.replace_substring(cells, "−", "-"), '" ')
        cells = pc.replace_substring_regex(cells, r"(\d)[dD]([+-]?\d+)$", r"\1e\2")  # Fortran
        marks = f"[{self.thousands}{_BLANK_GROUPING}]"
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{self.decimal}]\d*)?$"
        ungrouped = pc.replace_substring_regex(cells, marks, "")
        return pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)


def settle_numbers(
    rows: Sequence[Sequence[str]],
    numeric: Sequence[int],
    delimiter: str,
    given: Csv,
    origin: object,
) -> Numbers:
    """Decide the decimal mark by the cells that allow only one: 1,5 does, and 1,500 does not."""
    certain, doubtful, both = Counter[str](), {}, False
    for cell in (row[j] for row in rows for j in numeric):
        marks = [mark for mark in cell if mark in ",."]
        if not marks or not looks_numeric(cell):
            continue
        if len(set(marks)) > 1 or len(marks) > 1:
            both = True
            certain[marks[-1] if len(set(marks)) > 1 else _other(marks[0])] += 1
        elif re.fullmatch(r"[+\-−]?[1-9]\d{0,2}[,.]\d{3}", cell):
            doubtful[marks[0]] = cell
        else:
            certain[marks[0]] += 1

    decimal = given.decimal or (given.thousands in (",", ".") and _other(str(given.thousands)))
    if not decimal and certain:
        decimal = certain.most_common(1)[0][0]
    # Where semicolons divide cells, a point may well divide thousands.
    if not decimal and (
        cell_in_doubt := doubtful.get(",") or (delimiter == ";" and doubtful.get("."))
    ):
        raise Error(
            f"{origin} has numbers such as {cell_in_doubt}, whose mark may be a decimal mark or "
            'divide thousands. Set input.csv.decimal to "," or ".".'
        )
    decimal = decimal or "."
    other = _other(decimal)
    # The other mark divides thousands only if no cell uses it as a decimal mark.
    groups = (both or other in doubtful or bool(given.decimal)) and not certain[other]
    return Numbers(
        decimal, (other if groups else "") if given.thousands is None else given.thousands
    )


def _other(mark: str) -> str:
    return "." if mark == "," else ","


def is_numeric_column(cells: Sequence[str], markers: frozenset[str]) -> bool:
    """At least half are numbers, or all but one word, which is likely to mark a gap.

    The other cells are then errors, not a reason to drop the column.
    """
    present = [cell for cell in cells if cell not in markers]
    words = [cell for cell in present if not looks_numeric(cell)]
    return len(words) < len(present) and (2 * len(words) <= len(present) or len(set(words)) == 1)
