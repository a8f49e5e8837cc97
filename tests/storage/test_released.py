"""What a release stored opens whole. These files are never written again."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca.core.model import Model
from streampca.execution.routes.covariance import with_limits
from streampca.storage.state import StateFolder
from tests.storage.test_model_file import RELEASED_ROWS, RELEASED_SETTINGS

HERE = Path(__file__).parent
GRID_SETTINGS = {"center_by": "time.season", "missing": "mean", "feature_weights": "sqrt_coslat"}


def grid():
    values = np.sin(np.arange(24.0 * 6) ** 2).reshape(24, 3, 2)
    values[:, 1, 1] = values[5, 2, 0] = np.nan
    time = xr.date_range("2000", periods=24, freq="MS", calendar="360_day")
    labels = {"time": time, "lat": [90.0, 30, 0], "site": ["a", "b"]}
    return xr.DataArray(values, labels, name="v", attrs={"units": "K"})


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_a_grid_in_the_second_format(solver):
    stored = streampca.load(HERE / f"format-2-{solver}.pca")
    fresh = streampca.PCA(2, **GRID_SETTINGS).fit(grid())
    xr.testing.assert_allclose(stored.to_xarray(), fresh.to_xarray(), atol=1e-6)
    assert_allclose(stored.transform(grid()[:, ::-1]), fresh.transform(grid()), atol=1e-8)
    assert stored.model_.account.missing_cells == {"v[lat=0, site=a]": 1}
    assert (stored.summary_["solver"], stored.to_xarray().regression.units) == (solver, "K")


def test_state_in_the_first_format():
    folder = StateFolder(HERE / "state-1")
    [name] = folder.notes()["merged"]
    stored = folder.load(name)
    fresh = streampca.PCA(2, limits="empirical", **RELEASED_SETTINGS).fit(pa.table(RELEASED_ROWS))

    model = with_limits(Model.solved(fresh.model_.recipe, stored.moments), stored.sample)

    assert_allclose(model.components, fresh.components_, atol=1e-12)
    assert (model.limits.kind, stored.sample.count, stored.tally["rows_imputed"]) == (
        "empirical",
        6,
        2,
    )
