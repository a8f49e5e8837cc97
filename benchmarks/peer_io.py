"""Reading and writing for the peers, by the fastest ordinary means for each format.

Outputs are encoded as streampca's are, without compression or dictionaries, so that no peer
loses time to a costlier format.
"""

import numpy as np


class Reader:
    """Reads any run of rows: with zarr-python, a memory map, or Polars."""

    def __init__(self, workload, path):
        self.workload, self.path = workload, path
        if workload.suffix == "parquet":
            import polars as pl

            self._frame = pl.scan_parquet(path)
            self.rows = self._frame.select(pl.len()).collect().item()
        else:
            self.array = _open_zarr(path) if workload.kind == "zarr" else np.load(path, "r")
            self.rows = self.array.shape[0]
        self.spans = [
            (low, min(low + workload.block, self.rows))
            for low in range(0, self.rows, workload.block)
        ]

    def read(self, start, stop, with_ids=False):
        """Return the rows, and their ids if the input has any and they are wanted."""
        if self.workload.suffix != "parquet":
            return np.asarray(self.array[start:stop]), None
        frame = self._frame.slice(start, stop - start)
        table = (frame if with_ids else frame.drop("id")).collect()
        ids = table.drop_in_place("id").to_numpy() if with_ids else None
        return (table if self.workload.kind == "table" else table["embedding"]).to_numpy(), ids

    def lazy(self):
        import dask.array as da

        m = self.workload.features
        chunks = tuple(stop - start for start, stop in self.spans), (m,)
        meta = np.empty((0, m), self.workload.dtype)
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
        n, d, dtype = reader.rows, reader.workload.components, reader.workload.dtype
        if self._kind == "zarr":
            import zarr

            group, step = zarr.create_group(path), reader.workload.block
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
        else:
            path.mkdir()

    def write(self, start, ids, scores, q, t2, outlier):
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
            table = pa.table({"id": ids, **named, "q": q, "t2": t2, "outlier": outlier})
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            pq.write_table(table, self._path / f"part-{start:012}.parquet", **plain)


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


def _open_zarr(path):
    import zarr

    return zarr.open_array(path, mode="r")
