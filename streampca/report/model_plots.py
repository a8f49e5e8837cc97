"""Plots that need only a model."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.report.maps import regression_maps
from streampca.report.style import BLUE, GREY, RED, Plot, label, styled

_MOST_BARS, _MOST_NAMES = 60, 12


def errors_by_count(model: Model) -> Array:
    """The variance that 0, 1, 2, … components leave, as far as the variances are known."""
    known = model.known_spectrum
    rest = model.tail.total if model.route.solver == "krylov" else 0.0
    return np.asarray(np.r_[known[::-1].cumsum()[::-1], 0] + rest)


@styled
def spectrum(model: Model) -> Figure:
    """Each component's share of the variance, and the error that each count leaves."""
    d, errors = model.n_components, errors_by_count(model) / model.total
    errors = errors[: min(max(2 * d, 20), max(d + 5, _MOST_BARS)) + 1]
    counts, figure = np.arange(1, len(errors)), Plot(figsize=(10, 3.1))
    shares, left = figure.subplots(1, 2)
    if len(counts) <= _MOST_BARS:
        shares.bar(counts, -np.diff(errors), color=np.where(counts <= d, BLUE, "#c3c8d0").tolist())
    else:
        shares.fill_between(counts, -np.diff(errors), step="mid", color=BLUE)
    shares.set(title="Share of the variance", xlabel="component")
    left.plot(
        range(len(errors)), errors, color=BLUE, marker="." if len(counts) <= _MOST_BARS else ""
    )
    left.plot(d, errors[d], "o", color=RED, label=f"{d:,} kept: {errors[d]:.2%} left")
    left.set(title="Squared error left", xlabel="components", ylim=(0, 1.03))
    left.legend()
    for axes in (shares, left):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@styled
def loadings(model: Model, count: int = 6) -> Figure:
    """The first components' largest entries by name; for a grid, their regression maps."""
    features, count = model.recipe.features, min(count, model.n_components)
    if isinstance(features, Grid) and all(field.dims for field in features.fields):
        return regression_maps(model, features, count)
    names, columns = min(len(features), _MOST_NAMES), min(count, 3)
    figure = Plot(figsize=(10, (0.7 + 0.19 * names) * -(-count // columns)))
    for k, z in enumerate(model.components[:count]):
        axes = figure.add_subplot(-(-count // columns), columns, k + 1)
        largest = np.argsort(-abs(z), kind="stable")[:names]
        axes.barh(range(names), z[largest], color=np.where(z[largest] > 0, RED, BLUE).tolist())
        axes.set_yticks(range(names), [label(features.name(j)) for j in largest.tolist()])
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.set(title=f"pc{k + 1}: {model.shares[k]:.1%}", ylim=(names - 0.4, -0.6))
    return figure
