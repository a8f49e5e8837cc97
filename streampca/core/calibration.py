"""Limits from rows: the quantiles of their `q` and `t2`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from streampca.core import leave_one_out
from streampca.core.batch import Batch
from streampca.core.limits import Limits, floored
from streampca.core.model import Model
from streampca.core.sample import FEWEST_ROWS, MOST_ROWS
from streampca.core.scoring import Scorer, inverses
from streampca.core.workspace import Array, Workspace

# Shifts of a statistic, in its deviations. The first turns 1% of alarms into 1.1%.
_NOTICEABLE, _HARMFUL = 0.04, 0.25
_MOST_SECULAR_TERMS = 4e7


class Observed(NamedTuple):
    """Some rows, as a model sees them."""

    scores: Array  # neither whitened nor normalized
    q: Array
    weights: Array

    @classmethod
    def of(cls, measured: Iterable[Batch]) -> Self:
        """Join the results of `measure`."""
        rows, weights = zip(*((each.rows, each.row_weights) for each in measured), strict=True)
        joined = np.concatenate(rows, dtype=float)
        return cls(joined[:, :-1], joined[:, -1], np.concatenate(weights))


def plain_scorer(model: Model, dtype: np.dtype, missing: str) -> Scorer:
    pca = model.recipe.pca.model_copy(update={"whiten": False, "normalize": False})
    return Scorer.of(replace(model, recipe=replace(model.recipe, pca=pca)), dtype, missing)


def measure(scorer: Scorer, batch: Batch, workspace: Workspace) -> Batch:
    """Replace each row by its scores and then its `q`."""
    scored = scorer.score(batch, workspace)
    return Batch(np.column_stack([scored.scores, scored.q]), batch.weights)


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
    return few and leave_one_out.bias(model)[0] > _HARMFUL


def from_training_rows(model: Model, seen: Observed) -> Model:
    """Set limits that hold for new rows, from rows that the model was fitted on."""
    if max(leave_one_out.bias(model)) <= _NOTICEABLE:
        return from_other_rows(model, seen)
    most = min(max(int(_MOST_SECULAR_TERMS / model.n_components**2), FEWEST_ROWS), MOST_ROWS)
    some = np.random.default_rng(0).permutation(len(seen.q))[:most]
    q, t2 = leave_one_out.statistics(model, seen.scores[some], seen.q[some])
    weights, monitor = seen.weights[some], model.recipe.monitor
    if model.margins.weight >= FEWEST_ROWS or monitor.limits == "empirical":
        limits = (_quantile(values, weights, monitor.confidence) for values in (q, t2))
        return _with(model, Limits("empirical", *limits))
    limits = (_smoothed_quantile(values, weights, monitor.confidence) for values in (q, t2))
    return _with(model, Limits("leave-one-out", *limits))


def from_other_rows(model: Model, seen: Observed) -> Model:
    t2, confidence = seen.scores**2 @ inverses(model.variances), model.recipe.monitor.confidence
    limits = (_quantile(values, seen.weights, confidence) for values in (seen.q, t2))
    return _with(model, Limits("empirical", *limits), slack=1e-5)


def _with(model: Model, limits: Limits, slack: float = 0.0) -> Model:
    """`slack` keeps rounding from flagging all the rows that are tied at a limit."""
    q = floored(limits.q * (1 + slack), model.problem, model.components)
    return replace(model, limits=Limits(limits.kind, q, limits.t2 * (1 + slack)))


def _quantile(values: Array, weights: Array, confidence: float) -> float:
    return float(np.quantile(values, confidence, weights=weights, method="inverted_cdf"))


def _smoothed_quantile(values: Array, weights: Array, confidence: float) -> float:
    """Too few rows show no tail, so a scaled χ² is matched to their two moments (Box, 1954)."""
    mean = np.average(values, weights=weights)
    if not mean:
        return 0.0
    spread = np.average((values / mean - 1) ** 2, weights=weights) * (1 + 3 / weights.sum())
    freedom = 2 / max(spread, 1e-9)
    return float(mean * special.chdtri(freedom, 1 - confidence) / freedom)
