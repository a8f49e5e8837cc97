"""Summaries as people read them in a terminal."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from streampca.errors import listing, size_text

_MOST_COMPONENTS = 20


def result_text(summary: Mapping[str, Any]) -> str:
    """What a command made."""
    lines = {
        "rows": f"{summary['rows']:,}",
        "features": f"{summary['features']:,}",
        "components": f"{summary['n_components']:,}, explaining "
        f"{summary['explained_variance']:.2%} of the variance",
    }
    for fate in ("blank", "unselected", "dropped", "imputed", "weightless"):
        if count := summary.get(f"rows_{fate}"):
            lines["rows"] += f", {count:,} {fate}"
    if summary.get("rows_scored"):
        lines["outliers"] = (
            f"{summary['outliers']:,} ({summary['outliers'] / summary['rows_scored']:.2%})"
        )
    if "partitions_read" in summary:
        read, scored = len(summary["partitions_read"]), len(summary["partitions_scored"])
        lines["partitions"] = f"{summary['partitions']:,} fitted, {read:,} read, {scored:,} scored"
    if drift := summary.get("drift"):
        lines["drift"] = (
            f"{drift['angle']:.2f}°, mean by {drift['mean_shift']:.2f} deviations, "
            f"variance × {drift['variance_ratio']:.3f}"
        )
    lines["limits"] = _limits(summary)
    lines["model"] = f"{summary['model'] or 'not saved'} (id {summary['model_id']})"
    lines |= {key: summary[key] for key in ("output", "report") if summary.get(key)}
    return _aligned(lines | {"time": f"{summary['seconds']:.1f} s"})


def shard_text(summary: Mapping[str, Any]) -> str:
    lines = {key: f"{summary[key]:,}" for key in ("rows", "features")}
    lines["shard"] = f"{summary['model']} ({summary['shard']})"
    return _aligned(lines | {"time": f"{summary['seconds']:.1f} s"})


def plan_text(summary: Mapping[str, Any]) -> str:
    about = "" if summary["rows_exact"] else "about "
    each = " for each worker" if summary["scheduler"] == "cluster" else ""
    refit = " (one more if float32 proves too coarse)" if summary["precision"] == "float32" else ""
    passes = f"{summary['passes']}{refit}"
    if summary["solver"] == "gram":
        passes = f"{summary['passes']}, and three over a copy in compute.scratch"
    elif summary["solver"] == "krylov":
        passes = "one for each product, until the residuals are small: usually 10 to 100"
    memory, budget = size_text(summary["memory"]), size_text(summary["memory_budget"])
    lines = {
        "shape": f"{about}{summary['rows']:,} rows × {summary['features']:,} features",
        "features": listing(summary["feature_columns"]),
        "keys": listing(summary["keys"]) or "none",
        "left out": listing(summary["left_out"]) or "none",
        "solver": f"{summary['solver']}, with {summary['precision']} products: "
        f"{summary['solver_reason']}",
        "passes": passes,
        "partitions": f"{summary['partitions']:,}",
        "blocks": f"{summary['blocks']:,}",
        "tasks": f"{summary['tasks']:,}",
        "workers": f"{summary['workers']:,}{each} ({summary['scheduler']})",
        "memory": f"at most {memory} of {budget}{each}",
    }
    return _aligned(lines)


def model_text(summary: Mapping[str, Any]) -> str:
    settings, converged = summary["settings"], ""
    if "residuals" in summary:
        converged = (
            f": {summary['products']:,} of them, to residuals of {max(summary['residuals']):.0e}"
        )
    lines = {
        "model": f"{summary['model']} (id {summary['model_id']})",
        "rows": f"{summary['rows']:,}",
        "features": f"{summary['features']:,}: {listing(summary['feature_columns'])}",
        "settings": ", ".join(
            f"{key}={str(value).lower()}" for key, value in settings["pca"].items()
        ),
        "solver": f"{summary['solver']}, with {summary['precision']} products{converged}",
        "limits": _limits(summary),
        "components": f"{summary['n_components']:,}, explaining "
        f"{summary['explained_variance']:.2%} of the variance",
    }
    warnings = [f"Warning: {warning}" for warning in summary["warnings"]]
    return "\n".join(
        [_aligned(lines), "", *_component_lines(summary), *[""] * bool(warnings), *warnings]
    )


def _limits(summary: Mapping[str, Any]) -> str:
    t2 = "none" if summary["t2_limit"] is None else f"{summary['t2_limit']:.6g}"
    confidence = summary["settings"]["monitor"]["confidence"]
    return f"q {summary['q_limit']:.6g}, t2 {t2} ({summary['limits']}, at {confidence:g})"


def _component_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'':6}{'variance':>13}{'share':>9}{'total':>9}  largest loadings"
    shares = summary["component_shares"]
    columns = (
        summary["component_variances"],
        shares,
        accumulate(shares),
        summary["leading_features"],
    )
    for number, (variance, share, total, loadings) in enumerate(zip(*columns, strict=True), 1):
        if number > _MOST_COMPONENTS:
            yield f"and {len(shares) - _MOST_COMPONENTS:,} more; --json lists them all"
            return
        leading = ", ".join(f"{name} {value:+.2f}" for name, value in loadings.items())
        yield f"{f'pc{number}':6}{variance:13.7g}{share:9.2%}{total:9.2%}  {leading}"
    for number, variance in enumerate(summary["discarded_variances"][:3], len(shares) + 1):
        total += (share := variance / summary["total_variance"])
        yield f"{f'pc{number}':6}{variance:13.7g}{share:9.2%}{total:9.2%}  (not kept)"


def _aligned(lines: Mapping[str, str]) -> str:
    return "\n".join(f"{label:12}{text}" for label, text in lines.items())
