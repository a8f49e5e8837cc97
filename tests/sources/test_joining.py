"""Small files are read several at a time, and nothing else shows it."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import Error, GateTripped
from streampca.sources.parquet import opening, small, source
from tests import oracle
from tests.support import columns, fitted, run, sample, write_npy, write_table

ROWS = sample(1_200, 5)
KEYS = {
    "int64": pa.array(np.arange(1_200) - 600 + 2**62 * (np.arange(1_200) % 3 - 1)),
    "uint32": pa.array(np.arange(1_200) + 2**32 - 1_200, pa.uint32()),
    "float32": pa.array(np.arange(1_200, dtype="f4") / 7),
    "date": pa.array(np.arange(-600, 600).astype("M8[D]")),
    "time": pa.array(np.arange(1_200) * 10**15 + 1, pa.timestamp("ns", "Asia/Tokyo")),
    "null": pa.array(np.arange(1_200), mask=np.arange(1_200) == 900),
    "like a null": pa.array(np.full(1_200, np.nan).view(np.int64)),
    "text": pa.array(map(str, range(1_200))),
}


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(source.ParquetSource, "_batch_rows", 500)
    monkeypatch.setattr(opening, "_MANY_GROUPS", 0)
    monkeypatch.setattr(small, "_MOST_STORED", 100)


def write_files(table, name="in/{}.parquet", **options):
    for number, low in enumerate(range(0, len(table), 100)):
        write_table(name.format(number), table[low : low + 100], **options)


@pytest.mark.parametrize("files", [1, 12])
@pytest.mark.parametrize("key", KEYS)
def test_keys_come_out_as_they_went_in(key, files):
    table = pa.table(columns(ROWS, id=KEYS[key]))
    write_files(table) if files > 1 else write_table("in/0.parquet", table, row_group_size=70)
    run("in", 2, "out.parquet", keys=["id"])
    assert pq.read_table("out.parquet")["id"].combine_chunks() == KEYS[key]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "row_group_size": 30},
        {"compression": "zstd", "data_page_version": "2.0"},
        {"write_page_checksum": True},
    ],
    ids=str,
)
def test_together_or_one_by_one_gives_the_same_bits(monkeypatch, options):
    write_files(pa.table(columns(ROWS, id=KEYS["int64"])), "in/day={}/0.parquet", **options)
    with monkeypatch.context() as patch:
        patch.setattr(source, "one_by_one", None)
        together = fitted("in", output="a.parquet")
    monkeypatch.setattr(small, "_MOST_STORED", 0)
    os.remove("model.pca")
    assert fitted("in", output="b.parquet").model_.id == together.model_.id
    assert_allclose(together.explained_variance_, oracle.svd(ROWS)[0][:2], rtol=1e-12)
    assert pq.read_table("a.parquet") == pq.read_table("b.parquet")
    assert_array_equal(pq.read_table("a.parquet")["day"], np.arange(1_200) // 100)


def test_files_may_differ_in_types_order_and_compression():
    table = pa.table(columns(ROWS.astype("f4").astype(float)))
    write_files(table)
    write_table("in/3.parquet", table[300:400].select([4, 3, 2, 1, 0]))
    write_table("in/7.parquet", table[700:800], compression="gzip")
    narrow = pa.schema(dict.fromkeys(table.column_names, pa.float32()))
    write_table("in/11.parquet", table[1_100:].cast(narrow))
    assert_allclose(
        fitted("in").explained_variance_, oracle.svd(ROWS.astype("f4"))[0][:2], rtol=1e-12
    )


@pytest.mark.parametrize("kind", ["parquet", "npy"])
def test_a_bad_row_is_found_in_its_own_file(kind):
    rows = ROWS.copy()
    rows[742, 1] = np.nan
    for number, some in enumerate(np.split(rows, 12)):
        name = f"in/{number}.{kind}"
        write_npy(name, some) if kind == "npy" else write_table(name, columns(some))
    with pytest.raises(Error, match=rf"row 42 \(counting from 0\) of .*/7\.{kind}"):
        run("in")


def test_a_list_of_another_length_is_found_in_its_own_file():
    lists = ROWS.tolist()
    lists[742].pop()
    write_files(pa.table({"e": lists}))
    with pytest.raises(Error, match=r"list of 4 values.* row 42 .*/7\.parquet"):
        run("in")


def test_a_damaged_file_is_named():
    write_files(pa.table(columns(ROWS)), write_page_checksum=True)
    content = bytearray(Path("in/7.parquet").read_bytes())
    content[200] ^= 1
    Path("in/7.parquet").write_bytes(content)
    with pytest.raises(Error, match=r"7\.parquet.*damaged"):
        run("in")


def test_a_file_that_is_rewritten_alike_is_noticed(monkeypatch):
    write_files(table := pa.table(columns(ROWS)))
    read = small.read

    def rewriting(*arguments):
        write_table("in/7.parquet", table[700:800])
        return read(*arguments)

    monkeypatch.setattr(small, "read", rewriting)
    with pytest.raises(Error, match=r"7\.parquet changed during the run"):
        run("in")


def test_each_file_keeps_its_own_gate():
    rows = ROWS.copy()
    rows[700:760, 0] = np.nan
    write_files(pa.table(columns(rows)))
    job = {"input": {"path": "in", "missing": "mean"}, "monitor": {"max_missing_rate": 0.05}}
    with pytest.raises(GateTripped) as tripped:
        streampca.run(job | {"pca": {"n_components": 2}})
    [gate] = tripped.value.summary["gates"]
    assert gate["partition"].endswith("7.parquet")


def test_a_marker_is_compared_in_each_array_s_own_precision():
    rows = ROWS.astype("f4")
    rows[742, 1] = -999.9
    for number, some in enumerate(np.split(rows, 12)):
        write_npy(f"in/{number}.npy", some.astype(float) if number < 7 else some)
    assert run("in", missing="drop", missing_values=[-999.9])["rows_dropped"] == 1


def test_small_objects_give_the_model_of_small_files(monkeypatch, store, bucket):
    write_files(pa.table(columns(ROWS, id=KEYS["text"])))
    store.put("in", f"{bucket}/in", recursive=True)
    monkeypatch.setattr(source, "one_by_one", None)
    run(f"{bucket}/in", 2, "a.parquet", model=None), run("in", 2, "b.parquet", model=None)
    assert pq.read_table("a.parquet").equals(pq.read_table("b.parquet"))
