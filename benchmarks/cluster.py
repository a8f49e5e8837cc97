"""What workers, a scheduler and saved progress cost. Each job runs in a process of its own."""

import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.tables import header, row
from benchmarks.trial import in_fresh_process, prepared, resident, warm
from benchmarks.workloads import WORKLOADS, remove


@dataclass(frozen=True)
class Timer:
    folder: Path
    repeats: int

    def workers(self, one, two):
        header(
            "input",
            "1 thread",
            "2 threads",
            "1 worker",
            "2 workers",
            "2 workers over 1",
            "over 2 threads",
        )
        for name, times in product(("zarr-hundreds", "npy"), (1, 10)):
            computes = [{"workers": 1}, {"workers": 2}, one, two]
            found = [t["seconds"] for t in self._best(name, self._repeated(name, times), computes)]
            ratios = f"{found[2] / found[3]:.2f}×", f"{found[3] / found[1] - 1:+.0%}"
            row(f"{name}, {times} GB", *(f"{each:.2f} s" for each in found), *ratios)

    def saving(self):
        """Runs vary by more than saving costs, so its own time is measured too."""
        header("input", "not saved", "saved", "the saving thread's time")
        name, every = "zarr-hundreds", [{"checkpoint_seconds": None}, {}]
        plain, saved = self._best(name, self._repeated(name, 16), every)
        spent = f"{saved['saving']:.2f} s ({saved['saving'] / saved['seconds']:.1%})"
        row(f"{name}, 16 GB", f"{plain['seconds']:.1f} s", f"{saved['seconds']:.1f} s", spent)

    def blocks(self, two, count):
        header(f"{count:,} blocks", "threads", "2 workers")
        for layout in ("joined", "chunks", "files"):
            path = small_blocks(self.folder, count, layout)
            found = replace(self, repeats=1)._best("npy", path, [{}, two])
            figures = ((t["seconds"], 1e3 * t["seconds"] / count, t["memory"] / 1e9) for t in found)
            row(layout, *("{:.1f} s, {:.2f} ms each, {:.2f} GB".format(*own) for own in figures))
            remove(path)
        print(f"\nThe schedulers' process peaked at {resident() / 1e9:.2f} GB.")

    def _best(self, name, path, computes):
        own, folder = WORKLOADS[name], self.folder
        job = {"input": str(path), "pca": {"n_components": own.components}}
        job |= {
            "model": str(folder / "scores.pca"),
            "output": f"{folder}/scores.{own.output_suffix}",
        }
        timed = partial(in_fresh_process, "benchmarks.cluster", str(prepared(name, folder, 0.1)))
        rounds = [[timed(job | {"compute": c}) for c in computes] for _ in range(self.repeats)]
        return [min(own, key=lambda t: t["seconds"]) for own in zip(*rounds, strict=True)]

    def _repeated(self, name, times):
        return linked(prepared(name, self.folder, 1), self.folder / "linked", times)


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
    from streampca.execution.journal import Journal

    saving = []

    def counted(work):
        def timed(*arguments):
            began = time.perf_counter()
            work(*arguments)
            saving.append(time.perf_counter() - began)

        return timed

    Journal._save = counted(Journal._save)
    for each in (job | {"input": warm_up}, job):
        remove(Path(job["output"])), os.sync(), warm(Path(each["input"]))
        began = time.perf_counter()
        streampca.run(each)
    seconds = time.perf_counter() - began
    remove(Path(job["output"]))
    return {"seconds": seconds, "memory": resident(), "saving": sum(saving)}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
