"""A fitted model: its components, what they were solved from, and how the rows were read."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from streampca.core import covariance, limits
from streampca.core.centring import Centring
from streampca.core.limits import Limits
from streampca.core.moments import Margins, Moments
from streampca.core.native import one_blas_thread
from streampca.core.precision import check_range
from streampca.core.scaling import scale_of
from streampca.core.schema import Features
from streampca.core.spectrum import Problem, Spectrum, Tail, check_size
from streampca.core.workspace import Array
from streampca.errors import Error, listing
from streampca.settings import Limiting, Pca, Reading

Solver = Literal["covariance", "gram", "krylov"]


@dataclass(frozen=True)
class Recipe:
    """Everything that defines a model except its rows."""

    features: Features
    reading: Reading
    pca: Pca
    monitor: Limiting

    def problem(self, margins: Margins) -> Problem:
        """Set the problem for a solver, or raise if these rows make none."""
        check_size(margins.count, len(self.features), self.pca)
        _check_usable(margins, self.features)
        problem = Problem(margins, scale_of(margins, self.features, self.pca), self.pca)
        problem.check()
        return problem


@dataclass(frozen=True)
class Route:
    """How a model was solved."""

    solver: Solver
    precision: str  # of the products
    products: int = 0  # for krylov: how many it took, and each component's ‖Cz − λz‖ / λ
    residuals: tuple[float, ...] = ()

    @classmethod
    def through(cls, moments: Moments) -> Self:
        return cls("covariance", "float32" if moments.audit.any() else "float64")


@dataclass(frozen=True)
class Account:
    """What became of the rows that a fit read. It names features, but no file."""

    counts: dict[str, int] = field(default_factory=dict)
    missing_cells: dict[str, int] = field(default_factory=dict)

    def merge(self, other: Self) -> Self:
        counts = Counter(self.counts) + Counter(other.counts)
        gaps = Counter(self.missing_cells) + Counter(other.missing_cells)
        return type(self)(dict(counts), dict(gaps.most_common()))


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    margins: Margins
    moments: Moments | None  # only the covariance route has them
    scale: Array  # (n_features,)
    components: Array  # (n_components, n_features), orthonormal rows
    variances: Array  # (n_components,)
    tail: Tail
    limits: Limits
    route: Route
    account: Account = Account()

    @classmethod
    def solved(
        cls, recipe: Recipe, moments: Moments, reserve: covariance.Reserve = lambda _: None
    ) -> Self:
        """Fit from moments alone. Raises `Imprecise` if they must be taken again in float64."""
        check_range(moments)
        problem = recipe.problem(moments.margins)
        with one_blas_thread():
            spectrum = covariance.solve(moments, problem, reserve)
        return cls.of(recipe, problem, spectrum, Route.through(moments), moments)

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        problem: Problem,
        spectrum: Spectrum,
        route: Route,
        moments: Moments | None = None,
    ) -> Self:
        """A model with the limits of theory."""
        bounds = limits.theory(problem, spectrum, recipe.monitor.confidence)
        return cls(recipe, problem.margins, moments, problem.scale, *spectrum, bounds, route)

    def stored_moments(self, purpose: str, name: object = "The model") -> Moments:
        if self.moments is None:
            raise Error(
                f"{name} was solved by {self.route.solver}, which keeps no moments, and {purpose} "
                "needs them. Fit all the rows together, or fit with pca.solver=covariance."
            )
        return self.moments

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def spectrum(self) -> Array:
        """The kept variances, and then the discarded ones. With moments, one for each feature."""
        listed = np.concatenate([self.variances, self.tail.variances])
        return np.pad(listed, (0, max(len(self.scale) - len(listed), 0) if self.moments else 0))

    @property
    def known_spectrum(self) -> Array:
        """As `spectrum`, without the krylov route's estimates of the discarded variances."""
        return self.variances if self.route.solver == "krylov" else self.spectrum

    @property
    def total(self) -> float:
        return float(self.variances.sum()) + self.tail.total

    @property
    def shares(self) -> Array:
        """Each component's share of the total variance."""
        return self.variances / self.total

    @property
    def offsets(self) -> Array:
        """What each group's rows are measured from, in two words: (n_groups, 2, n_features)."""
        means = self.margins.group_means
        return means if self.recipe.pca.center else np.zeros_like(means)

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.margins, self.scale, self.recipe.pca)

    @property
    def centring(self) -> Centring:
        return Centring.of(self.margins, self.scale, self.recipe.pca)

    @property
    def regressions(self) -> Array:
        """How each feature moves, in its own units, with one deviation of each score."""
        return np.asarray(self.components * self.scale * np.sqrt(self.variances)[:, None])

    def leading(self, component: int, count: int = 3) -> dict[str, float]:
        """A component's largest entries, by their features' names."""
        z, name = self.components[component], self.recipe.features.name
        sizes, last = abs(z), -min(count, len(z))
        large = np.flatnonzero(sizes >= np.partition(sizes, last)[last])
        largest = large[np.argsort(-sizes[large], kind="stable")][:count]
        return {name(j): float(z[j]) for j in largest.tolist()}

    @cached_property
    def id(self) -> str:
        """A digest of everything that decides a row's results."""
        pca = self.recipe.pca
        facts = [self.margins.count, pca.whiten, pca.normalize, self.limits.q, self.limits.t2]
        digest = hashlib.sha256()
        for array in (facts, self.offsets, self.scale, self.components, self.spectrum):
            digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()[:16]


def _check_usable(margins: Margins, features: Features) -> None:
    if not np.isfinite(margins.squares).all():
        raise Error(
            "Some values are too large to square in float64 (beyond about 1e150). "
            "Rescale them, or remove them if they mark missing cells."
        )
    if margins.weight <= 1 + 1e-9:
        raise Error(
            f"The row weights add up to {margins.weight:.6g}, but a weight says how often its row "
            "occurs, so they must add up to more than 1. Multiply them by the number of rows."
        )
    if unseen := np.flatnonzero(~margins.means.observed.any(axis=0)).tolist():
        raise Error(
            f"No row has a value for {listing(map(features.name, unseen))}, so there is no mean "
            "to fill in. Leave such columns out with input.exclude."
        )
