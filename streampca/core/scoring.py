"""Apply a model to blocks: scores, `q`, `t2` and `outlier`, and scores back to rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streampca.core.batch import BadRow, Batch, check_finite
from streampca.core.model import Limits, Model
from streampca.core.project import Projected, Projection, project
from streampca.core.spectrum import drawn_on
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error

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
class GroupMeans:
    """A model's means, looked up by each row's label."""

    column: str | None
    places: dict[str, int]
    values: Array  # (n_groups, 2, n_features)

    @classmethod
    def of(cls, model: Model, values: Array) -> Self:
        places = {label: place for place, label in enumerate(model.moments.means.labels)}
        return cls(model.recipe.pca.center_by, places, values)

    def word(self, batch: Batch, word: int) -> Array:
        """The high (0) or low (1) word of each row's mean, ready to broadcast."""
        if not batch.groups:
            return np.asarray(self.values[0, word])
        labels, codes = batch.groups
        places = np.array([self.places.get(label, -1) for label in labels], int)[codes]
        if (places < 0).any():
            row = int(places.argmin())
            problem = f"The model has no mean for {self.column} = {labels[codes[row]]!r}, met"
            raise BadRow(row, problem, "Fit on rows that cover every group.")
        return np.asarray(self.values[places, word])


@dataclass(frozen=True, eq=False)
class Scorer:
    """What a worker needs of a model: O(n_features × n_components) memory.

    Rows go the cheapest way that suits the model. Any row for which that proves too coarse
    is done again, directly and in float64.
    """

    usual: Projection
    direct: bool
    exact: Projection
    means: GroupMeans
    limits: Limits
    missing: str
    normalize: bool
    dtype: np.dtype  # of the results

    @classmethod
    def of(cls, model: Model, dtype: np.dtype, missing: str = "error") -> Self:
        exact = _projection(model, np.dtype(np.float64))
        discards = model.n_components < len(model.spectrum)
        residual = model.spectrum[model.n_components :].sum() / model.spectrum.sum()
        narrow = dtype == np.float32 and _suits_float32(model) and (residual > 1e-5 or not discards)
        usual = _projection(model, dtype) if narrow else exact
        direct = bool(discards and residual < 3 * _TRUSTED[usual.basis.itemsize, False])
        means, normalize = GroupMeans.of(model, model.means), model.recipe.pca.normalize
        return cls(usual, direct, exact, means, model.limits, missing, normalize, dtype)

    @np.errstate(over="ignore", invalid="ignore")
    def score(self, batch: Batch, workspace: Workspace) -> Scored:
        """Score some rows. The results last until the workspace is next used.

        Under `missing: drop`, a row with a missing cell gets NaN, and is no outlier.
        """
        rows = batch.rows
        if batch.groups:
            rows = (rows - self.means.word(batch, 0)) - self.means.word(batch, 1)
        result = project(rows, self.usual, self.direct, workspace)
        scored = self._judged(result)
        if not (trusted := self._trusted(result)).all():
            doubtful = np.flatnonzero(~trusted)
            again = self._project_exactly(rows[doubtful], bool(batch.groups))
            if not np.isfinite(again.energy).all():
                check_finite(batch.rows, allow_nan=self.missing != "error")
            for whole, part in zip(scored, self._judged(again), strict=True):
                whole[doubtful] = part
        return scored

    def _project_exactly(self, rows: Array, centred: bool) -> Projected:
        if self.missing == "mean":
            rows = np.where(np.isnan(rows), 0.0 if centred else self.means.values[0, 0], rows)
        return project(rows, self.exact, True, Workspace())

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
        scores, energy, q, t2 = result
        if not self._discards:
            np.multiply(energy, 0, out=q)  # Zero, but NaN for a row that was not scored.
        if self.normalize:
            lengths = np.sqrt(np.einsum("ij,ij->i", scores, scores))
            scores /= np.where(lengths > 0, lengths, 1)[:, None]
        outlier = (q > self.limits.q) | (t2 > self.limits.t2)
        floats = (values.astype(self.dtype, copy=False) for values in (scores, q, t2))
        return Scored._make([*floats, outlier])


@dataclass(frozen=True, eq=False)
class Restorer:
    """Maps scores back to the nearest rows, in the original units."""

    weights: Array  # (n_components, n_features)
    offsets: GroupMeans

    @classmethod
    def of(cls, model: Model) -> Self:
        if model.recipe.pca.normalize:
            raise Error(
                "The model has pca.normalize=true, so its scores have lost their length and "
                "cannot be turned back into rows. Use a model without it."
            )
        weights = model.components * model.scale
        if model.recipe.pca.whiten:
            weights *= np.sqrt(model.variances)[:, None]
        return cls(weights, GroupMeans.of(model, model.offsets))

    def restore(self, batch: Batch, workspace: Workspace) -> tuple[Array]:
        """Return one array of float64 rows, which lasts until the workspace is next used.

        Null scores give rows of NaN.
        """
        rows = workspace.array("restored", (len(batch.rows), self.weights.shape[1]), np.float64)
        np.matmul(batch.rows, self.weights, out=rows)
        rows += self.offsets.word(batch, 1)
        rows += self.offsets.word(batch, 0)
        return (rows,)


def whitening(model: Model) -> Array:
    """The factor for each score. Whitened, a component without variance scores zero."""
    return (
        np.sqrt(_inverses(model.variances))
        if model.recipe.pca.whiten
        else np.ones(model.n_components)
    )


def _inverses(variances: Array) -> Array:
    return np.asarray(np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0))


def _projection(model: Model, dtype: np.dtype) -> Projection:
    # Grouped rows reach the kernel already centred.
    offset = model.offsets[0] * (not model.recipe.pca.center_by)
    high = offset[0].astype(dtype)
    low = (offset[0] - high) + offset[1]
    arrays = (
        high,
        low,
        1 / model.scale,
        model.components.T,
        _inverses(model.variances),
        whitening(model),
    )
    return Projection(*(np.array(array, dtype, order="C") for array in arrays))


def _suits_float32(model: Model) -> bool:
    """Whether the model's numbers fit float32, and no score is a fine difference of features."""
    varies = model.variances > 0
    variances = model.variances[varies]
    sizes = np.concatenate([np.sqrt(variances), model.scale])
    return bool(
        model.recipe.pca.precision == "auto"
        and not model.recipe.pca.center_by
        and 1e-10 < sizes.min() <= sizes.max() < 1e10
        and np.abs(model.offsets).max() < 1e30
        and (variances > 1e-4 * drawn_on(model.components[varies], model.energies)).all()
    )
