"""Gates: the checks on each scored partition that fail a scheduled job."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from streampca.errors import listing
from streampca.settings import Job, Monitor
from streampca.sources.base import Source
from streampca.sources.preparation import missing_cells

Tripped = dict[str, Any]


def tripped(job: Job, source: Source, counts: dict[str, Counter[str]]) -> Iterator[Tripped]:
    """A partition without rows has lost them all. One that the selection empties is not judged."""
    monitor, has_selection = job.monitor, bool(job.input.select)
    sizes = Counter[str](dict.fromkeys(map(str, source.schema.empty), 0))
    for partition in source.partitions:
        sizes[partition.gate_name] += partition.rows
    for name, size in (sizes or {"The input": 0}).items():
        if name in counts:
            yield from _of_partition(monitor, name, counts[name], source)
        elif not (size and has_selection) and monitor.max_missing_rate not in (None, 1):
            problem = f"has no rows, so every feature is missing: {source.schema.features}"
            yield _gate("max_missing_rate", monitor, name, 1.0, problem)


def of_absence(job: Job, absent: str | None) -> list[Tripped]:
    """Without this, the day before would be judged in place of one that never arrived."""
    if absent is None or job.monitor.max_missing_rate in (None, 1):
        return []
    return [_gate("max_missing_rate", job.monitor, absent, 1.0, "has no partition, and so no rows")]


def of_drift(job: Job, angle: float | None, problem: str = "") -> list[Tripped]:
    """A previous model that cannot be compared has drifted as far as any can."""
    limit = job.monitor.max_drift
    if limit is None or (angle is not None and angle <= limit + 1e-5):
        return []
    moved = (
        f"lies {angle:.3g}° from {job.model}"
        if angle is not None
        else f"cannot be compared with {job.model}"
    )
    message = (
        f"The new model {moved}, and monitor.max_drift is {limit:g}. {problem}{' ' * bool(problem)}"
        f"The earlier results stay. To accept it, move {job.model}.rejected over that file and run "
        "again."
    )
    return [
        {"gate": "max_drift", "partition": None, "rate": angle, "limit": limit, "message": message}
    ]


def _of_partition(
    monitor: Monitor, name: str, counts: Counter[str], source: Source
) -> Iterator[Tripped]:
    rows, incomplete = counts["rows"], counts["rows_dropped"] + counts["rows_imputed"]
    if monitor.max_missing_rate is not None and incomplete / rows > monitor.max_missing_rate:
        gaps = missing_cells(counts, source.schema.features)
        worst = listing((f"{feature} ({n:,})" for feature, n in gaps.items()), 6)
        problem = f"has gaps in {incomplete:,} of {rows:,} rows, in {worst}"
        yield _gate("max_missing_rate", monitor, name, incomplete / rows, problem) | {
            "columns": list(gaps)
        }
    scored, outliers = rows - counts["rows_dropped"], counts["outliers"]
    if monitor.max_outlier_rate is not None and outliers > monitor.max_outlier_rate * scored:
        problem = f"has {outliers:,} outliers in {scored:,} rows"
        yield _gate("max_outlier_rate", monitor, name, outliers / scored, problem)


def _gate(key: str, monitor: Monitor, partition: str, rate: float, problem: str) -> Tripped:
    limit = getattr(monitor, key)
    message = f"{partition} {problem}. That is {rate:.1%}, and monitor.{key} is {limit:g}."
    return {"gate": key, "partition": partition, "rate": rate, "limit": limit, "message": message}
