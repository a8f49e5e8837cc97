"""The one-sweep reader gives what Arrow's gives, or leaves the piece to it."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca import Error
from streampca.core.batch import BadRow
from streampca.sources.csv import cells, describing, plain, source
from streampca.sources.csv.cells import CellParser, Ragged
from streampca.sources.csv.dialect import Dialect
from streampca.sources.csv.numbers import MARKERS, Numbers
from tests import oracle
from tests.support import fitted, read_scores, run, sample


def dialect(names, delimiter=",", decimal=".", quote='"'):
    return Dialect(delimiter, quote, tuple(names), 0, Numbers(decimal), False)


def numbers(texts):
    batch = plain.split("\n".join(texts).encode(), dialect("x"), MARKERS, "x")
    return None if batch is None else batch["x"].to_numpy()


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:.17g}", "{:.6f}", "{:.3E}", "{:.0f}"])
def test_numbers_are_rounded_as_python_rounds_them(form):
    draw = np.random.default_rng(0)
    decades = draw.uniform(*((-8, 9) if "f" in form else (-220, 220)), 50_000)
    # Whole numbers of 16 to 23 digits are often ties.
    values = (draw.normal(size=50_000) * 10**decades)[(decades < 12) | (decades > 27)]
    texts = [form.format(value) for value in [*values.tolist(), 0.0, -0.0]]
    assert numbers(texts).tobytes() == np.array([float(text) for text in texts]).tobytes()


@pytest.mark.parametrize(
    "text",
    [
        *("9007199254740993", "1e23", "18446744073709551616", "0.1" + "0" * 30 + "1"),
        *("1e400", "1e-320", "1e18446744073709551617", "1e", "-", "e5", "1.2.3", "--1", "1 2"),
    ],
)
def test_ties_extremes_and_misspellings_are_left_to_arrow(text):
    assert numbers(["1", text]) is None


@pytest.mark.parametrize(("delimiter", "decimal", "quote"), [',."', ';,"', "\t.'", (" ", ".", "")])
def test_any_rows_give_arrows_cells(monkeypatch, delimiter, decimal, quote):
    monkeypatch.setattr(cells, "_LARGE_PIECE", 0)
    parser, draw = CellParser(dialect("anxt", delimiter, decimal, quote), MARKERS), random.Random(0)
    kinds = pa.schema({"a": pa.string(), "n": pa.float64(), "x": pa.float64(), "t": pa.string()})
    usual = ["1", f"-2{decimal}50", "3e2", f"{decimal}5", f"7{decimal}"]
    parts = [*usual, *",;.\"'\t\r\n -+e\0é", "", "NA", "nan", "inf", f"{quote}a{delimiter}b{quote}"]

    def cell():
        is_usual = draw.random() < 0.85
        return "".join(
            draw.choices(*((usual,) if is_usual else (parts,)), k=1 + (draw.random() < 0.1))
        )

    def read(piece, numbers):
        try:
            texts, blank = parser.texts(piece, numbers)
            typed = parser.typed(texts, kinds)
        except (Ragged, BadRow) as error:
            return False, type(error)
        values = [str(column.to_numpy(zero_copy_only=False).tolist()) for column in typed.columns]
        return texts["n"].type == pa.float64(), (values, blank)

    swept = 0
    for _ in range(1_500):
        rows = (delimiter.join(cell() for _ in range(4)) for _ in range(2))
        piece = draw.choice(["\n", "\r\n", "\n\n"]).join(rows).encode()
        is_swept, found = read(piece, "nx")
        assert found == read(piece, ())[1], piece
        swept += is_swept
    assert swept > 300


def test_a_large_file_with_keys_and_gaps(monkeypatch):
    rows = sample(9_000, 4)
    lines = [f'"k,{n}",{n},' + ",".join(map(repr, row)) for n, row in enumerate(rows.tolist())]
    lines[5_000] = '"k,5000",5000,NA,,1,2'
    Path("in.csv").write_text("\r\n".join(["name,id,a,b,c,d", *lines, ""]))
    monkeypatch.setattr(pa.csv, "read_csv", None)
    pca = fitted("in.csv", output="out.parquet", missing="drop", keys=["name", "id"])
    assert_allclose(pca.explained_variance_, oracle.svd(np.delete(rows, 5_000, 0))[0][:2], 1e-12)
    assert_array_equal(read_scores("out.parquet")["name"], [f"k,{n}" for n in range(9_000)])


ODD_ROWS = {
    "alike": "7,x,1.5,2",
    "a gap": "7,x,,2",
    "a key in text": "007,x,1.5,2",
    "a late fraction": "7,x,1.5,2.5",
    "thousands": '7,x,"1,234.5",2',
    "thousands among whole numbers": '7,x,1.5,"1,234,567"',
    "two lines": '7,"x\ny",1.5,2',
    "a word": "7,x,one,2",
    "too short": "7,x,1.5",
}


@pytest.mark.parametrize("odd", ODD_ROWS)
def test_a_file_among_many_is_read_as_it_is_among_few(monkeypatch, odd):
    Path("in").mkdir()
    for number, rows in enumerate(np.split(sample(90, 2), 3)):
        lines = [f"{n},k{n},{a:.2f},{9 * b:.0f}" for n, (a, b) in enumerate(rows)]
        lines += [ODD_ROWS[odd]] * (number == 2)
        Path(f"in/{number}.csv").write_text("\n".join(["id,name,a,b", *lines]))

    def outcome():
        try:
            run("in", 1, "out.csv", model=None, missing="mean")
        except Error as error:
            return str(error)
        return Path("out.csv").read_text()

    among_few, settled, settle = outcome(), [], describing.settle
    monkeypatch.setattr(source, "_MANY_FILES", 0)
    monkeypatch.setattr(describing, "settle", lambda *given: settled.append(1) or settle(*given))
    assert outcome() == among_few
    assert len(settled) < 3


@pytest.mark.parametrize("n", [50, 30_000])
def test_a_marker_with_a_decimal_comma_is_missing(n):
    lines = [f"{a:.3f};{b:.3f}".replace(".", ",") for a, b in sample(n, 2)]
    Path("in.csv").write_text("\n".join(["a;b", *lines, "-999,9;1,5", "2,5;-999,90", "-999,91;1"]))
    assert run("in.csv", 1, missing="drop", missing_values=["-999,9"])["rows_dropped"] == 2
