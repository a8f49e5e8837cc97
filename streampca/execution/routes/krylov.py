"""The Krylov route: one pass for the margins, and then one for each product."""

import math
import operator
from functools import partial

import numpy as np

from streampca.core import krylov
from streampca.core.batch import Batch
from streampca.core.centring import Centring
from streampca.core.margins import margins_of
from streampca.core.model import Model, Recipe
from streampca.core.moments import Margins
from streampca.core.native import one_blas_thread
from streampca.core.products import ProductSum, SquareSum, residual_squares
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.execution.memory import GROUP_BYTES
from streampca.execution.routes import common
from streampca.execution.routes.common import Fit
from streampca.execution.scan import Part, Scan

Sum = type[ProductSum] | type[SquareSum]


def fit(scan: Scan, recipe: Recipe) -> Fit:
    if not scan.rereadable:
        raise Error("The krylov solver reads the rows many times, but X can be read only once.")
    footprint, room = scan.plan.footprint, math.inf
    if scan.request.center_by:
        own = GROUP_BYTES + 32 * footprint.n_features
        room = own + scan.plan.budget.spare(footprint.margins(), copies=16)
    first = scan.fold(partial(_margins, room), Margins.merge, "Finding means", footprint.margins())
    common.check_enough(first.value.count, first.tally, recipe)
    problem = recipe.problem(first.value)
    passes = _Passes(scan, problem.margins, Centring.for_fit(problem))
    times, along = partial(passes.summed, ProductSum), partial(passes.summed, SquareSum)
    asked = krylov.Operator(times, along, passes.residual, passes.reserve)
    with one_blas_thread():
        spectrum, route = krylov.Search(problem, asked, footprint.dtype).solve()
    model = Model.of(recipe, problem, spectrum, route)
    return Fit(common.with_limits_from_pass(scan, model), first.tally, first.lengths)


class _Passes:
    def __init__(self, scan: Scan, margins: Margins, centring: Centring) -> None:
        self._scan, self._margins, self._centring = scan, margins, centring
        self._count = 0

    def reserve(self, n_components: int) -> None:
        groups = len(self._margins.means.labels)
        self._demand = self._scan.plan.footprint.iterating(groups, n_components)
        self._scan.reserve(self._demand)

    def summed(self, kind: Sum, vectors: Array, dtype: np.dtype) -> Array:
        self._count += 1
        columns = np.ascontiguousarray(vectors.T, dtype)
        work = partial(_product, kind, self._centring.astype(dtype), columns)
        title, ledger = f"Product {self._count}", self._scan.ledger(kind.__name__, columns)
        total = self._scan.fold(work, operator.add, title, self._demand, ledger).value
        return np.asarray(np.divide(total.T, self._margins.weight - 1, order="C"))

    def residual(self, components: Array) -> float:
        work = partial(_residual, self._centring, components)
        ledger = self._scan.ledger("residuals", components)
        total = self._scan.fold(work, operator.add, "Summing residuals", self._demand, ledger).value
        return float(total / (self._margins.weight - 1))


def _margins(room: float, part: Part) -> Margins:
    imputes = part.reader.request.reading.missing == "mean"
    total = Margins.empty(len(part.reader.source.schema.features))

    def add(batch: Batch) -> None:
        nonlocal total
        total = total.merge(margins_of(batch, imputes, part.workspace))
        common.check_room(total.means.nbytes, room)

    part.feed(add)
    return total


def _product(kind: Sum, centring: Centring, vectors: Array, part: Part) -> Array:
    products = kind(centring, vectors, part.workspace)
    part.feed(products.add)
    return products.total()


def _residual(centring: Centring, components: Array, part: Part) -> float:
    sums: list[float] = []
    part.feed(
        lambda rows: sums.append(residual_squares(rows, centring, components, part.workspace))
    )
    return math.fsum(sums)
