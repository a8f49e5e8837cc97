"""From a piece of a text table to typed columns, naming any cell that does not fit."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streampca.core.batch import BadRow
from streampca.sources.columns import is_id
from streampca.sources.csv.dialect import Dialect
from streampca.sources.csv.numbers import BOOLEANS, is_numeric_column
from streampca.sources.csv.pieces import Text, regular

_LARGE_PIECE = 32 << 10  # For less, loading the kernel would take longer than it saves.
_INTEGER = re.compile(r"-?[1-9]\d{0,17}|0")
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|average|mean):?",
    re.IGNORECASE,
)


class Ragged(Exception):
    """A row has too few or too many cells."""


def column_type(name: str, cells: Sequence[str], markers: frozenset[str]) -> pa.DataType:
    """Judge a column by its first cells."""
    present = [cell for cell in cells if cell not in markers]
    if not present:
        return pa.null()
    if 2 * sum(cell.lower() in BOOLEANS for cell in present) > len(present):
        return pa.bool_()
    if all(map(_INTEGER.fullmatch, present)):
        return pa.int64()
    is_code = (is_id(name) or not name) and not any(map(_FRACTION.search, present))
    return pa.float64() if is_numeric_column(cells, markers) and not is_code else pa.string()


@dataclass(frozen=True)
class CellParser:
    dialect: Dialect
    markers: frozenset[str]

    def texts(self, piece: Text, numbers: Collection[str] = ()) -> tuple[pa.RecordBatch, int]:
        """Split a piece into cells. Rows of empty cells are left out, and counted.

        The columns called `numbers` may come as floats already.
        """
        dialect, piece = self.dialect, regular(piece, self.dialect)
        if not piece.isascii():
            piece.decode()  # Raises for text in another encoding.
        if numbers and len(piece) >= _LARGE_PIECE:
            from streampca.sources.csv import plain

            if (batch := plain.split(piece, dialect, self.markers, numbers)) is not None:
                return batch, 0

        def pass_over(row: pa.csv.InvalidRow) -> str:
            return (
                "error" if row.text.strip(f"{dialect.delimiter}{dialect.quote} \t\x1a") else "skip"
            )

        try:
            table = pa.csv.read_csv(
                pa.py_buffer(piece or b"\n"),
                pa.csv.ReadOptions(
                    use_threads=False, block_size=len(piece) + 1, column_names=dialect.names
                ),
                pa.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    newlines_in_values=True,
                    invalid_row_handler=pass_over,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(dialect.names, pa.string())
                ),
            )
        except pa.ArrowInvalid as error:
            raise Ragged from error
        columns = [column.combine_chunks() for column in table.columns]
        texts = _without_blank_rows(pa.record_batch(columns, schema=table.schema))
        return texts, table.num_rows - len(texts)

    def typed(self, texts: pa.RecordBatch, kinds: pa.Schema) -> pa.RecordBatch:
        """Convert the columns that `kinds` names. Booleans and nulls become floats."""
        columns = list(map(self._column, texts.select(kinds.names).columns, kinds))
        return pa.record_batch(columns, names=kinds.names)

    @cached_property
    def _markers(self) -> pa.Array:
        return pa.array(sorted(self.markers), pa.string())

    @cached_property
    def _marked_values(self) -> list[float]:
        """Those of markers such as -999,9, which are numbers only in this table's spelling."""
        values = []
        for marker in (each for each in self.markers if "," in each):
            with suppress(pa.ArrowInvalid):
                values += self.dialect.numbers.parse_plain(pa.array([marker])).to_pylist()
        return values

    def _column(self, cells: pa.Array, field: pa.Field) -> pa.Array:
        if field.type == pa.string():
            return pc.utf8_trim_whitespace(cells)
        if field.type == pa.int64():
            return self._converted(self._integers, cells, field.name, "a whole number")
        values = cells if cells.type == pa.float64() else self._floats(cells, field)
        for value in self._marked_values:
            values = pc.if_else(pc.equal(values, value), None, values)
        return values

    def _floats(self, cells: pa.Array, field: pa.Field) -> pa.Array:
        numbers, booleans = self.dialect.numbers, field.type == pa.bool_()
        with suppress(pa.ArrowInvalid):
            return numbers.parse_plain(cells)
        parse = partial(numbers.parse, markers=self._markers, booleans=booleans)
        return self._converted(parse, cells, field.name, "a number")

    def _integers(self, cells: pa.Array) -> pa.Array:
        if any(map(str.isdecimal, self.markers)) or not pc.all(pc.ascii_is_decimal(cells)).as_py():
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, self._markers), None, cells)
        values = cells.cast(pa.int64())
        if not values.cast(pa.string()).equals(cells):  # 007 is not the key 7.
            raise pa.ArrowInvalid("not written as integers are")
        return values

    @staticmethod
    def _converted(
        parse: Callable[[pa.Array], pa.Array], cells: pa.Array, name: str, wanted: str
    ) -> pa.Array:
        try:
            return parse(cells)
        except pa.ArrowInvalid:
            low, high = 0, len(cells)
        while high - low > 1:  # Arrow names the value, but not its row.
            middle = (low + high) // 2
            try:
                parse(cells[low:middle])
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise BadRow(
            low,
            f"Column {name!r} holds {cells[low].as_py()[:60]!r}, which is not {wanted},",
            "Mend the cell, or say what it means: input.missing_values for a missing cell, "
            "input.csv.text for a column of text, input.csv.decimal or input.csv.thousands.",
        )


def total_label(texts: pa.RecordBatch) -> str | None:
    """The word by which the last row, and no other, calls itself a total."""
    for cells in (column for column in texts.columns if column.type == pa.string()):
        word = cells[-1].as_py()
        if _TOTAL.fullmatch(word.strip()) and cells.index(word).as_py() == len(cells) - 1:
            return str(word.strip())
    return None


def _without_blank_rows(texts: pa.RecordBatch) -> pa.RecordBatch:
    """Spreadsheets save an empty row as nothing but delimiters."""

    def is_blank(cells: pa.Array) -> pa.Array:
        return pc.or_(pc.utf8_is_space(cells), pc.invert(pc.binary_length(cells).cast(pa.bool_())))

    if not is_blank(texts.column(0)).true_count:
        return texts
    return texts.filter(pc.invert(reduce(pc.and_, map(is_blank, texts.columns))))
