"""What workers, a scheduler and saved progress cost. Each job runs in a process of its own."""

import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.trial import resident, warm
from benchmarks.workloads import remove


def linked(path: Path, folder: Path, times: int) -> Path:
    """A long input that stays in the page cache: one data set under many names."""
    remove(folder), folder.mkdir()
    for number in range(times):
        name = folder / f"{number}{path.suffix}"
        shutil.copytree(path, name, copy_function=os.link) if path.is_dir() else os.link(path, name)
    return folder


def small_blocks(folder: Path, blocks: int, layout: str) -> Path:
    """So many blocks of 100 × 20 cells: as `files`, as Zarr `chunks`, or `joined` in one file."""
    import zarr
    from numcodecs import Zstd

    random, shape = np.random.default_rng(0), (100 * blocks, 20)
    every = enumerate(random.standard_normal((100, 20), np.float32) for _ in range(blocks))
    remove(
        path := folder / {"files": "small", "chunks": "small.zarr", "joined": "small.npy"}[layout]
    )
    if layout == "joined":
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(block.data for _, block in every)
    elif layout == "chunks":
        zarr.create_array(
            path, shape=shape, chunks=(100, 20), dtype="f4", zarr_format=2, compressors=Zstd()
        )
        for number, block in every:
            (path / f"{number}.0").write_bytes(Zstd().encode(block))
    else:
        path.mkdir()
        for number, block in every:
            np.save(path / f"{number}.npy", block)
    return path


@contextmanager
def running(workers: int):
    """Yield the settings for a cluster of single-threaded workers that is already up."""
    from streampca.execution.launching import local_cluster

    with local_cluster(workers) as cluster:
        yield {"scheduler": cluster.scheduler_address}


def _measure(warm_up, job):
    import streampca

    for each in (job | {"input": warm_up}, job):
        remove(Path(job["output"])), os.sync(), warm(Path(each["input"]))
        began = time.perf_counter()
        summary = streampca.run(each)
    seconds = time.perf_counter() - began
    remove(Path(job["output"]))
    return {"seconds": seconds, "memory": resident(), "tasks": summary["tasks"]}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
