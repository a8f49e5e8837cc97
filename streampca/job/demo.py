"""A whole job on made-up sensor readings that do not fit in its memory budget."""

import logging
from pathlib import Path

import numpy as np
import yaml

from streampca.errors import Error, size_text, writing
from streampca.job import commands
from streampca.job.job_file import read_job
from streampca.job.summary import Summary

log = logging.getLogger("streampca")

_FEATURES, _CAUSES, _FILE_ROWS = 128, 8, 100_000
_MEMORY = "512MB"


def demo(folder: Path, rows: int) -> Summary:
    """Write the readings and a job file into an empty folder, and run that job."""
    job = {
        "input": {"path": str(folder / "readings")},
        "pca": {"n_components": 0.95},
        "model": str(folder / "model.pca"),
        "output": {"path": str(folder / "scores.parquet")},
        "compute": {"memory": _MEMORY},
    }
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise Error(f"{folder} is not empty. Give the demo a new folder.")
        log.info(
            f"Writing {size_text(rows * _FEATURES * 4)} of readings from {_FEATURES} sensors with "
            f"{_CAUSES} hidden causes, for a job with {_MEMORY} of memory."
        )
        _write_readings(folder / "readings", rows)
        (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return commands.run(read_job(folder / "job.yaml"))


def _write_readings(folder: Path, rows: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    strengths = np.linspace(1, 0.6, _CAUSES)[:, None]
    effects = (strengths * random.standard_normal((_CAUSES, _FEATURES))).astype(np.float32)
    # Far from zero, as sensors are: summing raw squares in float32 would lose the variance.
    levels = random.uniform(100, 1_000, _FEATURES).astype(np.float32)
    for number, start in enumerate(range(0, rows, _FILE_ROWS)):
        n = min(_FILE_ROWS, rows - start)
        readings = random.standard_normal((n, _FEATURES), np.float32)
        readings *= 0.5
        readings += random.standard_normal((n, _CAUSES), np.float32) @ effects
        readings += levels
        np.save(folder / f"part-{number}.npy", readings)
