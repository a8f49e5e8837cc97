"""The Gram route: one pass turns the rows into panels of columns, and the rest read those."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.core import calibration, gram
from streampca.core.accumulate import Accumulator
from streampca.core.batch import BadRow, Batch
from streampca.core.centring import Centring
from streampca.core.margins import margins_of
from streampca.core.model import Model, Recipe, Route
from streampca.core.moments import Margins, Moments
from streampca.core.native import one_blas_thread
from streampca.core.precision import Imprecise, first_precision
from streampca.core.scoring import inverses
from streampca.core.sizes import panel_width
from streampca.core.spectrum import Problem
from streampca.core.workspace import Array
from streampca.execution.budget import Demand
from streampca.execution.progress import Progress
from streampca.execution.reduction import T, Worker
from streampca.execution.routes import common
from streampca.execution.routes.common import Fit
from streampca.execution.routes.panels import Panels, Spool
from streampca.execution.scan import Scan

_ROWS_IF_UNKNOWN = 2_000
_MOST_TASKS = 32


def fit(scan: Scan, recipe: Recipe) -> Fit:
    footprint, m = scan.plan.footprint, len(recipe.features)
    with scan.runtime.scratch("panels", shared=True) as stage, one_blas_thread():
        width = panel_width(footprint.rows or _ROWS_IF_UNKNOWN, m)
        ledger = scan.ledger("panels", stage=stage)
        spool = Spool(stage.folder, m, width, footprint.dtype)
        first = scan.fold(spool.write, operator.add, "Reading", footprint.spooling(), ledger)
        panels = Panels.of(spool, first.value)
        common.check_enough(panels.n_rows, first.tally, recipe)
        model = _Solver(scan, panels).model(recipe)
    return Fit(model, first.tally, first.lengths)


@dataclass(frozen=True)
class _Solver:
    scan: Scan
    panels: Panels

    def model(self, recipe: Recipe) -> Model:
        footprint, n = self.scan.plan.footprint, self.panels.n_rows
        imputes = self.scan.request.reading.missing == "mean"
        demand = self._summing(footprint.dtype)
        parts = self._over(
            partial(_margins, self.panels, imputes), operator.add, "Finding means", demand
        )
        problem = recipe.problem(Margins.beside(parts))
        del parts
        centring = Centring.for_fit(problem)
        first = first_precision(footprint.dtype, n, recipe.pca)
        space, dtype = common.precisely(partial(self._row_space, problem, centring), first)

        d = problem.count(space.variances)
        vectors = space.vectors[:d].astype(dtype)
        work = partial(_directions, self.panels, centring.astype(dtype), vectors)
        demand = footprint.recovering(n, self._groups, d)
        directions = np.concatenate(
            self._over(work, operator.add, "Finding components", demand, vectors),
            axis=1,
            dtype=float,
        )
        spectrum = gram.spectrum(space, directions, problem)
        model = Model.of(recipe, problem, spectrum, Route("gram", dtype.name))
        if not calibration.needs_rows(model):
            return model
        weights = np.ones(n) if self.panels.weights is None else self.panels.weights
        scores, q = gram.row_statistics(space, model.n_components, weights)
        t2, downdate = scores**2 @ inverses(model.variances), calibration.downdate_for(model)
        measured = calibration.measured(downdate, scores, q, t2, weights)
        return calibration.with_limits(model, [measured], training=True)

    def _row_space(
        self, problem: Problem, centring: Centring, dtype: np.dtype
    ) -> tuple[gram.RowSpace, np.dtype]:
        footprint, n = self.scan.plan.footprint, self.panels.n_rows

        def moments(turn: Array | None) -> Moments:
            work = partial(_moments, self.panels, centring.astype(dtype), turn)
            demand = self._summing(dtype)
            demand = demand._replace(shared=demand.shared + (0 if turn is None else turn.nbytes))
            return self._over(work, Moments.merge, "Fitting", demand, dtype.name, turn)

        def reserve(matrices: float) -> None:
            self.scan.reserve(footprint.solving_rows(n, self._groups, matrices))

        narrow = dtype == np.float32
        space = gram.decompose(moments(None), problem, reserve)
        if problem.needs_grading(space.variances, narrow):
            if narrow:
                raise Imprecise
            space = gram.decompose_turned(moments(space.vectors), problem, space)
        return space, dtype

    @property
    def _groups(self) -> int:
        return len(self.panels.groups.labels) if self.panels.groups else 1

    def _summing(self, dtype: np.dtype) -> Demand:
        return self.scan.plan.footprint.panels(self.panels.n_rows, self._groups, dtype)

    def _over(
        self,
        work: Callable[[range, Worker], T],
        merge: Callable[[T, T], T],
        title: str,
        demand: Demand,
        *given: Array | str | None,
    ) -> T:
        spool = self.panels.spool
        step = max(-(-spool.n_panels // _MOST_TASKS), -(-8 * self.panels.n_rows // spool.width))
        runs = [
            range(low, min(low + step, spool.n_panels)) for low in range(0, spool.n_panels, step)
        ]
        with Progress(title, spool.n_features, "features") as progress:
            result = self.scan.over(
                work, runs, merge, progress, demand, self.scan.ledger(title, *given)
            )
            progress.finish(spool.n_features)
        return result


def _each(panels: Panels, run: range, worker: Worker) -> Iterator[tuple[slice, Batch]]:
    for panel in run:
        yield panels.spool.features(panel), panels.read(panel, worker.workspace)
        worker.advance(panels.spool.width)


def _weighted(panels: Panels, centring: Centring, run: range, worker: Worker) -> Iterator[Array]:
    for features, batch in _each(panels, run, worker):
        yield gram.weighted(batch, centring.of_features(features), worker.workspace)


def _margins(panels: Panels, imputes: bool, run: range, worker: Worker) -> list[Margins]:
    return [margins_of(batch, imputes, worker.workspace) for _, batch in _each(panels, run, worker)]


def _moments(
    panels: Panels, centring: Centring, turn: Array | None, run: range, worker: Worker
) -> Moments:
    accumulator = Accumulator(panels.n_rows, centring.gain.dtype, worker.workspace)
    for y in _weighted(panels, centring, run, worker):
        try:
            accumulator.add(Batch((y if turn is None else turn @ y).T))
        except BadRow:  # The cells are finite, so float32 has overflowed.
            raise Imprecise from None
    return accumulator.moments()


def _directions(
    panels: Panels, centring: Centring, vectors: Array, run: range, worker: Worker
) -> list[Array]:
    return [vectors @ y for y in _weighted(panels, centring, run, worker)]
