"""What a job did, as one mapping that JSON can hold."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec

from streampca.core.cautions import cautions
from streampca.core.grid import Grid
from streampca.core.model import Account, Model
from streampca.core.schema import Features
from streampca.errors import listing
from streampca.execution.plan import Plan
from streampca.settings import Job
from streampca.sources.base import Schema
from streampca.sources.paths import Inputs
from streampca.sources.preparation import missing_cells

log = logging.getLogger("streampca")

Summary = dict[str, Any]
P = ParamSpec("P")

_ROW_COUNTS = [
    f"rows_{fate}" for fate in ("read", "blank", "unselected", "dropped", "imputed", "weightless")
]
_MOST_GAPS_STORED = 100


def reported(command: Callable[P, Summary]) -> Callable[P, Summary]:
    """Time a command, and log its warnings."""

    @wraps(command)
    def timed(*args: P.args, **kwargs: P.kwargs) -> Summary:
        began = time.perf_counter()
        summary = command(*args, **kwargs)
        for warning in summary["warnings"]:
            log.warning(f"Warning: {warning}")
        return summary | {
            "status": 3 if summary.get("gates") else 0,
            "seconds": round(time.perf_counter() - began, 3),
        }

    return timed


def of_model(model: Model) -> Summary:
    recipe, route = model.recipe, model.route
    return {
        "model_id": model.id,
        "rows": model.margins.count,
        "rows_read": 0,
        "weight": model.margins.weight,
        "groups": len(model.margins.means.labels),
        "features": len(recipe.features),
        "feature_columns": recipe.features.parts,
        "masked_cells": recipe.features.masked if isinstance(recipe.features, Grid) else 0,
        "n_components": model.n_components,
        "solver": route.solver,
        "precision": route.precision,
        **(
            {"products": route.products, "residuals": list(route.residuals)}
            if route.products
            else {}
        ),
        "explained_variance": min(float(model.shares.sum()), 1.0),
        "component_variances": model.variances.tolist(),
        "component_shares": model.shares.tolist(),
        "limits": model.limits.kind,
        "q_limit": model.limits.q,
        "t2_limit": model.limits.t2 if math.isfinite(model.limits.t2) else None,
        "settings": {"pca": recipe.pca.model_dump(), "monitor": recipe.monitor.model_dump()},
        "warnings": cautions(model),
    }


def of_stored_model(model: Model) -> Summary:
    """With what its fit warned of."""
    described = of_model(model)
    return described | {"warnings": [*_input_warnings(model.account), *described["warnings"]]}


def account(tally: Counter[str], schema: Schema, inputs: Inputs | None = None) -> Account:
    counts = {key: tally[key] for key in (*_ROW_COUNTS, "rows", "absent_chunks")}
    counts["rows_unselected"] += schema.unselected
    counts |= {
        "files_skipped": len(inputs.skipped) if inputs else 0,
        "files_repeating": len(schema.repeats),
    }
    gaps = islice(missing_cells(tally, schema.features).items(), _MOST_GAPS_STORED)
    return Account({key: n for key, n in counts.items() if n}, dict(gaps))


def of_job(job: Job, model: Model, inputs: Inputs, plan: Plan, tally: Counter[str]) -> Summary:
    fitted, read = of_model(model), of_input(inputs, plan, tally)
    results = {"model": job.model, "output": job.output.name, "report": job.report}
    return fitted | read | results | {"warnings": read["warnings"] + fitted["warnings"]}


def of_input(inputs: Inputs, plan: Plan, tally: Counter[str]) -> Summary:
    schema = plan.source.schema
    spans = (span for task in plan.tasks for span in task.spans)
    rows = of_rows(tally, schema.features)
    return rows | {
        "rows_unselected": rows["rows_unselected"] + schema.unselected,
        "features": len(schema.features),
        "feature_columns": schema.features.parts,
        "keys": list(schema.keys),
        "left_out": list(schema.left_out),
        "partitions": len(plan.source.partitions),
        "partitions_unselected": inputs.unselected,
        "dtype": schema.dtype.name,
        "blocks": sum(-(-span.rows // plan.block_rows) for span in spans),
        "tasks": len(plan.tasks),
        "scheduler": plan.scheduler,
        "workers": plan.slots,
        "memory": plan.memory,
        "memory_budget": plan.budget.limit,
        "warnings": list(_input_warnings(account(tally, schema, inputs), inputs, schema.repeats)),
    }


def of_rows(tally: Counter[str], features: Features) -> Summary:
    return {name: tally[name] for name in _ROW_COUNTS} | {
        "rows_read": tally["rows_read"] - tally["rows_restored"],
        "missing_cells": missing_cells(tally, features),
    }


def of_scoring(tally: Counter[str]) -> Summary:
    return {
        "rows_scored": tally["rows"] - tally["rows_dropped"],
        "rows_unscored": tally["rows_dropped"],
        "rows_scored_imputed": tally["rows_imputed"],
        "rows_scored_earlier": tally["rows_restored"],
        "outliers": tally["outliers"],
    }


def _input_warnings(
    account: Account, inputs: Inputs | None = None, repeats: Sequence[tuple[Path, Path]] = ()
) -> Iterator[str]:
    tally, gaps = Counter(account.counts), account.missing_cells
    if count := tally["files_skipped"]:
        names = listing((path.name for path in inputs.skipped), 4) if inputs else f"{count:,}"
        yield f"Skipped files that are not {inputs.format if inputs else 'data'}: {names}."
    if count := tally["files_repeating"]:
        example = "".join(f", such as {b.name} and {a.name}" for a, b in repeats[:1])
        yield (
            f"{count:,} files begin at the same time as another{example}. All their rows count: "
            "that is right for members, and wrong for copies."
        )
    if absent := tally["absent_chunks"]:
        yield (
            f"Absent Zarr chunks: {absent:,}, read as the array's fill value. That is right if "
            "they held nothing else, and wrong if the array was never fully written."
        )
    if gaps:
        done, rows = (
            ("Dropped", "rows_dropped")
            if tally["rows_dropped"]
            else ("Imputed cells in", "rows_imputed")
        )
        worst = listing((f"{name} ({n:,})" for name, n in gaps.items()), 4)
        yield f"{done} {tally[rows]:,} of {tally['rows']:,} rows. Missing cells: {worst}."
