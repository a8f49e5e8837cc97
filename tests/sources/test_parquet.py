import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from streampca import Error
from tests import oracle
from tests.support import columns, fitted, run, sample, write_table

ROWS = sample(60, 3)
VARIANCES = oracle.svd(ROWS)[0][:2]
NUMBERS = np.arange(60)


def test_columns_that_identify_a_row_are_keys():
    keys = {
        "Unnamed: 0": NUMBERS,
        "ID": NUMBERS,
        "User_Id": NUMBERS.astype("u1"),
        "name": pa.array(["=1+1", None] * 30).dictionary_encode(),
        "when": pa.array(NUMBERS, pa.timestamp("ms", "Europe/Oslo")),
        "day": [dt.date(2020, 1, 1)] * 60,
    }
    others = {"tags": [["a"]] * 60, "paid": NUMBERS % 2, "grid_id": NUMBERS / 60}
    summary = run(write_table("in.parquet", columns(ROWS, **keys, **others)), 2, "out.parquet")

    assert summary["keys"] == list(keys)
    assert summary["feature_columns"] == ["paid", "grid_id", "c0", "c1", "c2"]
    assert summary["left_out"] == ["tags"]
    output = pq.read_table("out.parquet")
    assert output.column_names == [*keys, "pc1", "pc2", "q", "t2", "outlier"]
    assert output.select(keys).to_pydict() == pa.table(keys).to_pydict()


@pytest.mark.parametrize("name", [None, "position"])
def test_a_stored_pandas_index_is_a_key(name):
    pd.DataFrame(columns(ROWS), pd.Index(NUMBERS**2 / 2, name=name)).to_parquet("in.parquet")
    summary = run("in.parquet")
    assert summary["keys"] == [name or "__index_level_0__"]
    assert_allclose(summary["component_variances"], VARIANCES)


@pytest.mark.parametrize(
    ("settings", "features", "keys"),
    [
        ({"columns": ["c*"]}, ["c0", "c1", "c2"], ["id"]),
        ({"columns": "*"}, ["label", "a[0]", "c0", "c1", "c2"], ["id"]),
        ({"columns": ["c2", "a[0]", "id"]}, ["c2", "a[0]", "id"], []),
        ({"exclude": ["label", "id", "a*"]}, ["c0", "c1", "c2"], []),
        ({"keys": ["label"], "exclude": "a[0]"}, ["c0", "c1", "c2"], ["label"]),
    ],
)
def test_settings_choose_the_roles(settings, features, keys):
    table = columns(ROWS, id=NUMBERS, label=NUMBERS % 3, **{"a[0]": NUMBERS % 7})
    summary = run(write_table("in.parquet", table), **settings)
    assert (summary["feature_columns"], summary["keys"]) == (features, keys)
    assert {*features, *keys, *summary["left_out"]} == table.keys()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["labl"]}, "input.columns names 'labl'.*Did you mean 'label'"),
        ({"exclude": ["labl"]}, "input.exclude names 'labl'"),
        ({"keys": ["labl"]}, "input.keys names 'labl'"),
        ({"columns": ["label", "c0"]}, "'label' holds string"),
        ({"columns": ["c0", "c1"], "keys": ["c0"]}, "both a feature and a key"),
        ({"variable": "x"}, "input.variable does not apply"),
    ],
)
def test_settings_that_miss_are_errors(settings, message):
    with pytest.raises(Error, match=message):
        run(write_table("in.parquet", columns(ROWS, label=["a"] * 60)), **settings)


def test_a_stray_scalar_beside_an_embedding_asks_for_columns():
    write_table("in.parquet", {"id": NUMBERS, "embedding": list(ROWS), "n_tokens": NUMBERS})
    with pytest.raises(Error, match=r"n_tokens.*input\.columns: \[embedding\]"):
        run("in.parquet")
    assert_allclose(run("in.parquet", columns="embedding")["component_variances"], VARIANCES)
    both = run("in.parquet", columns=["n_tokens", "embedding"])
    assert_allclose(both["component_variances"], oracle.svd(np.c_[NUMBERS, ROWS])[0][:2])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ([1.0, 2.0], "list of 2 values, not 3, in row 41"),
        ([], "list of 0 values, not 3, in row 41"),
        (None, r"'e\[0\]' is missing .* in row 41"),
        ([1.0, None, 2.0], r"'e\[1\]' is missing .* in row 41"),
    ],
)
def test_an_odd_list_is_named(odd, message):
    lists = ROWS.tolist()
    lists[41] = odd
    with pytest.raises(Error, match=message):
        run(write_table("in.parquet", {"e": lists}, row_group_size=20))


def test_hive_keys_are_typed_and_ordered_by_value():
    for part, (day, hour) in enumerate([(9, 2), (9, 11), (10, 2)]):
        folder = f"in/day={day}/hour={hour:02}/site=a%2Fb/on=2020-01-{day:02}"
        write_table(f"{folder}/0.parquet", columns(ROWS[20 * part : 20 * part + 20]))
    for location in ("in", "in/day=*/*", "in/**/*.parquet", ["in/day=9", "in/day=10"]):
        run(location, 2, "out.parquet")
        output = pq.read_table("out.parquet")
        assert output["day"].to_pylist() == [9] * 40 + [10] * 20
        assert [output[key][0].as_py() for key in ("hour", "site", "on")] == [
            "02",
            "a/b",
            dt.date(2020, 1, 9),
        ]
        assert_allclose(output["pc1"], oracle.scored(ROWS, 2)[0][:, 0])


def test_files_may_differ_in_column_order_and_numeric_type():
    whole = np.round(ROWS * 100) + np.repeat([0, 0.1, 2**25 + 1], 20)[:, None]
    write_table("in/0.parquet", columns(whole[:20].astype("f4"), id=NUMBERS[:20].astype("i1")))
    write_table("in/1.parquet", dict(reversed(columns(whole[20:40], id=NUMBERS[20:40]).items())))
    write_table("in/2.parquet", columns(whole[40:].astype("i8"), id=NUMBERS[40:]))
    write_table("in/3.parquet", {"c0": pa.array([], pa.string())})
    assert_allclose(fitted("in", 1, output="out.parquet").mean_, whole.mean(axis=0), rtol=1e-14)
    assert pq.read_table("out.parquet")["id"].to_pylist() == list(NUMBERS)


def test_decimals_booleans_and_halves_are_numbers():
    table = {
        "price": [Decimal(f"{value:.2f}") for value in ROWS[:, 0]],
        "flag": ROWS[:, 1] > 3,
        "half": ROWS[:, 2].astype("f2"),
    }
    expected = np.column_stack([np.asarray(column, float) for column in table.values()])
    assert_allclose(
        fitted(write_table("in.parquet", table)).explained_variance_, oracle.svd(expected)[0][:2]
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (columns(ROWS[:, :2]), r"'c2' is in .*0\.parquet, but not in .*1\.parquet"),
        (columns(ROWS, extra=NUMBERS), r"'extra' is in .*1\.parquet, but not in .*0\.parquet"),
        (columns(ROWS) | {"c1": ["x"] * 60}, r"'c1' holds double in .*, but string in"),
    ],
)
def test_files_that_disagree_are_named(second, message):
    write_table("in/0.parquet", columns(ROWS))
    write_table("in/1.parquet", second)
    with pytest.raises(Error, match=message):
        run("in")


def test_markers_are_passed_over_and_other_files_are_reported():
    write_table("in/0.parquet", columns(ROWS))
    write_table("in/_temporary/0.parquet", columns(ROWS))
    for name in ("_SUCCESS", ".0.parquet.crc", "README.md"):
        Path("in", name).write_text("x")
    for location in ("in", "in/*", "in/**"):
        summary = run(location)
        assert summary["rows"] == 60
        assert summary["warnings"] == ["Skipped files that are not parquet: README.md."]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:99] + b[200:]])
def test_a_damaged_file_is_named(damage):
    write_table("in/0.parquet", columns(ROWS))
    Path("in/1.parquet").write_bytes(damage(Path("in/0.parquet").read_bytes()))
    with pytest.raises(Error, match=r"1\.parquet.*truncated or damaged"):
        run("in")


@pytest.mark.parametrize("checksums", [False, True])
def test_large_lists_are_checked_like_small_ones(checksums):
    rows = sample(8_000, 16)
    options = {"write_page_checksum": checksums, "use_dictionary": False, "compression": "none"}
    lists = rows.tolist()
    lists[7_000], lists[7_001] = None, [None] * 16
    write_table("in.parquet", {"id": range(8_000), "e": lists}, row_group_size=5_000, **options)
    summary = run("in.parquet", 2, "out.parquet", missing="drop")
    expected = oracle.svd(np.delete(rows, [7_000, 7_001], axis=0))[0][:2]
    assert_allclose(summary["component_variances"], expected, rtol=1e-9)
    assert pq.read_table("out.parquet")["id"].to_pylist() == list(range(8_000))

    content = Path("in.parquet").read_bytes()
    cell = content.index(rows[999, 0].tobytes())
    # Only a checksum can show a changed cell; any reader must notice lost bytes.
    damaged = content[:cell] + (bytes(8) if checksums else b"") + content[cell + 8 :]
    Path("in.parquet").write_bytes(damaged)
    with pytest.raises(Error, match="truncated or damaged"):
        run("in.parquet", missing="drop")
