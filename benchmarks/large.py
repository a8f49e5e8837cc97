"""One job on an input too wide for any reference solve, checked by its residuals instead."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.trial import resident
from benchmarks.workloads import LARGE


def residual(workload, rows, model_path):
    """The largest ‖Cz − λz‖ / λ, in float64, which bounds that variance's relative error."""
    with np.load(model_path) as model:
        z, mean = model["components"].T, model["means"][0, 0]
        variances = model["spectrum"][: workload.components]
    product, origin = np.zeros(z.shape), mean @ z
    for _, block in workload.blocks(rows):
        block = block.astype(float)
        t = block @ z - origin
        product += block.T @ t - np.outer(mean, t.sum(axis=0))
    return float((np.linalg.norm(product / (rows - 1) - z * variances, axis=0) / variances).max())


def _measure(name, path, memory):
    import streampca

    [(workload, rows)], path = [each for each in LARGE.items() if each[0].name == name], Path(path)
    job = {"input": path, "pca": {"n_components": workload.components}}
    job |= {"model": path.with_name("large.pca"), "output": path.with_name("large.parquet")}
    began = time.perf_counter()
    summary = streampca.run(job | {"compute": {"memory": memory, "scratch": path.parent}})
    measured = {"seconds": time.perf_counter() - began, "memory": resident()}
    route = summary["solver"] + (
        f", {summary['products']} products" if "products" in summary else ""
    )
    return measured | {"route": route, "error": residual(workload, rows, job["model"])}


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
