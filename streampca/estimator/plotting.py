"""The report's plots, one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from streampca.core.digest import Digest
from streampca.core.model import Model
from streampca.report import model_plots, row_plots


@dataclass(frozen=True)
class Plots:
    """Each method returns a Matplotlib figure. Those that take `X` read it once, in blocks."""

    _model: Model
    _digest: Callable[[Any], Digest]

    def spectrum(self) -> Figure:
        """Each component's share of the variance, and the error that each count leaves."""
        return model_plots.spectrum(self._model)

    def loadings(self, count: int = 6) -> Figure:
        """The first components' largest entries by name; for a grid, their regression maps."""
        return model_plots.loadings(self._model, count)

    def scores(self, X: Any) -> Figure:
        """The density of the first two scores."""
        return row_plots.scores(self._model, self._digest(X))

    def statistics(self, X: Any) -> Figure:
        """The density of `q` against `t2`, with their limits."""
        return row_plots.statistics(self._model, self._digest(X))

    def residuals(self, X: Any) -> Figure:
        """`q` and the share of outliers along the rows."""
        return row_plots.residuals(self._model, self._digest(X))
