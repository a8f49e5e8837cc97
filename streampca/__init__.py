"""Exact PCA for data far larger than memory."""

import os
from typing import TYPE_CHECKING, Any

from streampca.errors import Error, GateTripped

if TYPE_CHECKING:
    from streampca.estimator import PCA
    from streampca.job.job_file import JobLike

__version__ = "0.4.0"
__all__ = ["PCA", "Error", "GateTripped", "load", "run"]


def run(job: "JobLike") -> dict[str, Any]:
    """Fit, score and publish, as `streampca run` does, and return the summary.

    `job` is the path of a YAML file, or the same structure as a mapping.
    Raises `Error` for bad settings or input, and `GateTripped` once results are written.
    """
    from streampca.job import commands
    from streampca.job.job_file import read_job

    summary = commands.run(read_job(job))
    if summary.get("gates"):
        raise GateTripped(summary)
    return summary


def load(path: str | os.PathLike[str]) -> "PCA":
    """Open a stored model. No code in the file is run."""
    from streampca.estimator import PCA
    from streampca.storage import model_file

    return PCA.of(model_file.load(os.fspath(path)))


def __getattr__(name: str) -> Any:
    # On demand, so that the command line does not pay for the estimator's libraries.
    if name == "PCA":
        from streampca.estimator import PCA

        return PCA
    raise AttributeError(f"module 'streampca' has no attribute {name!r}")
