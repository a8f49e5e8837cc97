"""A nightly fit beside a full one, and a fit from PostgreSQL beside the driver's bare fetch."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.trial import resident
from benchmarks.workloads import WORKLOADS

TABLE = WORKLOADS["parquet-table"]


def write_days(folder: Path, days: int):
    """Row groups of 30 MB, one for each day."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for start, block in TABLE.blocks(days * TABLE.block):
        day = folder / f"day={np.datetime64('2025-01-01') + start // TABLE.block}"
        day.mkdir(parents=True)
        pq.write_table(_table(pa, start, block), day / "0.parquet", use_dictionary=False)


def write_table(url: str, gigabytes: float):
    import pyarrow as pa
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for start, block in TABLE.blocks(TABLE.rows(gigabytes)):
            cursor.adbc_ingest("metrics", _table(pa, start, block), "create_append")
        cursor.execute("VACUUM ANALYZE metrics")


def _table(pa, start, block):
    columns = {f"c{j}": column for j, column in enumerate(block.T)}
    return pa.table({"id": np.arange(start, start + len(block)), **columns})


def _fetch(url, query):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return {"rows_read": sum(map(len, cursor.fetch_record_batch()))}


def _measure(warm_up, job):
    import streampca

    for each in (warm_up, job):
        began = time.perf_counter()
        done = _fetch(**each) if "url" in each else streampca.run(each)
    return {"seconds": time.perf_counter() - began, "memory": resident(), "rows": done["rows_read"]}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
