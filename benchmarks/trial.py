"""One timed run in a process of its own, after a warm-up on a tiny input."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.cells import CELLS, DISTANT
from benchmarks.contestants import CONTESTANTS
from benchmarks.workloads import WORKLOADS, remove, truth_path

TINY = 0.002  # gigabytes
EVERY = WORKLOADS | {cell.workload.name: cell.workload for cell in [*CELLS.values(), *DISTANT]}
_LONG_SECONDS = 6  # A peer's longer run is not repeated within one process.


def trial(contestant: str, workload: str, path: Path, repeats=1, **options) -> dict:
    """Return the seconds, the peak memory, and the largest relative error of a kept variance.

    A command is timed from the start of its process, with no warm-up.
    """
    if EVERY[workload].front != "command":
        return in_fresh_process(
            "benchmarks.trial", contestant, workload, str(path), repeats, options
        )
    results = []
    for _ in range(repeats):
        warm(path), remove(_output(EVERY[workload], path))
        began = time.perf_counter()
        result = in_fresh_process("benchmarks.trial", contestant, workload, str(path), 0, options)
        results.append(result | {"seconds": time.perf_counter() - began})
    return min(results, key=lambda result: result["seconds"])


def prepared(workload, folder, gigabytes):
    EVERY[workload].prepare(folder, TINY)
    path = EVERY[workload].prepare(folder, gigabytes)
    os.sync()  # So that writing the input back to disk competes with no contestant.
    return path


def in_fresh_process(module: str, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", module, json.dumps(arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{module} failed on {arguments}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def resident(field: str = "VmHWM") -> int:
    """Peak or current bytes in memory. Unlike ru_maxrss, this peak is not inherited."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _size(path):
    return sum(each.stat().st_size for each in [path, *path.rglob("*")])


def warm(path):
    """Bring an input into the page cache, which may have let it go since the last trial."""
    files = {file.stat().st_ino: file for file in [path, *path.rglob("*")] if file.is_file()}
    for file in files.values():
        with file.open("rb", buffering=0) as content:
            while content.read(1 << 20):
                pass


def _output(workload, path):
    return path.with_name(f"scores.{workload.output_suffix}")


def _measure(contestant, name, path, repeats, options):
    job, workload, path = CONTESTANTS[contestant], EVERY[name], Path(path)
    output, times = _output(workload, path), []
    for each in [workload.prepare(path.parent, TINY), *[path] * repeats] if repeats else [path]:
        if repeats:
            remove(output), remove(output.with_suffix(".pca"))
        if repeats and _size(each) < 8e9:  # The cache cannot hold a larger one.
            warm(each)
        began = time.perf_counter()
        result = job(workload, each, output, **options)
        times.append(time.perf_counter() - began)
        if each == path and times[-1] > _LONG_SECONDS and contestant not in ("streampca", "floor"):
            break
    if repeats:
        remove(output)
    route, error = {}, None
    if isinstance(result, dict):
        route = {"solver": result["solver"], "products": result.get("products", 0)}
        result = result["component_variances"]
    if result is not None:
        error = float(abs(result / np.load(truth_path(path))[: len(result)] - 1).max())
    seconds = min(times[bool(repeats) :])
    return {"seconds": seconds, "memory": resident(), "error": error, "route": route}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
