"""An input larger than memory, and the rate at which the disk can deliver it."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.workloads import truth_path

_READ_BYTES, _STRETCH_BYTES = 4 << 20, 32 << 20


def repeat(small, path, times):
    """Write a .npy file that holds another's rows so many times, and its variances."""
    rows = np.load(small, "r")
    header = {"descr": rows.dtype.str, "fortran_order": False}
    with path.open("wb") as file, small.open("rb") as content:
        n, m = rows.shape
        np.lib.format.write_array_header_1_0(file, header | {"shape": (times * n, m)})
        for _ in range(times):
            content.seek(rows.offset)
            shutil.copyfileobj(content, file, _READ_BYTES)
    np.save(truth_path(path), np.load(truth_path(small)) * (n - 1) * times / (times * n - 1))


def forget(path):
    """Drop a file from the page cache."""
    os.sync()
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_seconds(path):
    """The time to read a file once, with a thread for each core and nothing else to do."""

    def read(start):
        buffer = bytearray(_READ_BYTES)
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            for _ in range(_STRETCH_BYTES // _READ_BYTES):
                file.readinto(buffer)

    forget(path)
    began = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(read, range(0, path.stat().st_size, _STRETCH_BYTES)))
    return time.perf_counter() - began
