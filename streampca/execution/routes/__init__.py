"""The solvers' passes over the rows, one module for each."""

import logging
from dataclasses import replace
from importlib import import_module
from typing import cast

from streampca.core.model import Recipe
from streampca.execution.routes.common import Fit
from streampca.execution.scan import Scan, note_restored


def fit(scan: Scan, recipe: Recipe) -> Fit:
    """Fit by the plan's solver."""
    assert scan.plan.choice
    route = import_module(f"{__name__}.{scan.plan.choice.solver}")
    fitted: Fit = route.fit(scan, recipe)
    return fitted


def fit_or_restore(scan: Scan, recipe: Recipe) -> Fit:
    """As `fit`, without the sample. Once it is saved, a rerun need not even solve."""
    assert scan.plan.choice

    def make() -> Fit:
        model, tally, lengths, _ = fit(scan, recipe)
        return Fit(replace(model, recipe=cast(Recipe, None)), tally, lengths)  # The job has that.

    fitted, restored = scan.once(scan.plan.choice.solver, make)
    if restored:
        logging.getLogger("streampca").info("Fitting: done by an earlier run")
        note_restored(fitted.tally)
    return fitted._replace(model=replace(fitted.model, recipe=recipe))
