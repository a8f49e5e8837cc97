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
    arguments = json.dumps([contestant, workload, str(path), options])
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.trial", arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{contestant} failed on {workload}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _measure(contestant, name, path, options):
    job, workload, path = CONTESTANTS[contestant], WORKLOADS[name], Path(path)
    output = path.with_name(f"scores.{workload.suffix}")
    for each in (workload.prepare(path.parent, TINY), path):
        remove(output)
        began = time.perf_counter()
        variances = job(workload, each, output, **options)
        seconds = time.perf_counter() - began
    remove(output)
    error = None
    if variances is not None:
        error = float(abs(variances / np.load(truth_path(path))[: len(variances)] - 1).max())
    # Unlike ru_maxrss, this does not inherit the parent's peak.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"seconds": seconds, "memory": int(peak[1]) * 1024, "error": error}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
