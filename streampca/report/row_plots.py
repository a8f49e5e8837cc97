"""Plots of scored rows, drawn from their digest."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    FuncFormatter,
    LogLocator,
    NullFormatter,
    PercentFormatter,
)

from streampca.core import digest as digests
from streampca.core.digest import OUTLIERS, Q_MOST, Q_SUM, ROWS, SCORED, Digest, Row, Ruler
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.report.style import BLUE, RED, Plot, label, styled

_SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.3, 1, 256)))
_LIMIT: dict[str, Any] = {"color": RED, "linewidth": 1, "linestyle": "--"}


@styled
def scores(model: Model, digest: Digest) -> Figure:
    """The density of the first two scores."""
    ruler, figure = Ruler.of(model), Plot(figsize=(5, 4))
    axes, edges = figure.add_subplot(), (ruler.score_edges(0), ruler.score_edges(1))
    if model.n_components == 1:
        axes.stairs(digest.scores.sum(axis=1), edges[0], fill=True, color=BLUE)
    else:
        _density(axes, edges, digest.scores)
    axes.set(
        title="The first scores", xlabel="pc1", ylabel="pc2" if model.n_components > 1 else "rows"
    )
    return figure


@styled
def statistics(model: Model, digest: Digest) -> Figure:
    """The density of `q` against `t2`, with their limits."""
    ruler, figure, limits = Ruler.of(model), Plot(figsize=(5, 4)), model.limits
    axes, edges = figure.add_subplot(xscale="log"), (ruler.ratio_edges(1), ruler.ratio_edges(0))
    if limits.q:
        axes.set(yscale="log", ylabel="q, the residual")
        _density(axes, edges, digest.ratios.T, around=digests.RATIO_BINS // 2)
        axes.axhline(limits.q, **_LIMIT)
        _plain_numbers(axes.yaxis, axes.get_ylim())
    else:  # Every component is kept.
        axes.stairs(digest.ratios.sum(axis=0), edges[0], fill=True, color=BLUE)
        axes.set(ylabel="rows")
    if np.isfinite(limits.t2):
        axes.axvline(limits.t2, **_LIMIT)
    axes.set(title="Rows and the limits", xlabel="t2, the distance within the model")
    _plain_numbers(axes.xaxis, axes.get_xlim())
    return figure


@styled
def residuals(model: Model, digest: Digest) -> Figure:
    """`q` and the share of outliers along the rows, in their order."""
    stretches, figure = digests.pooled(digest.stretches, digests.STRETCHES), Plot(figsize=(10, 3.9))
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2.4, 1))
    edges = np.r_[0, stretches[:, ROWS].cumsum()]
    scored = np.where(stretches[:, SCORED] > 0, stretches[:, SCORED], np.nan)
    largest = np.where(scored > 0, stretches[:, Q_MOST], np.nan)
    if len(stretches) < digest.rows:
        upper.stairs(largest, edges, baseline=None, color="#9ec2e3", label="largest")
    upper.stairs(
        stretches[:, Q_SUM] / scored,
        edges,
        baseline=None,
        color=BLUE,
        label="mean" if len(stretches) < digest.rows else "q",
    )
    upper.axhline(model.limits.q, label="limit", **_LIMIT)
    if model.limits.q and 20 * model.limits.q < stretches[:, Q_MOST].max() < np.inf:
        upper.set_yscale("log")
        _plain_numbers(upper.yaxis, upper.get_ylim())
    upper.set(title="Residuals along the rows", ylabel="q")
    upper.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98), borderpad=0)
    wide = digests.pooled(stretches, min(max(digest.rows // 20, 1), 200))
    shares = wide[:, OUTLIERS] / wide[:, SCORED].clip(1)
    lower.stairs(shares, np.r_[0, wide[:, ROWS].cumsum()], fill=True, color=RED)
    lower.yaxis.set_major_formatter(PercentFormatter(1, 0))
    lower.set(
        ylabel="outliers", xlabel="row", xlim=(0, digest.rows), ylim=(0, max(shares.max(), 0.05))
    )
    lower.xaxis.set_major_formatter(EngFormatter(sep=""))
    _label_by_key(lower, digest)
    return figure


def _label_by_key(axes: Any, digest: Digest) -> None:
    """Label the rows by the first key that changes along them."""
    marks: list[Row] = []
    for row in digest.marks:
        if not marks or row.number - marks[-1].number >= digest.rows / 7.5:
            marks.append(row)
    if varying := [key for row in marks for key in row.keys if row.keys[key] != marks[0].keys[key]]:
        texts = (label(row.keys[varying[0]], 22).replace(" ", "\n", 1) for row in marks)
        axes.set_xticks([row.number for row in marks], list(texts))
        axes.set_xlabel(label(varying[0]) or "row")


def _density(
    axes: Any, edges: tuple[Array, Array], counts: Array, around: int | None = None
) -> None:
    """Few rows get fewer, larger bins. The view covers the rows, and the bin edge `around`."""
    used = [
        np.r_[np.flatnonzero(counts.any(axis=1 - axis)), [around] * bool(around)] for axis in (0, 1)
    ]
    wanted, views = np.clip(2 * counts.sum() ** 0.45, 24, 256), []
    for axis, (own, places) in enumerate(zip(edges, used, strict=True)):
        low, high = max(int(places.min()) - 2, 0), min(int(places.max()) + 3, len(own) - 1)
        starts = np.arange(low, high, max(round((high - low) / wanted), 1))
        counts = np.add.reduceat(counts.take(range(high), axis), starts, axis)
        views.append(own[np.r_[starts, high]])
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(
        *views, np.ma.masked_equal(counts.T, 0), norm=norm, cmap=_SHADES, rasterized=True
    )
    bar = axes.figure.colorbar(mesh, label="rows", pad=0.02)
    _plain_numbers(bar.ax.yaxis, (1, norm.vmax or 1))


def _plain_numbers(axis: Any, limits: tuple[float, float]) -> None:
    """Label a logarithmic axis without mathematical text."""
    ratio = limits[1] / limits[0]
    if ratio > 6:
        steps = [1.0] if ratio > 200 else [1.0, 2.0, 5.0]
    else:
        steps = np.arange(1, 10, 0.5 if ratio < 2.5 else 1).tolist()
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
