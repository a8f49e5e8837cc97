"""The report as one HTML file, with no script and no address in it."""

import base64
import io
import math
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from streampca.core.digest import Digest
from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.report import model_plots, row_plots
from streampca.report.facts import facts


def page(model: Model, summary: Mapping[str, Any], digest: Digest | None) -> str:
    plots = {"spectrum": model_plots.spectrum(model), "loadings": model_plots.loadings(model)}
    if digest and digest.scores.any():
        drawers = row_plots.scores, row_plots.statistics, row_plots.residuals
        plots |= {draw.__name__: draw(model, digest) for draw in drawers}
    images = {name: _image(figure) for name, figure in plots.items()}
    return _render("page.html", model, summary, images=images, digest=digest)


def overview(model: Model, summary: Mapping[str, Any]) -> str:
    """A fragment for a notebook."""
    return _render("overview.html", model, summary)


def _render(name: str, model: Model, summary: Mapping[str, Any], **more: Any) -> str:
    is_grid = isinstance(model.recipe.features, Grid)
    return (
        _templates()
        .get_template(name)
        .render(facts(model, summary), summary=summary, is_grid=is_grid, **more)
    )


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,.0f}".format, percent=_percent, number=_number)
    return environment


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.1%}"


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "none"
    return f"{value:,.0f}" if 1e4 <= value < 1e9 else f"{value:.4g}"


def _image(figure: Figure) -> str:
    """Text stays text, in the browser's fonts, and an image can run nothing."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "streampca", "text.parse_math": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        unsigned = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        figure.savefig(content := io.BytesIO(), format="svg", dpi=110, metadata=unsigned)
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
