"""The figures that a report states, beside those of the summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.core.model import Model
from streampca.errors import listing, size_text
from streampca.report.model_plots import errors_by_count

_MOST_LINES = 12
_FATES = {
    "rows_read": "read",
    "rows_blank": "blank, and skipped",
    "rows_unselected": "outside input.select",
    "rows_dropped": "dropped for gaps",
    "rows_imputed": "with imputed cells",
    "rows_weightless": "of weight zero",
}


def facts(model: Model, summary: Mapping[str, Any]) -> dict[str, Any]:
    n, m, d = model.margins.count, len(model.scale), model.n_components
    itemsize = np.dtype(summary.get("dtype") or model.route.precision).itemsize
    errors, names = errors_by_count(model), model.recipe.features
    counts = sorted({*range(1, min(len(errors), _MOST_LINES + 1)), d})
    lines = [
        {
            "count": k,
            "variance": errors[k - 1] - errors[k] if k > d else model.variances[k - 1],
            "share": (errors[k - 1] - errors[k]) / model.total,
            "explained": 1 - errors[k] / model.total,
            "error": np.sqrt(errors[k] / m),
            "size": _numbers(n, m, k) / (n * m),
            "leading": model.leading(k - 1) if k <= d else {},
        }
        for k in counts
    ]
    scored = {"rows_dropped": summary.get("rows_unscored", 0)}
    scored["rows_imputed"] = summary.get("rows_scored_imputed", 0)
    gaps = summary.get("missing_cells") or model.account.missing_cells
    return {
        "model": model,
        "lines": lines,
        "dense_size": size_text(n * m * itemsize),
        "kept_size": size_text(_numbers(n, m, d) * itemsize),
        "saved": 1 - _numbers(n, m, d) / (n * m),
        "fitted_rows": _fates(model.account.counts),
        "scored_rows": _fates(scored),
        "gaps": listing((f"{name} ({count:,})" for name, count in gaps.items()), 12),
        "feature_names": listing(names.parts, 30),
        "key_names": listing(summary.get("keys", ()), 30),
        "left_out": listing(summary.get("left_out", ()), 30),
    }


def _numbers(n: int, m: int, d: int) -> int:
    """The scores, the components and the mean."""
    return n * d + d * m + m


def _fates(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{counts[key]:,} {text}" for key, text in _FATES.items() if counts.get(key))
