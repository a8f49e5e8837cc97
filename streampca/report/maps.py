"""A grid's components, drawn as maps."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from streampca.core.grid import Field, Grid
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.report.style import BLUE, Plot, label

_MOST_FIELDS = 3
_MOST_CELLS, _MOST_POINTS = 360, 5_000  # along each side of a map, and along a line


def regression_maps(model: Model, grid: Grid, count: int) -> Figure:
    fields = grid.fields[:_MOST_FIELDS]
    count, columns = min(count, 4 if fields[1:] else count), max(len(fields), min(count, 2))
    rows = -(-count * len(fields) // columns)
    figure = Plot(figsize=(10, rows * (0.4 + 4.6 / max(columns, 1.5))))
    for k, regression in enumerate(model.regressions[:count]):
        for number, field in enumerate(fields):
            axes = figure.add_subplot(rows, columns, k * len(fields) + number + 1)
            where = _draw(axes, field, grid.map(number, regression[None])[0])
            axes.set_title(f"pc{k + 1}: {model.shares[k]:.1%}, {label(field.name + where, 40)}")
    return figure


def _draw(axes: Any, field: Field, cells: Array) -> str:
    """Draw the plane in which the pattern is strongest, and say which plane that is."""
    plane = _plane(field, cells.shape)
    others = [dim for dim in field.dims if dim not in plane]
    cells = cells.transpose([field.dims.index(dim) for dim in (*others, *plane)])
    strength = np.nansum(cells**2, axis=tuple(range(len(others), cells.ndim)))
    strongest = map(int, np.unravel_index(np.argmax(strength), strength.shape))
    at = dict(zip(others, strongest, strict=True))
    cells, places = cells[tuple(at.values())], []
    for axis, dim in enumerate(plane):
        order, own = _axis(field, dim)
        step = -(-len(order) // (_MOST_CELLS if plane[1:] else _MOST_POINTS))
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


def _plane(field: Field, shape: tuple[int, ...]) -> list[str]:
    """The one or two dimensions to draw along: the Earth's, or else the last long ones."""
    latitude, longitude = field.find("latitude"), field.find("longitude")
    on_earth = [dim for each in (latitude, longitude) if each for dim in each.dims]
    long = [dim for dim, size in zip(field.dims, shape, strict=True) if size > 1]
    preferred = [dim for dim in dict.fromkeys([*on_earth, *long[-2:]]) if dim in long]
    return preferred[:2] or [field.dims[-1]]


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
