"""The report, in a real browser, and the digest that it is drawn from."""

import base64
import pickle
import re
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import PCA, Error
from streampca.core import digest
from streampca.core.digest import Digest, Ruler
from streampca.job import commands, models
from streampca.job.job_file import read_job
from streampca.report.page import page
from streampca.terminal import model_text
from tests import oracle
from tests.grids.climate import field, write
from tests.support import contents, sample, write_npy, write_table

NAMES = ["<script>alert(1)</script>", "=1+1", "$a^$ & </text>", "温度\x01", "e", "f", "g", "h"]
ROWS = sample(30_000, 8)
ROWS[12_345, 0] += 40


def table():
    keys = {
        "<b>when</b>": pd.date_range("2024", periods=30_000, freq="min"),
        "who": ["<img src=x>"] * 30_000,
    }
    return write_table("in.parquet", keys | dict(zip(NAMES, ROWS.T, strict=True)))


def opened(browser, path):
    """Return the page's text, the text in its images, and its table of the worst rows."""
    with browser() as chromium:
        tab, trouble, url = chromium.new_page(), [], Path(path).absolute().as_uri()
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda what: trouble.append(what))
        tab.on("request", lambda request: request.url == url or trouble.append(request.url))
        tab.goto(url)
        assert trouble == []
        assert tab.locator("script, b b, td img").count() == 0
        images = tab.locator("img").evaluate_all("all => all.map(i => [i.naturalWidth, i.src])")
        assert all(width for width, _ in images)
        drawn = (
            ElementTree.fromstring(base64.b64decode(src.partition(",")[2])) for _, src in images
        )
        words = [text for image in drawn for text in image.itertext()]
        return tab.inner_text("body"), words, tab.locator("#worst tbody tr").all_inner_texts()


def test_a_tables_report_keeps_its_text_as_text(browser, small_tasks):
    job = {"input": {"path": table(), "missing": "mean", "missing_values": [str(ROWS[5, 1])]}}
    streampca.run(job | {"pca": {"n_components": 2}, "report": "r.html"})

    text, drawn, worst = opened(browser, "r.html")

    assert {*NAMES[:3], "<b>when</b>"} <= set(drawn)
    assert re.match(
        rf"12,345\s+2024-01-09 13:45:00\s+<img src=x>\s.*\s{re.escape(NAMES[0])} \d+%", worst[0]
    )
    assert "30,000 read; 1 with imputed cells" in text
    assert "=1+1 (1)" in text
    assert "75.0%" in text  # of storage saved


def test_a_grids_report_has_maps(browser):
    sst = field(300, calendar="noleap")
    data = xr.Dataset({"sst": sst, "air": sst.expand_dims(level=[850, 500], axis=1) * 2})
    job = {"path": write(data, "in.nc"), "variable": ["sst", "air"], "select": {"lon": [-100, 100]}}
    streampca.run({"input": job, "model": "m.pca", "report": "r.html"})
    text, drawn, worst = opened(browser, "r.html")
    assert any("air, level 850" in words for words in drawn)
    assert "sst[lat=" in text or "air[level=" in text
    assert re.search(r"20\d\d-\d\d-01T00", worst[0])


@pytest.mark.parametrize(
    "how",
    [
        {"n_components": 1},
        {"n_components": None},
        {"n_components": 2, "normalize": True, "solver": "krylov"},
    ],
)
@pytest.mark.parametrize("shape", [(2, 2), (40, 90)])
def test_any_model_has_a_report(shape, how):
    rows = np.random.default_rng(0).normal(size=shape)
    PCA(**how).fit(rows).report("r.html", rows)
    assert Path("r.html").read_text().count("<img") == 5


@pytest.mark.parametrize("lazy", [False, True])
def test_the_digest_counts_every_row(small_tasks, lazy):
    pca = PCA(2).fit(ROWS)
    found, ruler = (
        pca._scored(da.from_array(ROWS, (7_000, 8)) if lazy else ROWS)[1],
        Ruler.of(pca.model_),
    )
    scores, q, t2 = oracle.scored(ROWS, 2)

    def counts(a, b, edges):
        inside = (x.clip(e[0], e[-1]) for x, e in zip((a, b), edges, strict=True))
        return np.histogram2d(*inside, edges)[0]

    assert_array_equal(found.scores, counts(*scores.T, [ruler.score_edges(i) for i in (0, 1)]))
    assert_array_equal(found.ratios, counts(q, t2, [ruler.ratio_edges(i) for i in (0, 1)]))
    starts = np.r_[0, found.stretches[:-1, digest.ROWS].cumsum()].astype(int)
    assert_allclose(found.stretches[:, digest.Q_SUM], np.add.reduceat(q, starts))
    assert_allclose(found.stretches[:, digest.Q_MOST], np.maximum.reduceat(q, starts))
    severity = np.maximum(q / pca.q_limit_, t2 / pca.t2_limit_)
    assert [row.number for row in found.worst] == list(np.argsort(-severity)[:20])


def test_a_billion_rows_make_a_small_report():
    pca = PCA(2).fit(table())
    scored, one = pca._scored("in.parquet")
    many = reduce(lambda total, _: Digest.merge(total, total), range(15), one)
    assert many.rows > 0.98e9
    assert len(pickle.dumps(many)) < 1e6
    assert len(page(pca.model_, pca.summary_ | scored, many)) < 1e6


def test_the_report_is_the_same_for_any_workers_and_replaces_only_its_own_kind(small_tasks):
    job = {"input": table(), "pca": {"n_components": 2}, "report": "out/r.html"}
    streampca.run(job | {"compute": {"workers": 1}})
    first = contents("out")
    streampca.run(job | {"compute": {"scheduler": "processes"}})
    assert contents("out") == first
    Path("out/r.html").write_text("<html>mine</html>")
    with pytest.raises(Error, match="did not write"):
        streampca.run(job)


def test_a_stored_model_remembers_its_fits_warnings():
    rows = sample(300, 5) * [99, 1, 1, 1, 1]
    rows[:7, 2] = np.nan
    job = {"input": {"path": write_npy("in.npy", rows), "missing": "drop"}, "model": "m.pca"}
    warnings = commands.fit(read_job(job | {"pca": {"n_components": 2}, "report": "fit.html"}))[
        "warnings"
    ]
    models.report("m.pca", "r.html")
    assert len(warnings) == 2
    for text in (
        model_text(models.inspect("m.pca")),
        *(Path(p).read_text() for p in ("r.html", "fit.html")),
    ):
        assert all(warning in text for warning in warnings)
        assert "theory" in text
        assert "not kept" in text


def test_plots_and_a_summary_in_a_notebook():
    frame = pd.DataFrame(ROWS[:500], columns=NAMES[:3] + list("abcde"))
    assert "sk-" in PCA(2)._repr_html_()
    pca = PCA(2).fit(frame)
    html = pca._repr_mimebundle_()["text/html"]
    assert "2 components explain" in html
    assert "<script" not in html
    figures = [pca.plot.spectrum(), pca.plot.loadings()]
    figures += [draw(frame) for draw in (pca.plot.scores, pca.plot.statistics, pca.plot.residuals)]
    assert all(figure._repr_png_().startswith(b"\x89PNG") for figure in figures)
    heights = [bar.get_height() for bar in figures[0].axes[0].patches]
    assert_allclose(heights[:2], pca.explained_variance_ratio_)
