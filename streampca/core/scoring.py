"""Apply a model to blocks: scores, `q`, `t2` and `outlier`, and scores back to rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streampca.core.batch import Batch, cells_of, check_finite
from streampca.core.causes import Causes, rank, residuals
from streampca.core.centring import Centring, of_rows
from streampca.core.limits import Limits
from streampca.core.model import Model
from streampca.core.native import compiled
from streampca.core.project import Projected, Projection, project, project_sparse
from streampca.core.sizes import block_rows
from streampca.core.sparse import Sparse
from streampca.core.spectrum import drawn_on
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error

# `q` is trusted down to this share of its row's energy, by item size and `direct`.
_TRUSTED = {(4, False): 1e-2, (4, True): 1e-6, (8, False): 1e-6, (8, True): 0.0}
# Float32 squares near this have lost digits to underflow.
_UNDERFLOW = 1e-30
_NO_ROWS = np.zeros(0, int)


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
    missing: str
    normalize: bool
    dtype: np.dtype  # of the results

    @classmethod
    def of(cls, model: Model, dtype: np.dtype, missing: str = "error") -> Self:
        exact = _projection(model, model.centring)
        discards, residual = model.n_components < len(model.scale), model.tail.total / model.total
        narrow = working_dtype(model, dtype) == np.float32
        usual = _projection(model, exact.centring.astype(dtype)) if narrow else exact
        direct = bool(discards and residual < 3 * _TRUSTED[usual.basis.itemsize, False])
        return cls(usual, direct, exact, model.limits, missing, model.recipe.pca.normalize, dtype)

    @np.errstate(over="ignore", invalid="ignore")
    def score(self, batch: Batch, workspace: Workspace) -> Scored:
        """Score some rows. The results last until the workspace is next used.

        Under `missing: drop`, a row with a missing cell gets NaN, and is no outlier.
        """
        if isinstance(batch.rows, Sparse):
            result, direct = project_sparse(batch, self.usual), False
        else:
            result, direct = project(batch, self.usual, self.direct, workspace), self.direct
        scored, doubtful = self._judged(result, direct)
        allows_gaps = self.missing != "error"
        for some, dense in self.dense_rows(batch, doubtful) if len(doubtful) else ():
            if (np.isinf(dense.rows) if allows_gaps else ~np.isfinite(dense.rows)).any():
                check_finite(batch.rows, allows_gaps)
            for whole, part in zip(scored, self._judged(self._exactly(dense))[0], strict=True):
                whole[some] = part
        return scored

    def check(self, batch: Batch) -> None:
        """Raise for any row that `score` would refuse."""
        self.exact.centring.places(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(cells_of(batch.rows).sum()):
                check_finite(batch.rows, allow_nan=self.missing != "error")

    def causes(self, batch: Batch, which: Array, count: int) -> Causes:
        """Find the features that add most to the residuals of some rows."""
        features, shares = np.full((len(which), count), -1), np.full((len(which), count), np.nan)
        done = 0
        for some, dense in self.dense_rows(batch, which) if self._discards else ():
            own, done = slice(done, done + len(some)), done + len(some)
            rank(residuals(dense, self.exact)[1], features[own], shares[own])
        return Causes(which, features, shares)

    def dense_rows(self, batch: Batch, which: Array) -> Iterator[tuple[Array, Batch]]:
        """Copy some rows, a quarter of a block at a time."""
        step = max(block_rows(len(self.exact.basis), 8) // 4, 1)
        for low in range(0, len(which), step):
            some = batch.take(which[low : low + step])
            rows = some.rows.dense() if isinstance(some.rows, Sparse) else some.rows
            yield which[low : low + step], some._replace(rows=rows)

    def _exactly(self, batch: Batch) -> Projected:
        if not (self.missing == "mean" and batch.has_gaps):
            return project(batch, self.exact, True, Workspace())
        t, left = residuals(batch, self.exact)
        q, t2 = np.einsum("ij,ij->i", left, left), t**2 @ self.exact.inverse_variances
        return Projected(t * self.exact.whitening, q, q.copy(), t2)

    @property
    def _discards(self) -> bool:
        n_features, n_components = self.exact.basis.shape
        return bool(n_components < n_features)

    def _judged(self, result: Projected, direct: bool = True) -> tuple[Scored, Array]:
        """Return the results, and which rows must be done again."""
        scores, energy, q, t2 = result
        if self.normalize:
            lengths = np.sqrt(np.einsum("ij,ij->i", scores, scores))
            scores /= np.where(lengths > 0, lengths, 1)[:, None]
        outlier, doubtful = np.empty((2, len(q)), bool)
        bounds = np.array([_TRUSTED[q.itemsize, direct], self.limits.q, self.limits.t2], q.dtype)
        count = _judge(energy, q, t2, self._discards, bounds, outlier, doubtful)
        floats = (values.astype(self.dtype, copy=False) for values in (scores, q, t2))
        return Scored._make([*floats, outlier]), np.flatnonzero(doubtful) if count else _NO_ROWS


@compiled(allocates=False)
def _judge(
    energy: Array,
    q: Array,
    t2: Array,
    discards: bool,
    bounds: Array,
    outlier: Array,
    doubtful: Array,
) -> int:
    """Written so that NaN and infinity are doubtful. Returns how many rows are."""
    count, least = 0, q.dtype.type(_UNDERFLOW)
    share, most_q, most_t2 = bounds[0], bounds[1], bounds[2]
    for i in range(len(q)):
        if discards:
            doubtful[i] = not q[i] > share * energy[i] + least
        else:
            doubtful[i] = not ((energy[i] > least) & (energy[i] < np.inf))
            q[i] = energy[i] * 0  # Zero, but NaN for a row that was not scored.
        outlier[i] = (q[i] > most_q) | (t2[i] > most_t2)
        count += doubtful[i]
    return count


@dataclass(frozen=True, eq=False)
class Restorer:
    """Maps scores back to the nearest rows, in the original units."""

    weights: Array  # (n_components, n_features)
    centring: Centring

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
        return cls(weights, model.centring)

    def restore(self, batch: Batch, workspace: Workspace) -> tuple[Array]:
        """Return one array of float64 rows, which lasts until the workspace is next used.

        Null scores give rows of NaN.
        """
        rows = workspace.array("restored", (len(batch.rows), self.weights.shape[1]), np.float64)
        np.matmul(batch.rows, self.weights, out=rows)
        places = self.centring.places(batch)
        rows += of_rows(self.centring.low, places)
        rows += of_rows(self.centring.high, places)
        return (rows,)


def working_dtype(model: Model, dtype: np.dtype) -> np.dtype:
    """The precision in which most rows of this type are scored."""
    resolved = model.tail.total > 1e-5 * model.total or model.n_components == len(model.scale)
    return dtype if dtype == np.float32 and resolved and _suits_float32(model) else np.dtype(float)


def whitening(model: Model) -> Array:
    """The factor for each score. Whitened, a component without variance scores zero."""
    return (
        np.sqrt(inverses(model.variances))
        if model.recipe.pca.whiten
        else np.ones(model.n_components)
    )


def inverses(variances: Array) -> Array:
    return np.asarray(np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0))


def _projection(model: Model, centring: Centring) -> Projection:
    arrays = model.components.T, inverses(model.variances), whitening(model)
    return Projection(
        centring, *(np.array(each, centring.gain.dtype, order="C") for each in arrays)
    )


def _suits_float32(model: Model) -> bool:
    """Whether the model's numbers fit float32, and no score is a fine difference of features."""
    varies = model.variances > 0
    variances = model.variances[varies]
    sizes = np.concatenate([np.sqrt(variances), model.scale])
    return bool(
        model.recipe.pca.precision == "auto"
        and 1e-10 < sizes.min() <= variances.max() ** 0.5 < 1e10
        and model.scale.max() < 1e25
        and np.abs(model.offsets).max() < 1e30
        and (variances > 1e-4 * drawn_on(model.components[varies], model.problem.energies)).all()
    )
