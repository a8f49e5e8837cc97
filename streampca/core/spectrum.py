"""Principal directions and their variances: the rules that every solver shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streampca.core.eigen import ROUNDING
from streampca.core.moments import Margins
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.settings import Pca

# Entries of a component this close in size are tied, so that rounding cannot flip its sign.
_TIE = 1e-5
# A symmetric eigensolver errs by a few 1e-16 of the largest variance, and so resolves this share.
RESOLVED = 1e-5


class Tail(NamedTuple):
    """The discarded directions: so many of each variance. An estimated count need not be whole."""

    variances: Array
    counts: Array

    @classmethod
    def listed(cls, variances: Array) -> Self:
        positive = variances[variances > 0]
        return cls(positive, np.ones(len(positive)))

    @property
    def total(self) -> float:
        return float(self.variances @ self.counts)


class Spectrum(NamedTuple):
    components: Array  # (n_components, n_features), orthonormal rows
    variances: Array  # (n_components,), falling; exactly zero under the rounding floor
    tail: Tail


@dataclass(frozen=True, eq=False)
class Problem:
    """What is asked of a solver, and what is known of the scaled rows before it starts."""

    margins: Margins
    scale: Array
    pca: Pca

    @cached_property
    def spreads(self) -> Array:
        """Each scaled feature's variance."""
        return np.asarray(self.margins.variances / self.scale**2)

    @cached_property
    def offset(self) -> Array:
        """Uncentred, the matrix to decompose is the covariance plus offset·offsetᵀ."""
        if self.pca.center:
            return np.zeros(len(self.scale))
        weight = self.margins.weight
        return np.asarray(self.margins.mean[0] / self.scale * np.sqrt(weight / (weight - 1)))

    @cached_property
    def energies(self) -> Array:
        return np.asarray(self.spreads + self.offset**2)

    @property
    def total(self) -> float:
        return float(self.energies.sum())

    @property
    def rank(self) -> int:
        """The most directions that the rows can span."""
        free = self.margins.count - self.pca.center * len(self.margins.means.labels)
        return min(free, len(self.scale))

    def check(self) -> None:
        if not self.energies.any():
            within = " within their groups" if self.pca.center_by else ""
            raise Error(
                f"All {self.margins.count:,} rows are the same{within}, so there is no variance "
                "to explain. Check input.path and input.columns."
            )

    def count(self, variances: Array) -> int:
        """How many components to keep, of directions with these falling variances."""
        wanted = self.pca.n_components
        if wanted is None:
            return min(self.margins.count, len(self.scale))
        if isinstance(wanted, int):
            return wanted
        enough = np.searchsorted(np.cumsum(variances), wanted * self.total, side="right") + 1
        return int(min(enough, np.count_nonzero(variances)))

    def needs_grading(self, variances: Array, narrow: bool) -> bool:
        """Whether a symmetric eigensolver's error, though above the floor, could matter.

        Less is promised of `narrow` input, which is float32.
        """
        d, spanned = self.count(variances), variances[: self.rank]
        if self.energies.max() <= 16 * self._least_spread:
            return False
        smallest = min(spanned[:d].min(), spanned[d:].sum() / 10 if d < len(spanned) else np.inf)
        return bool(smallest < RESOLVED * (1e-4 if narrow else 1) * variances[0])

    def spectrum(self, variances: Array, directions: Array, tail: Tail | None = None) -> Spectrum:
        """Finish a solve. Without a `tail`, the variances are all; the directions need not be."""
        floors = np.full(len(variances), self._noise.min())
        floors[: len(directions)] = self.floors(directions)
        unlisted = self._noise.sum() - floors[: len(directions)].sum()
        if variances[len(directions) :].sum() <= unlisted:
            floors[len(directions) :] = np.inf
        variances = np.where(variances > floors, variances, 0.0)
        variances[self.rank :] = 0
        order = np.argsort(-variances[: len(directions)], kind="stable")
        variances[: len(order)] = variances[order]
        d = min(self.count(variances), len(directions))
        if d < len(directions) or (order != np.arange(d)).any():
            directions = directions[order[:d]]
        directions = np.ascontiguousarray(directions)
        _fix_signs(directions)
        return Spectrum(directions, variances[:d], tail or Tail.listed(variances[d:]))

    def floors(self, directions: Array) -> Array:
        """The variance that rounding alone could give each direction."""
        return drawn_on(directions, self._noise)

    def rounding(self, components: Array) -> float:
        """The residual that rounding alone could give a row, with room to spare."""
        discarded = max(self._noise.sum() - self.floors(components).sum(), 0.0)
        return float(10 * discarded + (len(self.scale) * 1e-15) ** 2 * self.total)

    @cached_property
    def _least_spread(self) -> float:
        return float(self.spreads[self.spreads > 0].min()) if self.spreads.any() else 0.0

    @cached_property
    def _noise(self) -> Array:
        """The variance that rounding alone could give each feature."""
        m, spreads = len(self.scale), np.maximum(self.spreads, self._least_spread)
        return np.asarray(m * ROUNDING * spreads + (m * 1e-15) ** 2 * self.energies)


def drawn_on(directions: Array, amounts: Array) -> Array:
    """Return Σᵢ zᵢ²·amountᵢ for each direction z: how much of each feature's amount it holds."""
    shares: Array = np.einsum("ji,ji,i->j", directions, directions, amounts)
    return shares


def check_size(n_samples: int | None, n_features: int, pca: Pca) -> None:
    """Refuse data too small for the fit. `n_samples` is None while it is unknown."""
    if n_samples is not None and n_samples < 2:
        held = "only 1 sample (row)" if n_samples else "no rows"
        raise Error(f"The input has {held} to fit, and PCA needs at least two. Check input.path.")
    most = min(n_samples or n_features, n_features)
    if isinstance(pca.n_components, int) and pca.n_components > most:
        limit = "features" if most == n_features else "rows"
        raise Error(
            f"pca.n_components is {pca.n_components:,}, but the input has only {most:,} {limit}. "
            f"Ask for at most {most:,}, or for a share of the variance such as 0.95."
        )


def _fix_signs(directions: Array) -> None:
    """Make each direction's largest entry positive; among ties, the first."""
    step = max((1 << 20) // directions.shape[1], 1)
    for low in range(0, len(directions), step):
        some = directions[low : low + step]
        sizes = np.abs(some)
        first = np.argmax(sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True), axis=1)
        some *= np.sign(some[np.arange(len(some)), first])[:, None]
