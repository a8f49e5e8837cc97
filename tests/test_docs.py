"""The manual's examples and the recipes run, and the manual names every setting."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from pipelines.project_queries import Projection
from streampca.settings import Csv, Job
from tests.grids import climate
from tests.support import ROOT, columns, sample, write_anndata, write_table

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{language}")
    for page in PAGES
    for language, code in re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.fixture(autouse=True)
def _command_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(language, code):
    others = {"time": pd.date_range("2024-01-01", periods=300), "label": np.arange(300) % 2}
    write_table("readings.parquet", columns(sample(300, 4), count=np.arange(300) % 5, **others))
    if "sst" in code:
        climate.by_year(climate.field(240), "archive/{}.nc")
    if "days/" in code:
        for day in range(3):
            write_table(f"days/day={day}/0.parquet", columns(sample(200, 4)))
    if "cells.h5ad" in code:
        genes = pd.DataFrame({"highly_variable": np.arange(90) % 3 > 0}, list(map(str, range(90))))
        write_anndata("cells.h5ad", sparse.random(300, 90, 0.1, "csr", rng=0), var=genes)
    if language == "yaml":
        Path("job.yaml").write_text(code)
        assert streampca.run("job.yaml")["rows_scored"] > 100
    else:
        command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*command, code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_every_setting_is_documented():
    keys = {
        f"{section}.{key}"
        for section, field in Job.model_fields.items()
        for key in getattr(field.annotation, "model_fields", ())
    }
    assert set(re.findall(r"(?m)^\| `(\w+\.\w+)`", (ROOT / "docs/jobs.md").read_text())) == keys
    described = re.findall(r"(?m)^\| `(\w+)`", (ROOT / "docs/text-tables.md").read_text())
    assert set(described) == Csv.model_fields.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_embeddings_recipe_puts_queries_where_their_rows_are():
    rows = sample(1_000, 192, dtype=np.float32)
    write_table(
        "in.parquet", {"id": range(1_000), "embedding": list(rows), "n_tokens": [9] * 1_000}
    )

    printed = subprocess.check_output(
        [ROOT / "pipelines/reduce_embeddings.sh", "in.parquet", "out"]
    )

    assert json.loads(printed)["n_components"] == 128
    vectors = np.stack(pq.read_table("out/vectors.parquet")["embedding"].to_numpy())
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-6)
    assert_allclose(Projection("out/projection.npz")(rows), vectors, atol=1e-6)


def test_the_climate_recipe_gives_the_eofs_of_the_anomalies():
    sst = climate.field(240)
    archive = climate.by_year(sst)
    subprocess.run(
        [ROOT / "pipelines/climate_eofs.sh", archive, "sst", "out", "-d", "3"], check=True
    )

    anomalies = sst.groupby("time.month") - sst.groupby("time.month").mean()
    weighted = anomalies * np.sqrt(np.cos(np.radians(sst.lat)).clip(0))
    assert_allclose(climate.read("out/maps.nc").explained_variance, climate.variances(weighted))
    assert climate.read("out/indexes.nc").scores.shape == (240, 3)
    assert Path("out/report.html").exists()


def test_the_monitoring_recipe_passes_a_normal_batch_and_stops_a_faulty_one():
    def recipe(step, rows):
        write_table(f"{step}.parquet", columns(rows))
        command = [ROOT / "pipelines/monitor_process.sh", step, f"{step}.parquet", "out"]
        return subprocess.run(command, capture_output=True).returncode

    random = np.random.default_rng(0)
    rows = (
        random.normal(size=(9_000, 3)) @ random.normal(size=(3, 20))
        + random.normal(size=(9_000, 20)) / 9
    )
    assert (recipe("train", rows[:5_000]), recipe("calibrate", rows[5_000:8_000])) == (0, 0)
    assert recipe("check", rows[8_000:]) == 0
    assert recipe("check", rows[8_000:] + 3 * np.eye(20)[7]) == 3
    assert set(pd.read_parquet("out/scores.parquet").cause1) == {"c7"}


def test_the_nightly_recipe_scores_each_day_once(monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "sqlite:///warehouse.db")
    random = np.random.default_rng(0)
    rows = random.normal(size=(5_000, 8)) @ random.normal(size=(8, 20))
    table = pd.DataFrame(columns(rows + random.normal(size=rows.shape) / 9))
    table["day"] = np.repeat([f"2024-01-0{day}" for day in range(1, 6)], 1_000)

    def night(*options):
        return json.loads(subprocess.check_output([ROOT / "pipelines/nightly.sh", "out", *options]))

    with closing(sqlite3.connect("warehouse.db")) as database:
        table.to_sql("metrics", database, index=False)
        assert [night(*o)["rows_read"] for o in (["--as-of", "2024-01-04"], [], [])] == [
            3_000,
            1_000,
            0,
        ]
        days = database.execute("select day, count(*) from metric_scores group by day").fetchall()
    assert days == [("2024-01-04", 1_000), ("2024-01-05", 1_000)]
