"""One timed run in a process of its own, after a warm-up on a tiny input."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.workloads import WORKLOADS, remove, truth_path

TINY = 0.002  # gigabytes


def trial(contestant: str, workload: str, path: Path, **options) -> dict:
    """Return the seconds, the peak memory, and the largest relative error of a kept variance."""
    return in_fresh_process("benchmarks.trial", contestant, workload, str(path), options)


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


def _warm(path):
    """Bring an input into the page cache, which may have let it go since the last trial."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as content:
            while content.read(1 << 20):
                pass


def _measure(contestant, name, path, options):
    job, workload, path = CONTESTANTS[contestant], WORKLOADS[name], Path(path)
    output = path.with_name(f"scores.{workload.output_suffix}")
    for each in (workload.prepare(path.parent, TINY), path):
        remove(output)
        if _size(each) < 8e9:  # The cache cannot hold a larger one.
            _warm(each)
        began = time.perf_counter()
        variances = job(workload, each, output, **options)
        seconds = time.perf_counter() - began
    remove(output)
    error = None
    if variances is not None:
        error = float(abs(variances / np.load(truth_path(path))[: len(variances)] - 1).max())
    return {"seconds": seconds, "memory": resident(), "error": error}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
