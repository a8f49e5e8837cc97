"""Reading and writing for the peers, by the fastest ordinary means for each format.

Outputs are encoded as streampca's are, without compression or dictionaries, so that no peer
loses time to a costlier format.
"""

from contextlib import nullcontext
from pathlib import Path

import numpy as np


class Reader:
    """Reads any run of rows: with zarr-python, a memory map, or Polars."""

    def __init__(self, workload, path):
        self.workload, self.path, self._files = workload, path, None
        if workload.is_table:
            import polars as pl

            self._frame = _table(workload, path)
            self.rows = self._frame.select(pl.len()).collect().item()
            if workload.files and isinstance(path, Path):
                self._files = sorted(path.iterdir())
        else:
            self.array = _open_zarr(path) if workload.kind == "zarr" else np.load(path, "r")
            self.rows = self.array.shape[0]
        step = workload.step
        self.spans = [(low, min(low + step, self.rows)) for low in range(0, self.rows, step)]

    def read(self, start, stop, with_ids=False):
        """Return the rows, and their ids if the input has any and they are wanted."""
        workload = self.workload
        if not workload.is_table:
            return np.asarray(self.array[start:stop], workload.float_dtype), None
        import polars as pl

        frame = self._frame.slice(start, stop - start)
        if self._files:  # A slice would read the footers of all the files before it.
            frame = pl.scan_parquet(
                self._files[start // workload.block : -(-stop // workload.block)]
            )
        table = frame.drop("weight", *["id"] * (not with_ids), strict=False).collect()
        ids = table.drop_in_place("id").to_numpy() if with_ids else None
        rows = (table["embedding"] if workload.kind == "embeddings" else table).to_numpy()
        return rows.astype(workload.float_dtype, copy=False), ids

    def weights(self, start, stop):
        return (
            self._frame.slice(start, stop - start).select("weight").collect()["weight"].to_numpy()
        )

    def lazy(self):
        import dask.array as da

        m = self.workload.features
        chunks = tuple(stop - start for start, stop in self.spans), (m,)
        meta = np.empty((0, m), self.workload.float_dtype)
        # A given name keeps Dask from hashing the reader, and with it a mapped file.
        name = f"rows-{self.path.name}"
        graph = {(name, i, 0): (self._rows, *span) for i, span in enumerate(self.spans)}
        return da.Array(graph, name, chunks, meta=meta)

    def _rows(self, start, stop):
        return self.read(start, stop)[0]


class Writer:
    """Takes blocks of results from any thread, in any order."""

    def __init__(self, reader, path):
        self._kind, self._path = reader.workload.output_suffix, path
        n, d, dtype = reader.rows, reader.workload.components, reader.workload.float_dtype
        if self._kind == "zarr":
            import zarr

            group, step = zarr.create_group(path), reader.workload.step
            shapes = {
                "scores": ((d,), dtype),
                "q": ((), dtype),
                "t2": ((), dtype),
                "outlier": ((), bool),
            }
            self._arrays = [
                group.create_array(
                    name,
                    shape=(n, *shape),
                    chunks=(step, *shape),
                    dtype=kind,
                    compressors=None,
                    config={"write_empty_chunks": True},  # Spares a scan of each chunk.
                )
                for name, (shape, kind) in shapes.items()
            ]
        elif self._kind == "npy":
            self._offset = np.lib.format.open_memmap(path, "w+", dtype, (n, d)).offset
        elif "://" not in str(path):
            path.mkdir()

    def write(self, start, ids, scores, q, t2, outlier, **causes):
        if self._kind == "zarr":
            for array, values in zip(self._arrays, (scores, q, t2, outlier), strict=True):
                array[start : start + len(values)] = values
        elif self._kind == "npy":
            with self._path.open("r+b") as file:
                file.seek(self._offset + start * scores[0].nbytes)
                file.write(np.ascontiguousarray(scores).data)
        else:
            import pyarrow as pa
            import pyarrow.parquet as pq

            named = {f"pc{k + 1}": column for k, column in enumerate(np.asfortranarray(scores).T)}
            table = pa.table({"id": ids, **named, "q": q, "t2": t2, "outlier": outlier, **causes})
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            with (
                (self._path / f"part-{start:012}.parquet").open("wb")
                if "://" in str(self._path)
                else nullcontext(self._path / f"part-{start:012}.parquet") as place
            ):
                pq.write_table(table, place, **plain)


def open_archive(path, block):
    """The files are known to agree, so xarray is told not to compare them."""
    import xarray as xr

    if path.suffix == ".zarr":
        return xr.open_zarr(path, consolidated=False, chunks={"time": 10 * block}).sst
    trusting = {
        "data_vars": "minimal",
        "coords": "minimal",
        "compat": "override",
        "join": "override",
    }
    archive = xr.open_mfdataset(
        sorted(path.iterdir()), combine="nested", concat_dim="time", **trusting
    )
    return archive.sst.chunk(time=10 * block)


def _table(workload, path):
    """A lazy Polars table. What cannot be read in slices is loaded."""
    import polars as pl

    if workload.kind == "csv":
        return pl.read_csv(path).lazy()
    if workload.kind == "duckdb":
        import duckdb

        with duckdb.connect(path, read_only=True) as database:
            return database.table("metrics").pl().lazy()
    if "://" in str(path):
        objects = path.fs.cat(path.fs.find(path.path))
        return pl.concat([pl.read_parquet(objects[key]) for key in sorted(objects)]).lazy()
    return pl.scan_parquet(path)


def _open_zarr(path):
    import zarr

    return zarr.open_array(path, mode="r")
