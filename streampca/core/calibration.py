"""Limits from rows: the quantiles of their `q` and `t2`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from streampca.core.batch import Batch
from streampca.core.leave_one_out import LeaveOneOut, bias
from streampca.core.limits import Limits, floored
from streampca.core.model import Model
from streampca.core.sample import FEWEST_ROWS, MOST_ROWS
from streampca.core.scoring import Scorer
from streampca.core.workspace import Array, Workspace

# Shifts of a statistic, in its deviations. The first turns 1% of alarms into 1.1%.
_NOTICEABLE, _HARMFUL = 0.04, 0.25
_MOST_SECULAR_TERMS = 4e7
_MOST_MEASURED = 250_000
# Keeps rounding from flagging all the rows that are tied at a limit.
_SLACK = 1e-5


@dataclass(frozen=True, eq=False)
class Meter:
    """Replaces each row by its `q` and `t2`: for a training row, as if the fit had not seen it."""

    scorer: Scorer  # of plain scores
    downdate: LeaveOneOut | None

    @classmethod
    def of(cls, model: Model, dtype: np.dtype, missing: str, training: bool) -> Self:
        pca = model.recipe.pca.model_copy(update={"whiten": False, "normalize": False})
        scorer = Scorer.of(replace(model, recipe=replace(model.recipe, pca=pca)), dtype, missing)
        return cls(scorer, downdate_for(model) if training else None)

    @property
    def most_rows(self) -> int:
        """That are worth measuring."""
        if not self.downdate:
            return _MOST_MEASURED
        return min(max(int(_MOST_SECULAR_TERMS / self.downdate.terms), FEWEST_ROWS), MOST_ROWS)

    def measure(self, batch: Batch, workspace: Workspace) -> Batch:
        scores, q, t2, _ = self.scorer.score(batch, workspace)
        return measured(self.downdate, scores, q, t2, batch.weights)


def downdate_for(model: Model) -> LeaveOneOut | None:
    """Where the model has bent noticeably towards its rows, what undoes that."""
    return LeaveOneOut.of(model) if max(bias(model)) > _NOTICEABLE else None


def measured(
    downdate: LeaveOneOut | None, scores: Array, q: Array, t2: Array, weights: Array | None
) -> Batch:
    return Batch(np.column_stack(downdate.statistics(scores, q) if downdate else (q, t2)), weights)


def needs_rows(model: Model) -> bool:
    """Whether the model is to have limits from its training rows, in place of theory's."""
    asked = model.recipe.monitor.limits
    if asked != "auto":
        return asked == "empirical"
    return model.margins.weight >= FEWEST_ROWS or is_overfitted(model)


def is_overfitted(model: Model) -> bool:
    """Whether Gaussian theory, which trusts the training rows' spectrum, is far too tight."""
    n, m = model.margins.weight, len(model.scale)
    # A few dozen rows say so little of their own tail that they beat theory only at the extreme.
    few = n < (20 if n >= 50 else 2) * m
    return few and bias(model)[0] > _HARMFUL


def with_limits(model: Model, measurements: Iterable[Batch], training: bool) -> Model:
    """Set a model's limits from what a `Meter` made of some rows."""
    parts, monitor = list(measurements), model.recipe.monitor
    statistics = np.concatenate([part.rows for part in parts], dtype=float).T
    weights = np.concatenate([part.row_weights for part in parts])
    smooth = training and monitor.limits == "auto" and model.margins.weight < FEWEST_ROWS
    quantile = _smoothed_quantile if smooth else _quantile
    q, t2 = (quantile(values, weights, monitor.confidence) * (1 + _SLACK) for values in statistics)
    q = floored(q, model.problem, model.components)
    return replace(model, limits=Limits("leave-one-out" if smooth else "empirical", q, t2))


def _quantile(values: Array, weights: Array, confidence: float) -> float:
    own = None if (weights == 1).all() else weights  # Without them, no sort is needed.
    return float(np.quantile(values, confidence, weights=own, method="inverted_cdf"))


def _smoothed_quantile(values: Array, weights: Array, confidence: float) -> float:
    """Too few rows show no tail, so a scaled χ² is matched to their two moments (Box, 1954)."""
    mean = np.average(values, weights=weights)
    if not mean:
        return 0.0
    spread = np.average((values / mean - 1) ** 2, weights=weights) * (1 + 3 / weights.sum())
    freedom = 2 / max(spread, 1e-9)
    return float(mean * special.chdtri(freedom, 1 - confidence) / freedom)
