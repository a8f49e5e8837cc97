"""What a job did, as one mapping that JSON can hold."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from streampca.core.cautions import cautions
from streampca.core.model import Model
from streampca.errors import listing
from streampca.execution.plan import Plan
from streampca.sources.paths import Inputs

log = logging.getLogger("streampca")

Summary = dict[str, Any]
P = ParamSpec("P")


def reported(command: Callable[P, Summary]) -> Callable[P, Summary]:
    """Time a command, and log its warnings."""

    @wraps(command)
    def timed(*args: P.args, **kwargs: P.kwargs) -> Summary:
        began = time.perf_counter()
        summary = command(*args, **kwargs)
        for warning in summary["warnings"]:
            log.warning(f"Warning: {warning}")
        return summary | {"seconds": round(time.perf_counter() - began, 3)}

    return timed


def of_model(model: Model) -> Summary:
    recipe = model.recipe
    return {
        "model_id": model.id,
        "rows": model.moments.count,
        "rows_read": 0,
        "features": len(recipe.features),
        "feature_columns": [str(column) for column in recipe.features.columns],
        "n_components": model.n_components,
        "solver": "covariance",
        "precision": "float32" if model.moments.audit.any() else "float64",
        "explained_variance": min(float(model.shares.sum()), 1.0),
        "component_variances": model.variances.tolist(),
        "component_shares": model.shares.tolist(),
        "limits": model.limits.kind,
        "q_limit": model.limits.q,
        "t2_limit": model.limits.t2 if math.isfinite(model.limits.t2) else None,
        "settings": {"pca": recipe.pca.model_dump(), "monitor": recipe.monitor.model_dump()},
        "warnings": cautions(model),
    }


def of_input(plan: Plan) -> Summary:
    schema = plan.source.schema
    return {
        "rows": plan.rows,
        "features": len(schema.features),
        "feature_columns": [str(column) for column in schema.features.columns],
        "keys": schema.key_names,
        "left_out": list(schema.left_out),
        "partitions": len(plan.source.partitions),
        "dtype": schema.dtype.name,
        "blocks": sum(
            -(-(s.stop - s.start) // plan.block_rows) for t in plan.tasks for s in t.spans
        ),
        "tasks": len(plan.tasks),
        "scheduler": plan.scheduler,
        "workers": plan.slots,
        "memory": plan.memory,
        "memory_budget": plan.budget,
    }


def input_warnings(inputs: Inputs, tally: Counter[str]) -> list[str]:
    found = []
    if inputs.skipped:
        names = listing((path.name for path in inputs.skipped), 4)
        found.append(f"Skipped files that are not {inputs.format}: {names}.")
    if absent := tally["absent_chunks"]:
        found.append(
            f"Absent Zarr chunks: {absent:,}, read as the array's fill value. That is right if "
            "they held nothing else, and wrong if the array was never fully written."
        )
    return found
