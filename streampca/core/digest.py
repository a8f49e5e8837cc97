"""What a report needs of the scored rows. It merges, and its size does not grow with them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streampca.core.model import Model
from streampca.core.native import compiled
from streampca.core.scoring import Scored, whitening
from streampca.core.workspace import Array

SCORE_BINS, RATIO_BINS = 128, 256
STRETCHES, WORST, MARKS = 600, 20, 16
_SCORE_REACH = 6  # deviations
# The columns of a stretch of consecutive rows.
ROWS, SCORED, OUTLIERS, Q_SUM, Q_MOST = range(5)


class Ruler(NamedTuple):
    """Bins that the model alone settles, so that every task counts into the same ones."""

    reach: tuple[float, float]  # of the first two scores, on either side of zero
    units: tuple[float, float]  # of q and t2: their limits, where those are any use

    @classmethod
    def of(cls, model: Model) -> Self:
        deviations = np.sqrt(model.variances) * whitening(model)
        reach = (
            np.ones(2)
            if model.recipe.pca.normalize
            else _SCORE_REACH * deviations[[0, min(1, model.n_components - 1)]]
        )
        q, t2 = (
            limit if 0 < limit < np.inf else 1.0 for limit in (model.limits.q, model.limits.t2)
        )
        return cls((float(reach[0] or 1), float(reach[1] or 1)), (q, t2))

    def score_edges(self, axis: int) -> Array:
        return np.linspace(-self.reach[axis], self.reach[axis], SCORE_BINS + 1)

    def ratio_edges(self, axis: int) -> Array:
        """Bins are even in r / (1 + r): fine near the limit, and wide far from it."""
        even = np.arange(RATIO_BINS + 1.0).clip(0.5, RATIO_BINS - 0.5) / RATIO_BINS
        return np.asarray(self.units[axis] * even / (1 - even))


class Row(NamedTuple):
    number: int  # among those put out
    keys: dict[str, str]
    severity: float = 0.0  # the larger of q and t2, each divided by its limit
    q: float = 0.0
    t2: float = 0.0
    causes: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True, eq=False)
class Digest:
    scores: Array  # counts by the first two scores; the outer bins take all beyond them
    ratios: Array  # counts by q and t2
    stretches: Array  # (n, 5), in order
    worst: tuple[Row, ...] = ()
    marks: tuple[Row, ...] = ()  # a few rows' keys, to label the axis of rows

    @classmethod
    def empty(cls) -> Self:
        counts = (np.zeros((bins, bins), np.int64) for bins in (SCORE_BINS, RATIO_BINS))
        return cls(next(counts), next(counts), np.zeros((0, 5)))

    @property
    def rows(self) -> int:
        return int(self.stretches[:, ROWS].sum())

    def count(self, scored: Scored, ruler: Ruler, step: int) -> tuple[Array, Array]:
        """Count a block into the bins, in place. Return its stretches and each row's severity."""
        n, (scores, q, t2, outlier) = len(scored.q), scored
        stretches, severity = np.zeros((-(-n // step), 5)), np.empty(n, np.float32)
        second = scores[:, min(1, scores.shape[1] - 1)]
        _count(
            scores[:, 0],
            second,
            q,
            t2,
            outlier,
            *ruler,
            step,
            self.scores,
            self.ratios,
            stretches,
            severity,
        )
        return stretches, severity

    def merge(self, later: Self) -> Self:
        start = self.rows
        worst, marks = (
            [row._replace(number=start + row.number) for row in rows]
            for rows in (later.worst, later.marks)
        )
        return type(self)(
            self.scores + later.scores,
            self.ratios + later.ratios,
            np.vstack([self.stretches, later.stretches]),
            (*self.worst, *worst),
            (*self.marks, *marks),
        ).trimmed()

    def trimmed(self) -> Self:
        worst = sorted(self.worst, key=lambda row: -row.severity)[:WORST]
        spaced = {4 * MARKS * row.number // max(self.rows, 1): row for row in reversed(self.marks)}
        marks = tuple(reversed(spaced.values()))
        return replace(
            self, stretches=pooled(self.stretches, 4 * STRETCHES), worst=tuple(worst), marks=marks
        )


def pooled(stretches: Array, most: int) -> Array:
    """Join neighbours into at most so many stretches of near-equal length."""
    if len(stretches) <= most:
        return stretches
    ends = stretches[:, ROWS].cumsum()
    starts = np.unique((ends - stretches[:, ROWS]) * most // ends[-1], return_index=True)[1]
    joined: Array = np.add.reduceat(stretches, starts)
    joined[:, Q_MOST] = np.maximum.reduceat(stretches[:, Q_MOST], starts)
    return joined


@compiled()
def _count(
    first: Array,
    second: Array,
    q: Array,
    t2: Array,
    outlier: Array,
    reach: tuple[float, float],
    units: tuple[float, float],
    step: int,
    scores: Array,
    ratios: Array,
    stretches: Array,
    severity: Array,
) -> None:
    x_gain, y_gain = SCORE_BINS / 2 / reach[0], SCORE_BINS / 2 / reach[1]
    q_gain, t2_gain = 1 / units[0], 1 / units[1]
    for index in range(len(stretches)):
        start, stop = index * step, min((index + 1) * step, len(q))
        count = flagged = 0
        total = most = 0.0
        for at in range(start, stop):
            i = np.uint64(at)
            a, b = q[i] * q_gain, t2[i] * t2_gain
            severity[i] = max(a, b) if a + b >= 0 else -1
            if a + b >= 0:  # A row that was not scored is NaN.
                x, y = first[i] * x_gain + SCORE_BINS / 2, second[i] * y_gain + SCORE_BINS / 2
                scores[_bin(x, SCORE_BINS), _bin(y, SCORE_BINS)] += 1
                x, y = RATIO_BINS - RATIO_BINS / (1 + a), RATIO_BINS - RATIO_BINS / (1 + b)
                ratios[_bin(x, RATIO_BINS), _bin(y, RATIO_BINS)] += 1
                count, flagged, total, most = (
                    count + 1,
                    flagged + outlier[i],
                    total + q[i],
                    max(most, q[i]),
                )
        own = stretches[index]
        own[ROWS], own[SCORED], own[OUTLIERS], own[Q_SUM], own[Q_MOST] = (
            stop - start,
            count,
            flagged,
            total,
            most,
        )


@compiled()
def _bin(place: float, bins: int) -> np.uint64:
    return np.uint64(np.int32(min(place, bins - 1.0) if place > 0 else 0.0))
