"""A table as people save it gives the clean table's result, or a message that names the cause."""

import bz2
import gzip
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streampca import Error
from streampca.job.commands import score
from streampca.job.job_file import read_job
from streampca.sources.csv import file as text_file
from streampca.sources.csv.cells import CellParser
from tests import oracle
from tests.support import contents, fitted, read_scores, run, sample

CLEAN = """name,length,mass,count
Ash,1.5,1200.25,3
Elm,-2.25,980.5,14
Fir,0.125,1730.75,7
NA,4.0,2210.0,21
Yew,3.5,45.5,2
"""
NAMES = ["Ash", "Elm", "Fir", "NA", "Yew"]
ROWS = np.array([line.split(",")[1:] for line in CLEAN.splitlines()[1:]], float)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(text, name="in.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": re.sub(r"(?m)^|,", "   ", CLEAN),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "spaces and quotes": re.sub(r"([A-Za-z]+)", r'"\1"', CLEAN).replace(",", " \t"),
    "padded": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "all quoted and padded": re.sub(r"([^,\n]+)", r'"\1"', CLEAN).replace(",", ", "),
    "single quotes": re.sub(r"([A-Za-z]+)", r"'\1'", CLEAN),
    "title": "Trees of 2024; a survey, in short\n\n" + CLEAN,
    "padded title": "Trees,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "comments": "# Trees\n# 5 rows\n# " + CLEAN,
    "excel hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n,\n"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "grouped digits": re.sub(r"(\d)(\d{3}\.\d+)", r'"\1,\2"', CLEAN),
    "european grouped digits": re.sub(r"(\d)(\d{3},)", r"\1.\2", EUROPEAN),
    "digits grouped by spaces": re.sub(r"(\d)(\d{3},)", "\\1\u202f\\2", EUROPEAN),
    "typeset minus, plus and exponent": CLEAN.replace("-", "−").replace("3.5", "+35E-1"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_result(variant):
    summary = run(saved(SAME[variant]), 2, "s.parquet")
    assert (summary["feature_columns"], summary["left_out"]) == (["length", "mass", "count"], [])
    written = read_scores("s.parquet")
    assert list(written["name"]) == NAMES
    assert_allclose(written["scores"], oracle.scored(ROWS, 2)[0], atol=1e-9)


NUMBERS = re.sub(r"(?m)^\w+,", "", BODY)


@pytest.mark.parametrize(
    ("text", "settings", "features"),
    [
        (BODY, {}, ["x1", "x2", "x3"]),
        ("Trees\n" + NUMBERS, {}, ["x0", "x1", "x2"]),
        (NUMBERS.replace(",", ";").replace(".", ","), {}, ["x0", "x1", "x2"]),
        (CLEAN + "Total,7,6167,47\n", {"total_row": True}, ["length", "mass", "count"]),
        (CLEAN.replace("Yew", "Sum"), {"total_row": False}, ["length", "mass", "count"]),
        (
            re.sub(r"(?m)^[A-Z]\w+", "7.0", CLEAN).replace("name", "id"),
            {},
            ["length", "mass", "count"],
        ),
        ("Some trees\n" + NUMBERS.replace(",", " "), {}, ["x0", "x1", "x2"]),
        ("0,1,2\n" + NUMBERS, {}, ["0", "1", "2"]),
        (",2019,2020,2021\n" + BODY, {}, ["2019", "2020", "2021"]),
        ("400,410,420\n" + NUMBERS, {"header": True}, ["400", "410", "420"]),
        ("a b c\n" + BODY.replace(",", " "), {}, ["a", "b", "c"]),
        ("# a b c\n" + NUMBERS.replace(",", " "), {}, ["a", "b", "c"]),
        ("1,2,3\n4,5,6\na,b,c\n" + NUMBERS, {"skip_rows": 2}, ["a", "b", "c"]),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}, ["length", "mass", "count"]),
        (
            CLEAN.replace("ss", "ß").encode("cp1252"),
            {"encoding": "cp1252"},
            ["length", "maß", "count"],
        ),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, ["length", "mass", "count"]),
    ],
)
def test_headers_and_settings(text, settings, features):
    summary = run(saved(text), csv=settings)
    assert summary["feature_columns"] == features
    assert_allclose(summary["component_variances"], oracle.svd(ROWS)[0][:2])


def zipped(content):
    with zipfile.ZipFile("temporary", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", content)
    return Path("temporary").read_bytes()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_whole_and_truncated(suffix, compress):
    content = compress((CLEAN + BODY * 9_999).encode())
    assert_allclose(fitted(saved(content, f"in.csv.{suffix}")).mean_, ROWS.mean(axis=0))
    with pytest.raises(Error, match="truncated or damaged"):
        run(saved(content[:-12], f"in.csv.{suffix}"))


@pytest.mark.parametrize("marker", ["", " ", "NA", "?", "nan", "#N/A", "-200", "broken"])
def test_markers_are_missing_cells(marker):
    text = CLEAN.replace("980.5", marker).replace(",7\n", f",{marker}\n")
    with pytest.raises(Error, match=r"'mass' is missing .* line 3 of"):
        run(saved(text), missing_values=[-200, "broken"])
    pca = fitted("in.csv", missing="drop", missing_values=[-200, "broken"])
    assert_allclose(pca.mean_, ROWS[[0, 3, 4]].mean(axis=0))


def test_a_row_of_markers_is_a_dropped_row_and_a_sparse_first_row_is_a_row():
    summary = run(saved(NUMBERS + "NA,NA,NA\n,,\n"), 2, "s.npy", missing="drop")
    assert (summary["rows"], summary["rows_dropped"], summary["rows_blank"]) == (5, 1, 1)
    assert (
        score(read_job({"input": "in.csv", "model": "model.pca", "output": "s.npy"}))["rows_blank"]
        == 1
    )
    assert run(saved("1.5,,\n" + NUMBERS), missing="mean")["rows"] == 6


def test_one_column_and_booleans():
    assert_allclose(fitted(saved("Heights\nx\n1.5\n2.5\n"), 1).mean_, 2)
    assert_allclose(fitted(saved("x\n1,5\n2,5\n"), 1, csv={"decimal": ","}).mean_, 2)
    assert_allclose(fitted(saved("x,ok\n1.5,TRUE\n2.5,False\n"), 1).mean_, [2, 0.5])


def test_keys_keep_their_spelling():
    run(
        saved("id,store_id,zip,x\n1,007,01234,1.5\n2,8,99999,2.5\n"),
        1,
        "s.parquet",
        csv={"text": "zip"},
    )
    keys = pq.read_table("s.parquet", columns=["id", "store_id", "zip"]).to_pydict()
    assert keys == {"id": [1, 2], "store_id": ["007", "8"], "zip": ["01234", "99999"]}


LONG = CLEAN + BODY * 20_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("980.5", "oops"), "'mass' holds 'oops', which is not a number, in line 3 "),
        (LONG + "\nOak,1,oops,1\n", "'mass' holds 'oops'.* line 100,008 "),
        (LONG + "Oak,1,inf,1\n", "'mass' is infinite.* line 100,007 "),
        (LONG + CLEAN, "'length' holds 'length'.* line 100,007 "),
        (LONG + "Source: a survey\n", "Line 100,007 .* has 1 cells, not 4"),
        (LONG + '"Oak,1,1,1\n', "quote that opens in line 100,007 "),
        (LONG.encode() + "Épi,1,1,1\n".encode("latin-1"), r"input\.csv\.encoding"),
        (CLEAN.replace(",14", ""), "Line 3 .* has 3 cells, not 4"),
        (CLEAN.replace(",14", ",14,5"), "Line 3 .* has 5 cells, not 4"),
        ("1,2\n" + NUMBERS, "Line 1 .* has 2 cells, not 3"),
        (CLEAN.replace("mass", "mass, kg"), "Line 1 .* has 5 names"),
        (re.sub(r"(\d)\n", r"\1%\n", CLEAN), "'count' holds '3%'"),
        (HEADER + "\n,m,kg,n\n" + BODY, "holds 'm'.* line 2 "),
        (EUROPEAN.replace("4,0", "4.0"), "holds '4.0'"),
        ("a;b\n1,234;2,500\n3,100;4,750\n", r"such as .*input\.csv\.decimal"),
        ("x\n1,5\n2,5\n", r"input\.csv\.decimal"),
        ("400,410,420\n" + NUMBERS, r"input\.csv\.header"),
        (CLEAN.encode("utf-16"), r"input\.csv\.encoding"),
        (CLEAN.encode("utf-16-le"), r"input\.csv\.encoding"),
        (CLEAN.replace("count", "mass"), "more than one column called 'mass'"),
        (LONG + "Total,1,2,3\n\n", r"line 100,007, is called 'Total'.*total_row"),
        (re.sub(r",\d\d?\n", ",n.d.\n", CLEAN, count=4), "'count' holds 'n.d.'"),
        ("a,b\n" + NUMBERS, "Line 1 .* has 2 names"),
        (HEADER, "no rows"),
        ("", "no rows"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_what_cannot_be_read_is_named(small_tasks, text, message):
    with pytest.raises(Error, match=message):
        run(saved(text))


def test_a_late_decimal_in_a_column_of_integers_is_kept():
    assert_allclose(
        fitted(saved("a,b\n" + "1,2\n2,1\n" * 50_000 + "1.6,2\n")).mean_[0], 150_001.6 / 100_001
    )


@pytest.mark.parametrize("note", ['"two\nlines, 1, 2"', '5" nail', '"say ""hi"""'])
def test_cutting_a_file_into_tasks_never_cuts_a_row(small_tasks, monkeypatch, note):
    monkeypatch.setattr(text_file, "_PIECE_BYTES", 5_000)
    rows = sample(30_000, 2)
    lines = (
        f"{a!r},{b!r},{note if i > 5_000 and i % 3 == 0 else 'x'}\n"
        for i, (a, b) in enumerate(rows.tolist())
    )
    summary = run(saved("a,b,note\n" + "".join(lines)), 2, "s.zarr")
    assert summary["tasks"] > 3
    assert_allclose(read_scores("s.zarr")["scores"], oracle.scored(rows, 2)[0], atol=1e-9)


def test_a_run_parses_once_and_leaves_no_spool(small_tasks, monkeypatch):
    parsed, usual = [], CellParser.typed
    monkeypatch.setattr(
        CellParser, "typed", lambda s, t, k: parsed.append(len(t)) or usual(s, t, k)
    )
    Path("scratch").mkdir()
    run(saved(LONG), 2, "a/s.parquet", "a/m.pca", compute={"scratch": "scratch"})
    assert sum(parsed) == 100_005
    assert not list(Path("scratch").iterdir())
    run("in.csv", 2, "b/s.parquet", "b/m.pca", compute={"scheduler": "processes", "workers": 2})
    assert contents("a") == contents("b")


def test_files_of_one_table_may_differ_in_dialect_and_order():
    Path("in").mkdir()
    saved(EUROPEAN, "in/1.csv")
    saved(
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()), "in/2.csv"
    )
    saved(HEADER, "in/3.csv")
    saved("Some trees.", "in/README.txt")
    assert_allclose(fitted("in").explained_variance_, oracle.svd(np.r_[ROWS, ROWS])[0][:2])


@pytest.mark.parametrize("name", ["date", "Order Date", "ship_date"])
def test_dates_saved_as_serial_numbers_are_keys(name):
    Path("in.csv").write_text(f"{name},update,b\n45296,1.5,2\n45297,2.5,1\n45308,0.5,7\n")
    summary = run("in.csv", 1)
    assert (summary["keys"], summary["feature_columns"]) == ([name], ["update", "b"])
    assert run("in.csv", 1, columns=[name, "b"])["feature_columns"] == [name, "b"]
