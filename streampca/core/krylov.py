"""The Krylov route: leading eigenpairs of a covariance that is known only by its products.

Each step adds the residuals of the best vectors so far to a basis, which makes it a block Krylov
space, and takes the best vectors within that. A full basis restarts from its best half.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.core.eigen import orthonormal
from streampca.core.model import Route
from streampca.core.spectrum import RESOLVED, Problem, Spectrum, Tail
from streampca.core.workspace import Array
from streampca.errors import Error

MOST_PRODUCTS = 600
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Of ‖Cz − λz‖ / λ, by the input's item size. It bounds λ's error however close the next one is.
_TOLERANCE = {4: 3e-6, 8: 5e-10}
_FLOAT32_NOISE = 5e-7  # as a share of the largest variance
_ROUGH_SHARE = 1e-2  # of the variance: a tail of more can be probed in float32
_PATIENCE = 25  # float32 products in which the residuals must halve
_BASIS_CELLS = 1 << 24
_FIRST_GUESS = 20  # of the count that a share of the variance needs
PROBES = 64


class Operator(NamedTuple):
    """The passes over the rows that the solver may ask for."""

    times: Callable[[Array, np.dtype], Array]  # the covariance times each row of a matrix
    along: Callable[[Array, np.dtype], Array]  # the variance along each row, for half that work
    residual: Callable[[Array], float]  # the variance outside some components
    reserve: Callable[[int], None]  # raises unless there is memory to find so many


def block_size(count: int, n_features: int) -> int:
    """Spare vectors speed convergence, and whole vector registers cost no more than part."""
    return min(max(-(-(count + 12) // 16) * 16, 32), n_features)


def basis_size(count: int, n_features: int) -> int:
    block = block_size(count, n_features)
    return min(min(max(_BASIS_CELLS // n_features // block, 3), 12) * block, n_features)


class _Pairs(NamedTuple):
    values: Array
    vectors: Array
    residuals: Array  # Cz − λz


class _Basis:
    """Orthonormal rows, their products, and the covariance within their span."""

    def __init__(self, capacity: int, n_features: int) -> None:
        self._rows, self._images = np.empty((2, capacity, n_features))
        self._within = np.empty((capacity, capacity))
        self.capacity, self.size = capacity, 0

    @property
    def rows(self) -> Array:
        return np.asarray(self._rows[: self.size])

    def add(self, rows: Array, images: Array) -> None:
        new, self.size = slice(self.size, self.size + len(rows)), self.size + len(rows)
        self._rows[new], self._images[new] = rows, images
        self._within[new, : self.size] = images @ self.rows.T
        values, turns = np.linalg.eigh(self._within[: self.size, : self.size], "L")
        self.values, self._turns = values[::-1], np.ascontiguousarray(turns.T[::-1])

    def best(self, count: int) -> _Pairs:
        values, turns = self.values[:count], self._turns[:count]
        vectors, residuals = turns @ self.rows, turns @ self._images[: self.size]
        residuals -= values[:, None] * vectors
        return _Pairs(values, vectors, residuals)

    def shrink(self, count: int) -> None:
        for whole in (self._rows, self._images):
            for low in range(0, whole.shape[1], 4096):  # In strips, to need no copy.
                strip = whole[: self.size, low : low + 4096]
                strip[:count] = self._turns[:count] @ strip
        self._within[:count, :count], self.size = np.diag(self.values[:count]), count


class Search:
    """Converged components are set aside, which lets far smaller ones be resolved after them."""

    def __init__(self, problem: Problem, operator: Operator, dtype: np.dtype) -> None:
        self._problem, self._operator, self._m = problem, operator, len(problem.scale)
        self._tolerance = _TOLERANCE[dtype.itemsize]
        self._dtype = dtype if problem.pca.precision == "auto" else _FLOAT64
        self._precision = self._dtype.name
        self._rough = self._dtype  # for estimates
        self._random = np.random.default_rng(0)
        self._found, self._variances, self._errors = (
            np.zeros((0, self._m)),
            np.zeros(0),
            np.zeros(0),
        )
        self._products = 0
        self._is_share = isinstance(problem.pca.n_components, float)
        first = min(_FIRST_GUESS, problem.rank)
        self._wanted = first if self._is_share else problem.count(self._variances)

    def solve(self) -> tuple[Spectrum, Route]:
        spare = np.zeros((0, self._m))
        while len(self._found) < self._wanted:
            spare = self._converge(spare)
        tail = self._tail(spare)
        spectrum = self._problem.spectrum(self._variances, self._found, tail)
        errors = tuple(self._errors[: len(spectrum.variances)].tolist())
        return spectrum, Route("krylov", self._precision, self._products, errors)

    def _converge(self, start: Array) -> Array:
        """Iterate until something changes, and return the best vectors to go on from."""
        count, room = self._wanted - len(self._found), self._m - len(self._found)
        self._operator.reserve(self._wanted)
        width = min(block_size(count, self._m), room)
        basis = _Basis(min(basis_size(count, self._m), room), self._m)
        missing = max(width - len(start), 0)
        block = np.vstack([start[:width], self._random.standard_normal((missing, self._m))])
        history: list[float] = []
        while True:
            block = self._orthogonal(block[: basis.capacity - basis.size], basis.rows)
            images = self._times(block, self._found)
            if not np.isfinite(images).all() and self._dtype == _FLOAT32:
                self._dtype = self._rough = _FLOAT64
                return start
            basis.add(block, images)
            pairs = basis.best(width)
            norms = np.linalg.norm(pairs.residuals, axis=1)
            if self._is_share and not self._recount(basis.values, norms, count):
                return pairs.vectors
            if (done := self._judge(pairs, norms, history)) is not None:
                return pairs.vectors[done:]
            if basis.size == basis.capacity or basis.size + width > basis.capacity < room:
                basis.shrink(min(max(basis.capacity // 2, width), basis.capacity - 1))
            block = pairs.residuals

    def _recount(self, values: Array, norms: Array, planned: int) -> bool:
        """Settle how many components the share needs. Return whether the `planned` ones suffice."""
        problem, done = self._problem, len(self._found)
        known = np.concatenate([self._variances, values[:planned].clip(0)])
        short = self._shortfall(known)
        self._wanted = max(problem.count(known), done + 1) if short < 0 else done + planned
        settled = (norms[:planned] <= 1e-2 * values[:planned].clip(RESOLVED * values[0])).all()
        if short < 0 or not settled or self._wanted >= problem.rank:
            return True
        # No later variance is larger than the last, so at least this many more are needed.
        more = math.ceil(short / known[-1]) if known[-1] > RESOLVED * values[0] else 1
        self._operator.reserve(min(self._wanted + more, problem.rank))
        self._wanted = min(self._wanted + max(more, self._wanted // 2), problem.rank)
        return False

    def _shortfall(self, variances: Array) -> float:
        """How much variance is still to be explained. With a count to find, none."""
        share = self._problem.pca.n_components
        return share * self._problem.total - variances.sum() if isinstance(share, float) else -1.0

    def _judge(self, pairs: _Pairs, norms: Array, history: list[float]) -> int | None:
        """Return how many components were set aside, or None to go on iterating."""
        count = self._wanted - len(self._found)
        values, norms = pairs.values[:count], norms[:count]
        empty = np.maximum(values, norms) <= self._problem.floors(pairs.vectors[:count])
        if not empty.all():
            count = max(int(np.count_nonzero(values > 10 * RESOLVED * values[0])), 1)
        sizes = np.abs(values[:count]).clip(np.finfo(float).tiny)
        errors = np.divide(norms[:count], sizes, out=np.zeros(count), where=~empty[:count])
        history.append(float(errors.max()))
        if self._dtype == _FLOAT32:
            # Whatever float32 achieves, the residuals that count are measured in float64.
            allowed = np.maximum(self._tolerance / 2 * sizes, _FLOAT32_NOISE * values[0])
            stalled = min(history[-_PATIENCE:]) > min(history[:-_PATIENCE], default=np.inf) / 2
            if not ((norms[:count] <= allowed).all() or stalled or empty.all()):
                return None
            self._dtype = _FLOAT64
            return 0
        if history[-1] > self._tolerance:
            if self._products >= MOST_PRODUCTS:
                raise self._failure(errors)
            return None
        # One more product, already paid for, damps what is left of the smaller directions.
        inverses = np.divide(1, sizes, out=np.zeros(count), where=~empty[:count])
        polished = pairs.vectors[:count] + pairs.residuals[:count] * inverses[:, None]
        polished = orthonormal(_outside(polished, self._found))
        self._found = np.vstack([self._found, polished])
        self._variances = np.r_[self._variances, values[:count].clip(0)]
        self._errors = np.r_[self._errors, errors]
        if self._shortfall(self._variances) >= 0 and not empty.all():
            self._wanted = min(max(self._wanted, len(self._found) + 1), self._problem.rank)
        return count

    def _failure(self, errors: Array) -> Error:
        return Error(
            f"The krylov solver has not converged after {self._products:,} passes: the residual of "
            f"pc{len(self._found) + errors.argmax() + 1} is {errors.max():.1e} of its variance, "
            f"not {self._tolerance:.0e}. Its neighbours are nearly tied with it. Ask for another "
            "number of components, or set pca.solver to covariance or gram."
        )

    def _orthogonal(self, block: Array, basis: Array) -> Array:
        lengths = np.linalg.norm(block, axis=1, keepdims=True)
        block = block / np.where(lengths > 0, lengths, 1)
        # Rows that repeat each other or the basis turn into random ones.
        block += self._random.random(block.shape) * 1e-13 - 5e-14
        for _ in range(2):
            block = orthonormal(_outside(_outside(block, self._found), basis))
        return block

    def _times(self, block: Array, known: Array) -> Array:
        self._products += 1
        images = self._operator.times(block, self._dtype)
        with np.errstate(invalid="ignore"):
            return _outside(_outside(images, known), known)

    def _tail(self, spare: Array) -> Tail:
        """Measure the discarded total, and estimate its spread with random probes."""
        problem, found, m = self._problem, self._found, self._m
        total = problem.total - self._variances.sum()
        if len(found) < problem.rank and total < RESOLVED * problem.total:
            total = self._operator.residual(found)
        if len(found) >= problem.rank or total <= problem.rounding(found) / 10:
            return Tail.listed(np.zeros(0))
        if m <= 4 * PROBES:  # Then every direction can be probed.
            spare, probes = spare[:0], np.eye(m)
        else:
            spare = orthonormal(_outside(spare, found))
            probes = self._random.choice([-1.0, 1.0], (PROBES, m)) / np.sqrt(PROBES)
        if m > 4 * PROBES and max(_ROUGH_SHARE * problem.total, 1e-20) < total < 1e20:
            self._dtype = self._rough
        known = np.vstack([found, spare])
        once = self._times(_outside(_outside(probes, known), known), known) / total
        self._products += 1
        along = self._operator.along(np.vstack([spare, once]), self._dtype)
        nearest, squares = along[: len(spare)], np.sum(once**2)
        cubes = along[len(spare) :].sum() / total
        nearest, rest = np.sort(nearest[nearest > 1e-12 * total])[::-1], total - nearest.sum()
        if rest <= 1e-9 * total:  # The probes have met nothing but rounding.
            return Tail.listed(nearest * (total / nearest.sum()))
        # One variance many times over has the same squares and cubes; dust makes up the sum.
        typical = min(total * cubes / squares, rest) if min(cubes, squares) > 0 else rest
        bulk = min(total**2 * squares / typical, rest)
        variances = np.r_[nearest, typical, typical * 1e-9]
        counts = np.r_[np.ones(len(nearest)), bulk / typical, (rest - bulk) / typical * 1e9]
        return Tail(variances[counts > 0], counts[counts > 0])


def _outside(rows: Array, span: Array) -> Array:
    return np.asarray(rows - (rows @ span.T) @ span) if len(span) else rows
