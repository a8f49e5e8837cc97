"""Apply a model to blocks: scores, `q`, `t2` and `outlier`, and scores back to rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streampca.core.model import Limits, Model
from streampca.core.project import Projected, Projection, project
from streampca.core.spectrum import drawn_on
from streampca.core.tiles import check_finite
from streampca.core.workspace import Array, Workspace

# `q` is trusted down to this share of its row's energy, by item size and `direct`.
_TRUSTED = {(4, False): 1e-2, (4, True): 1e-6, (8, False): 1e-6, (8, True): 0.0}
# Float32 squares near this have lost digits to underflow.
_UNDERFLOW = 1e-30


class Scored(NamedTuple):
    scores: Array  # (n_samples, n_components)
    q: Array
    t2: Array
    outlier: Array


@dataclass(frozen=True, eq=False)
class Scorer:
    """What a worker needs of a model: O(n_features × n_components) memory.

    Rows go the cheapest way that suits the model. Any row for which that proves too coarse
    is done again, directly and in float64.
    """

    usual: Projection
    direct: bool
    exact: Projection
    limits: Limits
    dtype: np.dtype  # of the results

    @classmethod
    def of(cls, model: Model, dtype: np.dtype) -> Self:
        exact = _projection(model, np.dtype(np.float64))
        discards = model.n_components < len(model.spectrum)
        residual = model.spectrum[model.n_components :].sum() / model.spectrum.sum()
        narrow = dtype == np.float32 and _suits_float32(model) and (residual > 1e-5 or not discards)
        usual = _projection(model, dtype) if narrow else exact
        direct = discards and residual < 3 * _TRUSTED[usual.basis.itemsize, False]
        return cls(usual, bool(direct), exact, model.limits, dtype)

    @np.errstate(over="ignore", invalid="ignore")
    def score(self, rows: Array, workspace: Workspace) -> Scored:
        """Score a block. The results last until the workspace is next used."""
        result = project(rows, self.usual, self.direct, workspace)
        doubtful = np.flatnonzero(~self._trusted(result))
        scored = self._judged(result)
        if len(doubtful):
            again = project(rows[doubtful], self.exact, True, Workspace())
            if not np.isfinite(again.energy).all():
                check_finite(rows)
            for whole, part in zip(scored, self._judged(again), strict=True):
                whole[doubtful] = part
        return scored

    @property
    def _discards(self) -> bool:
        n_features, n_components = self.exact.basis.shape
        return bool(n_components < n_features)

    def _trusted(self, result: Projected) -> Array:
        """Written so that NaN and infinity fail it."""
        if not self._discards:
            return (result.energy > _UNDERFLOW) & (result.energy < np.inf)
        return result.q > _TRUSTED[result.q.itemsize, self.direct] * result.energy + _UNDERFLOW

    def _judged(self, result: Projected) -> Scored:
        scores, _, q, t2 = result
        if not self._discards:
            q[:] = 0
        outlier = (q > self.limits.q) | (t2 > self.limits.t2)
        floats = (values.astype(self.dtype, copy=False) for values in (scores, q, t2))
        return Scored._make([*floats, outlier])


@dataclass(frozen=True, eq=False)
class Restorer:
    """Maps scores back to the nearest rows, in the original units."""

    weights: Array  # (n_components, n_features)
    offset: Array  # (2, n_features)

    @classmethod
    def of(cls, model: Model) -> Self:
        weights = model.components * model.scale
        if model.recipe.pca.whiten:
            weights *= np.sqrt(model.variances)[:, None]
        return cls(weights, model.offset)

    def restore(self, scores: Array, workspace: Workspace) -> tuple[Array]:
        """Return one array of float64 rows, which lasts until the workspace is next used."""
        check_finite(scores)
        rows = workspace.array("restored", (len(scores), self.weights.shape[1]), np.float64)
        np.matmul(scores, self.weights, out=rows)
        rows += self.offset[1]
        rows += self.offset[0]
        return (rows,)


def _projection(model: Model, dtype: np.dtype) -> Projection:
    high = model.offset[0].astype(dtype)
    low = (model.offset[0] - high) + model.offset[1]
    variances = model.variances
    inverses = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    whitening = np.sqrt(inverses) if model.recipe.pca.whiten else np.ones_like(variances)
    arrays = high, low, 1 / model.scale, model.components.T, inverses, whitening
    return Projection(*(np.array(array, dtype, order="C") for array in arrays))


def _suits_float32(model: Model) -> bool:
    """Whether the model's numbers fit float32, and no score is a fine difference of features."""
    varies = model.variances > 0
    variances = model.variances[varies]
    sizes = np.concatenate([np.sqrt(variances), model.scale])
    return bool(
        model.recipe.pca.precision == "auto"
        and 1e-10 < sizes.min() <= sizes.max() < 1e10
        and np.abs(model.offset).max() < 1e30
        and (variances > 1e-4 * drawn_on(model.components[varies], model.energies)).all()
    )
