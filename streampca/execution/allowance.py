"""The cores and the memory that this process may use: under its cgroups, and under SLURM."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    allotted = _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE")
    return min(_local_cores(), allotted or _local_cores())


def usable_memory() -> int:
    each = _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    allotted = (_number("SLURM_MEM_PER_NODE") or each) << 20
    return min(_local_memory(), allotted or _local_memory())


@cache
def _local_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


@cache
def _local_memory() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Those of this process's group and of each above it; a batch job's group is nested."""
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                words = " ".join(_text(_GROUPS / controller / group / f) for f in files).split()
                if words and all(map(str.isdecimal, words)):  # Otherwise "max" or -1: no limit.
                    yield list(map(int, words))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
