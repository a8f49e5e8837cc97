"""A fitted model: the moments, what was solved from them, and how the rows were read."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from streampca.core import limits
from streampca.core.moments import Moments
from streampca.core.native import one_blas_thread
from streampca.core.precision import check_precision, check_range
from streampca.core.schema import Features
from streampca.core.spectrum import check_size, solve
from streampca.core.workspace import Array
from streampca.errors import Error, listing
from streampca.settings import Monitor, Pca, Reading


@dataclass(frozen=True)
class Recipe:
    """Everything that defines a model except its rows."""

    features: Features
    reading: Reading
    pca: Pca
    monitor: Monitor


@dataclass(frozen=True)
class Limits:
    """A row is an outlier when either statistic is above its limit."""

    kind: Literal["theory"]
    q: float
    t2: float


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    moments: Moments
    scale: Array  # (n_features,)
    components: Array  # (n_components, n_features), orthonormal rows
    spectrum: Array  # (n_features,): the variance of every direction, kept or not
    limits: Limits

    @classmethod
    def solved(cls, recipe: Recipe, moments: Moments) -> Self:
        """Fit from moments alone. Raises `Imprecise` if they must be taken again in float64."""
        check_size(moments.count, len(recipe.features), recipe.pca)
        _check_usable(moments, recipe.features)
        check_range(moments)
        with one_blas_thread():
            spectrum = solve(moments, recipe.pca)
        check_precision(moments, spectrum)
        confidence = recipe.monitor.confidence
        q = limits.q_limit(spectrum, confidence)
        t2 = limits.t2_limit(spectrum, moments.weight, confidence)
        components = spectrum.directions[: spectrum.n_components].copy()
        return cls(
            recipe, moments, spectrum.scale, components, spectrum.variances, Limits("theory", q, t2)
        )

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def variances(self) -> Array:
        """The variance along each component."""
        return self.spectrum[: self.n_components]

    @property
    def shares(self) -> Array:
        """Each component's share of the total variance."""
        return self.variances / float(self.spectrum.sum())

    @cached_property
    def means(self) -> Array:
        """Each group's mean, as high and low words: (n_groups, 2, n_features).

        Where a group never had a feature, the mean of all rows stands in.
        """
        means = self.moments.means
        return np.where(means.observed[:, None] > 0, means.values, self.moments.mean)

    @property
    def offsets(self) -> Array:
        """The point that each group's rows are measured from, shaped as `means`."""
        return self.means if self.recipe.pca.center else np.zeros_like(self.means)

    @property
    def energies(self) -> Array:
        """Each scaled feature's variance about the offset."""
        weight = self.moments.weight
        squares = self.moments.triangle.diagonal() + weight * (self.means - self.offsets)[0, 0] ** 2
        return np.asarray(squares / (weight - 1) / self.scale**2)

    @cached_property
    def id(self) -> str:
        """A digest of everything that decides a row's results."""
        pca = self.recipe.pca
        facts = [self.moments.count, pca.whiten, pca.normalize, self.limits.q, self.limits.t2]
        digest = hashlib.sha256()
        for array in (facts, self.offsets, self.scale, self.components, self.spectrum):
            digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()[:16]


def _check_usable(moments: Moments, features: Features) -> None:
    if moments.weight <= 1 + 1e-9:
        raise Error(
            f"The row weights add up to {moments.weight:.6g}, but a weight says how often its row "
            "occurs, so they must add up to more than 1. Multiply them by the number of rows."
        )
    if unseen := np.flatnonzero(~moments.means.observed.any(axis=0)).tolist():
        raise Error(
            f"No row has a value for {listing(map(features.name, unseen))}, so there is no mean "
            "to fill in. Leave such columns out with input.exclude."
        )
