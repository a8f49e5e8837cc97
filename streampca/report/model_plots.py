"""Plots that need only a model."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.core.grid import Field, Grid
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.report.style import BLUE, GREY, RED, Plot, label, styled

_MOST_BARS, _MOST_NAMES, _MOST_FIELDS = 60, 12, 3
_MOST_CELLS = 360  # along each side of a map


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
        return _maps(model, features, count)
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


def _maps(model: Model, grid: Grid, count: int) -> Figure:
    fields = grid.fields[:_MOST_FIELDS]
    count, columns = min(count, 4 if fields[1:] else count), max(len(fields), min(count, 2))
    rows = -(-count * len(fields) // columns)
    figure = Plot(figsize=(10, rows * (0.4 + 4.6 / max(columns, 1.5))))
    for k in range(count):
        regression = model.components[k] * model.scale * np.sqrt(model.variances[k])
        for number, field in enumerate(fields):
            axes = figure.add_subplot(rows, columns, k * len(fields) + number + 1)
            where = _draw(axes, field, grid.map(number, regression[None])[0])
            axes.set_title(f"pc{k + 1}: {model.shares[k]:.1%}, {label(field.name + where, 40)}")
    return figure


def _draw(axes: Any, field: Field, cells: Array) -> str:
    """Draw the plane in which the pattern is strongest, and say which plane that is."""
    latitude, longitude = field.find("latitude"), field.find("longitude")
    on_earth = [dim for each in (latitude, longitude) if each for dim in each.dims]
    long = [dim for dim, size in zip(field.dims, cells.shape, strict=True) if size > 1]
    plane = [dim for dim in dict.fromkeys([*on_earth, *long[-2:]]) if dim in long][:2] or [
        field.dims[-1]
    ]
    others = [dim for dim in field.dims if dim not in plane]
    cells = cells.transpose([field.dims.index(dim) for dim in (*others, *plane)])
    strength = np.nansum(cells**2, axis=tuple(range(len(others), cells.ndim)))
    at = dict(
        zip(others, map(int, np.unravel_index(np.argmax(strength), strength.shape)), strict=True)
    )
    cells, places = cells[tuple(at.values())], []
    for axis, dim in enumerate(plane):
        order, own = _axis(field, dim)
        step = -(-len(order) // _MOST_CELLS) if plane[1:] else -(-len(order) // 5_000)
        cells = cells.take(order[::step], axis)
        places.append(own[::step])
    units = label(str(field.attributes.get("units", "")))
    reach = np.abs(np.nan_to_num(cells)).max() or 1
    if plane[1:]:
        mesh = axes.pcolormesh(
            *places[::-1], cells, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True
        )
        axes.figure.colorbar(mesh, label=units, pad=0.02)
        axes.set(xlabel=label(plane[1]), ylabel=label(plane[0]), facecolor="#b9bec6")
    else:
        axes.plot(places[0], cells, color=BLUE)
        axes.set(xlabel=label(plane[0]), ylabel=units)
    labels = field.coordinates
    return "".join(
        f", {dim} {labels[dim].label((i,)) if dim in labels else i}" for dim, i in at.items()
    )


def _axis(field: Field, dim: str) -> tuple[Array, Array]:
    """The order in which to draw a dimension's cells, and where."""
    size, labels = field.states.shape[field.dims.index(dim)], field.coordinates.get(dim)
    if (
        labels is None
        or labels.values.dtype.kind not in "fiu"
        or not np.isfinite(labels.values).all()
    ):
        return np.arange(size), np.arange(size)
    places = labels.values.astype(float)
    if labels.is_a("longitude") and size > 2:  # A region across the seam is drawn in one piece.
        rising = np.sort(places)
        steps = np.diff(rising)
        if steps.max() > 1.5 * (rising[0] + 360 - rising[-1]):
            places = np.where(places > rising[steps.argmax()], places - 360, places)
    order = np.argsort(places, kind="stable")
    return order, places[order]
