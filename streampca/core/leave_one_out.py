"""What training rows would score under a model that had not seen them.

A fit bends towards its own rows, so their residuals are smaller than those of new rows. Taking
one row out changes the scatter by rank one, and the new eigenvalues μ solve the secular equation
Σₖ aₖ/(λₖ − μ) = 1, where aₖ is the row's share of variance λₖ (Bunch, Nielsen and Sorensen, 1978).
A row's coordinates are known only along the kept components. Its `q` is spread over the discarded
directions as a Gaussian row's would be, by a seeded draw, with like directions pooled.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streampca.core.model import Model
from streampca.core.native import compiled
from streampca.core.workspace import Array

_POOLS = 24


def bias(model: Model) -> tuple[float, float]:
    """Roughly how far new rows' `q` and `t2` lie from training rows', in their own deviations."""
    kept, n = model.variances[model.variances > 0], model.margins.weight
    t2 = len(kept) ** 1.5 / n
    if _fills_its_span(model):
        return np.inf, t2
    variances, counts = _pooled_tail(model)
    if not len(variances):
        return 0.0, t2
    # Each kept direction turns towards each discarded one, the more the closer they are.
    gaps = np.maximum(kept[:, None] - variances, kept[:, None] / np.sqrt(n))
    q = 2 / n * (kept[:, None] / gaps * variances / variances[0]).sum(axis=0) @ counts
    return float(q / np.sqrt(2 * (variances / variances[0]) ** 2 @ counts)), t2


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    poles: Array  # the kept variances that are not zero, and the pools', in units of the first
    counts: Array  # of the directions in each pool
    kept: int  # of the directions that remain
    to_shares: float
    to_q: float
    to_t2: float

    @classmethod
    def of(cls, model: Model) -> Self:
        n, groups = model.margins.weight, len(model.margins.means.labels) * model.recipe.pca.center
        kept, (tail, counts) = model.variances[model.variances > 0], _pooled_tail(model)
        poles = np.minimum.accumulate(np.concatenate([kept, tail]) / kept[0])
        poles *= (1 - 1e-9) ** np.arange(len(poles))  # Each root needs a gap to lie in.
        # Without the row, its group's mean is further from it too.
        stretch, unit = n / max(n - groups, 1), (n - 1) * kept[0]
        # A deviation that is measured without the row scales it up: E[1/s²] = (n − 2)/(n − 4).
        rescaled = 1 + 2 / max(n - 4, 1) * (model.recipe.pca.standardize is True)
        factors = stretch / unit, stretch * unit * rescaled, stretch * max(n - 2, 1)
        return cls(poles, counts, len(kept) - _fills_its_span(model), *factors)

    @property
    def terms(self) -> int:
        """The work for one row."""
        return len(self.poles) ** 2

    def statistics(self, scores: Array, q: Array) -> tuple[Array, Array]:
        """Return `q` and `t2` for training rows with these plain scores and residuals."""
        d, pools = len(self.poles) - len(self.counts), len(self.counts)
        random = np.random.default_rng([len(q), int(q[:1].astype("f4").view("u4").sum()) >> 12])
        spread = self.poles[d:] * random.chisquare(self.counts, (len(q), pools))
        spread *= (q / spread.sum(axis=1).clip(1e-300))[:, None]
        shares = np.hstack([np.square(scores[:, :d], dtype=float), spread]) * self.to_shares
        new_q, new_t2 = np.empty((2, len(q)))
        _downdate(self.poles, np.ascontiguousarray(shares), self.kept, new_q, new_t2)
        return new_q * self.to_q, new_t2 * self.to_t2


def _fills_its_span(model: Model) -> bool:
    """Whether the rows have no residual merely because they are so few."""
    return bool(np.count_nonzero(model.variances) == model.problem.rank < len(model.scale))


def _pooled_tail(model: Model) -> tuple[Array, Array]:
    """The largest discarded variances matter most, so pools grow as the variances fall."""
    variances, counts = model.tail
    if len(variances) <= _POOLS:
        return variances, counts
    starts = np.unique(np.geomspace(1, len(variances), _POOLS).astype(int) - 1)
    totals = np.add.reduceat(variances * counts, starts)
    typical = np.add.reduceat(variances / variances[0] * variances * counts, starts) / totals
    return typical * variances[0], totals / (typical * variances[0])


@compiled(reorder_sums=True)
def _downdate(poles: Array, shares: Array, d: int, q: Array, t2: Array) -> None:
    """Sum each row's squared coordinates in the new directions: the first d by their variance."""
    for i in range(len(shares)):
        a = shares[i]
        q[i] = t2[i] = 0.0
        for j in range(len(poles)):
            if a[j] <= 1e-30 * poles[j]:
                continue
            # The root lies this far below pole j, and above the next. Newton's method, bracketed.
            low, high = 0.0, poles[j] - poles[j + 1] if j + 1 < len(poles) else 2 * a.sum()
            drop, slope = min(a[j], high / 2), 0.0
            for _ in range(60):
                total = slope = 0.0
                for k in range(len(poles)):
                    inverse = 1 / _distance(poles[k], poles[j], drop)
                    total += a[k] * inverse
                    slope += a[k] * inverse * inverse
                low, high = (drop, high) if total > 1 else (low, drop)
                better = drop - drop * (total - 1) / (total - 1 - drop * slope)
                if abs(better - drop) <= 1e-6 * drop:
                    break
                drop = better if low < better < high else (low + high) / 2
            if j < d:
                t2[i] += 1 / slope / max(poles[j] - drop, 1e-12 * poles[j])
            else:
                q[i] += 1 / slope


@compiled()  # Never reordered: `drop` may be far smaller than either pole.
def _distance(pole: float, own: float, drop: float) -> float:
    return (pole - own) + drop
