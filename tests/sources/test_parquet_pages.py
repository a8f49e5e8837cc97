"""The direct decoder gives Arrow's numbers, or leaves the file to Arrow."""

import random
import uuid
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streampca import Error
from streampca.core.workspace import Workspace
from streampca.job.job_file import read_job
from streampca.sources import open_source
from streampca.sources.base import Request
from streampca.sources.binary import SLACK
from streampca.sources.parquet import codecs, file, opening
from streampca.sources.parquet import source as parquet
from streampca.sources.paths import find_inputs
from tests.support import run

N = 30_000
RANDOM = np.random.default_rng(0)


def table(n=N):
    noise, gaps = RANDOM.normal(size=n), RANDOM.random(n) < 0.1
    columns = {
        "id": np.arange(n),
        "noise": noise,
        "narrow": pa.array(noise.astype("f4"), mask=gaps),
        "few": noise.round(1),
        "runs": np.arange(n) // 1_000 * 1.5,
        "small": pa.array((9 * noise).astype("i1"), mask=~gaps),
        "large": (2.0**60 * noise).astype("i8"),
        "unsigned": (1_000 * abs(noise)).astype("u2"),
        "a.b": pa.array(noise, mask=np.arange(n) < n // 2),
    }
    made = pa.table(columns)
    return made.cast(made.schema.set(1, made.field(1).with_nullable(False)))


def lists(kind):
    cells = RANDOM.normal(size=N * 7).round(3).astype("f4")
    return pa.table(
        {"id": np.arange(N), "e": pa.FixedSizeListArray.from_arrays(cells, 7).cast(kind)}
    )


def read(rows=10**9, path="in.parquet"):
    """The file's features and ids."""
    source, workspace = open_source(find_inputs([path]), Request(read_job({}))), Workspace()
    blocks = [
        (block.rows.copy(), block.labels["id"].to_numpy())
        for span in source.spans(rows)
        for block in source.read(span, workspace, ["id"])
    ]
    return [np.concatenate(each) for each in zip(*blocks, strict=True)]


def by_arrow():
    ids, *columns = pq.read_table("in.parquet", page_checksum_verification=True).columns
    if columns[1:]:
        return np.column_stack([each.to_numpy().astype(float) for each in columns]), ids
    return np.stack(columns[0].to_numpy()), ids


def arrow(**options):
    return lambda made: pq.write_table(made, "in.parquet", **options)


WRITERS = {
    "default": arrow(),
    "plain": arrow(use_dictionary=False, compression="none"),
    "small pages": arrow(data_page_size=900, write_batch_size=77, dictionary_pagesize_limit=4_000),
    "small groups": arrow(row_group_size=701),
    "version 2": arrow(data_page_version="2.0"),
    "version 2, zstd": arrow(data_page_version="2.0", compression="zstd"),
    "version 1.0": arrow(version="1.0", write_statistics=False),
    "split": arrow(use_dictionary=False, use_byte_stream_split=True, compression="zstd"),
    "checksums": arrow(write_page_checksum=True),
    "polars": lambda made: pl.from_arrow(made).write_parquet("in.parquet"),
    "duckdb": lambda made: duckdb.from_arrow(made).write_parquet("in.parquet"),
}
TABLES = {
    "columns": table(),
    "fixed lists": lists(pa.list_(pa.float32(), 7)),
    "lists": lists(pa.list_(pa.field("element", pa.float64(), nullable=False))),
}


@pytest.fixture(autouse=True)
def _short_bands(monkeypatch):
    monkeypatch.setattr(parquet.ParquetSource, "_batch_rows", 1_100)
    monkeypatch.setattr(parquet.ParquetSource, "_band_rows", 2_500)
    monkeypatch.setattr(parquet, "_PLAIN_LABELS", 3_500)
    monkeypatch.setattr(opening, "_MANY_GROUPS", 0)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", TABLES)
def test_usual_files_are_decoded_directly(monkeypatch, name, writer):
    WRITERS[writer](TABLES[name])
    monkeypatch.setattr(parquet, "to_block", None)
    for rows in (10**9, 5_000):
        for found, expected in zip(read(rows), by_arrow(), strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("writer", ["default", "small groups", "polars"])
def test_usual_objects_are_decoded_directly(monkeypatch, store, bucket, writer):
    WRITERS[writer](TABLES["columns"])
    store.put("in.parquet", url := f"{bucket}/in.parquet")
    monkeypatch.setattr(parquet, "to_block", None)
    monkeypatch.setattr(file, "REQUEST_BYTES", 300_000)
    for found, expected in zip(read(5_000, url), by_arrow(), strict=True):
        assert_array_equal(found, expected)


def test_arrow_takes_over_at_a_null_list_and_for_other_types():
    cells = TABLES["lists"]["e"].to_pylist()
    expected = np.array(cells)
    cells[20_000][3], expected[20_000, 3] = None, np.nan
    arrow(data_page_size=9_000)(pa.table({"id": np.arange(N), "e": cells}))
    assert_array_equal(read(5_000)[0], expected)
    arrow()(pa.table({"id": [0, 1], "a": np.array([1, 2**32 - 1], "u4"), "b": [0.5, 1.0]}))
    assert_array_equal(read()[0], [[1, 0.5], [2**32 - 1, 1]])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("writer", ["default", "plain", "version 2", "split"])
@pytest.mark.parametrize("name", ["columns", "fixed lists"])
def test_a_damaged_file_gives_an_error_or_what_arrow_reads(name, writer):
    # Arrow would cut a damaged narrow integer down to its type.
    made = TABLES[name][:40]
    WRITERS[writer](made.drop_columns(list({"small", "unsigned"} & set(made.column_names))))
    content, draw = Path("in.parquet").read_bytes(), random.Random(0)
    pages = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    for _ in range(150):
        damaged = bytearray(content)
        damaged[draw.randrange(pages)] = draw.choice([0, 1, 0x7F, 0xFF, draw.randrange(256)])
        Path("in.parquet").write_bytes(damaged)
        try:
            found = read()[0]
            expected = by_arrow()[0]
        except (Error, OSError, pa.ArrowException):
            continue
        assert_array_equal(found, expected)


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=90), st.integers(1, 900)), max_size=9))
def test_snappy(pieces):
    text = b"".join(piece * times for piece, times in pieces)
    packed = pa.compress(text, "snappy", asbytes=True)
    data = np.frombuffer(packed + bytes(SLACK), np.uint8).copy()
    out = np.zeros(len(text) + SLACK, np.uint8)
    assert codecs.unsnap(data, 0, len(packed), out, 0, len(text))
    assert out[: len(text)].tobytes() == text
    assert not codecs.unsnap(data, 0, len(packed) - 1, out, 0, len(text)) or not text


@pytest.mark.parametrize("bits", range(1, 32))
def test_packed_numbers_of_any_width(bits):
    numbers = np.random.default_rng(bits).integers(0, 1 << bits, 40)
    spelt = sum(int(each) << bits * i for i, each in enumerate(numbers))
    packed = bytes([5 << 1 | 1]) + spelt.to_bytes(5 * bits, "little")
    data = np.frombuffer(packed + b"\xff" * SLACK, np.uint8).copy()
    for n in (3, 37, 40):
        out = np.full(n + 8, -1, np.int32)
        assert codecs.unpack(data, 0, len(packed), bits, out[:n])
        assert_array_equal(out, [*numbers[:n], *[-1] * 8])
    assert not codecs.unpack(data, 0, len(packed) - 1, bits, out[:40])


def test_a_uuid_key_keeps_its_type():
    ids = pa.array([uuid.UUID(int=n).bytes for n in range(50)], pa.uuid())
    arrow(store_schema=False)(pa.table({"id": ids, "a": np.arange(50.0), "b": np.arange(50.0) % 7}))
    run("in.parquet", 1, "out.parquet", keys=["id"])
    assert pq.read_table("out.parquet")["id"] == pq.read_table("in.parquet")["id"]
