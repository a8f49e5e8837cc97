"""The solvers' passes over the rows, one module for each."""

from importlib import import_module

from streampca.core.model import Recipe
from streampca.execution.routes.common import Fit
from streampca.execution.scan import Scan


def fit(scan: Scan, recipe: Recipe) -> Fit:
    """Fit by the plan's solver."""
    assert scan.plan.choice
    fitted: Fit = import_module(f"{__name__}.{scan.plan.choice.solver}").fit(scan, recipe)
    return fitted
