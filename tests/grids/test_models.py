"""Weights, maps, new data and reconstruction, on the input's own labels."""

from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import xeofs
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import PCA, Error
from streampca.job import commands, export, models
from streampca.job.job_file import read_job
from streampca.job.reconstruction import reconstruct
from tests.grids.climate import by_year, field, read, variances, write
from tests.support import fitted, read_scores, run

SST = field()
WIND = field(seed=1, name="wind", units="m s-1", land=False) * 100
AREA = xr.DataArray(np.random.default_rng(0).uniform(1, 2, (8, 7)), dims=("lon", "lat"))


def apply(command, path, output, **more):
    return command(
        read_job({"input": {"path": path, **more}, "model": "model.pca", "output": output})
    )


@pytest.mark.filterwarnings("ignore:::xeofs", "ignore::FutureWarning")
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("weights", [None, "sqrt_coslat", "area"])
@pytest.mark.parametrize("names", [["sst"], ["sst", "wind"]])
def test_eofs_equal_those_of_xeofs(names, weights, solver):
    data = xr.Dataset({"sst": SST, "wind": WIND / 100, "area": AREA})
    path = write(data, "in.nc")
    run(path, 4, "out.nc", variable=names, feature_weights=weights, pca={"solver": solver})
    ours, scores = streampca.load("model.pca").to_xarray(), read("out.nc").scores

    peer = xeofs.single.EOF(4, use_coslat=weights == "sqrt_coslat", solver="full")
    given = [data.area] * len(names) if weights == "area" else None
    peer.fit([data[name] for name in names], "time", weights=given)

    assert_allclose(ours.explained_variance_ratio, peer.explained_variance_ratio(), rtol=1e-9)
    theirs = peer.scores(normalized=False).transpose("time", "mode").values
    signs = np.sign((theirs * scores.values).sum(axis=0))
    assert_allclose(scores, theirs * signs, atol=1e-6)
    components = peer.components()
    components = components if isinstance(components, list) else [components]
    for name, maps in zip(names, components, strict=True):
        own = ours.components.sel(variable=name) if names[1:] else ours.components
        expected = maps.sel(lat=own.lat, lon=own.lon).transpose("mode", "lat", "lon")
        assert_allclose(own, expected * signs[:, None, None], atol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_regression_maps_are_in_the_datas_units_even_at_the_poles(dtype, solver):
    sst = SST.astype(dtype).assign_coords(lat=SST.lat.astype(dtype))
    pca = {"standardize": True, "solver": solver}
    run(write(sst, "in.nc"), 3, "out.nc", feature_weights="sqrt_coslat", pca=pca)
    export.export("model.pca", "maps.nc")
    maps, scores = read("maps.nc"), read("out.nc").scores

    expected = xr.cov(scores / scores.std("time", ddof=1), SST, "time")
    assert_allclose(maps.regression, expected.transpose(*maps.regression.dims), atol=1e-3)
    assert maps.regression.units == "K"
    assert_allclose(maps.components.sel(lat=[90, -90]), 0, atol=1e-8)
    assert_allclose(maps["mean"], SST.mean("time"), rtol=1e-6)
    export.export("model.pca", "maps.nc")  # Its own file may be replaced.
    with pytest.raises(Error, match="did not write"):
        export.export("model.pca", "in.nc")


@pytest.mark.parametrize("weights", [None, "sqrt_coslat"])
def test_each_variable_weighs_the_same(weights):
    data = xr.Dataset({"sst": SST, "wind": WIND})
    pca = PCA(standardize="variable", feature_weights=weights).fit(data).to_xarray()
    totals = (pca.components**2 * pca.explained_variance).sum(["component", "lat", "lon"])
    assert_allclose(totals, [1, 1])
    if not weights:
        scaled = (each / np.sqrt(each.var("time", ddof=1).sum()) for each in (SST, WIND))
        assert_allclose(pca.explained_variance[:3], variances(*scaled))


def test_a_weight_is_needed_only_where_there_are_values():
    data = xr.Dataset({"sst": SST, "area": AREA.where(SST[0].notnull().drop_vars("time"))})
    assert_allclose(
        PCA(3, feature_weights="area").fit(data).explained_variance_, variances(SST * AREA)
    )
    with pytest.raises(Error, match=r"is nan at sst\[lat=30, lon=45\]"):
        PCA(3, feature_weights="area").fit(data.assign(sst=field(land=False)))


def test_new_data_is_matched_by_labels_and_keeps_its_own_times():
    run(write(SST, "in.nc"), 3, "out.nc", select={"lat": [-60, 30], "time": ["2000", "2003"]})
    new = SST[5:9].assign_coords(time=xr.date_range("2030", periods=4, calendar="noleap"))
    new = new.assign_coords(lon=((new.lon + 180) % 360 - 180).astype("f4")).sortby(["lat", "lon"])
    apply(commands.score, write(new.transpose("lon", "time", "lat"), "new.zarr"), "new.nc")

    assert_allclose(read("new.nc").scores, read("out.nc").scores[5:9], atol=1e-9)
    assert_array_equal(read("new.nc").time, new.time)
    assert_allclose(streampca.load("model.pca").transform(new), read("new.nc").scores, atol=1e-9)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (SST.assign_attrs(units="degC"), "'degC', not 'K'"),
        (SST.interp(lon=np.arange(0, 316, 22.5)), r"lon also has 22\.5"),
        (SST.isel(lat=slice(1, None)), "lat lacks 90"),
        (SST.expand_dims(depth=2, axis=1).isel(lat=0), "lies along depth, lon|lies along lon"),
        (SST.where(SST.lat < 90), r"sst\[lat=90, lon=0\]' is missing"),
    ],
)
def test_other_grids_and_units_are_errors_that_name_the_difference(new, message):
    pca = fitted(write(SST, "in.nc"))
    with pytest.raises(Error, match=message):
        apply(commands.score, write(new, "new.nc"), "out.nc")
    with pytest.raises(Error, match=message):
        pca.transform(new)


@pytest.mark.parametrize("scores", ["s.zarr", "s.nc", "s.parquet"])
@pytest.mark.parametrize("output", ["r.zarr", "r.nc"])
def test_reconstruction_is_on_the_original_grid_with_its_attributes(scores, output):
    data = xr.Dataset({"sst": SST, "wind": WIND.isel(lon=0, drop=True).assign_attrs(units="m s-1")})
    pca = {"center_by": "time.month", "standardize": "variable", "whiten": True}
    run(by_year(data), 48, scores, variable=["sst", "wind"], feature_weights="sqrt_coslat", pca=pca)
    apply(reconstruct, scores, output)
    xr.testing.assert_allclose(read(output), data, atol=1e-4)
    assert read(output).sst.attrs == SST.attrs
    assert read(output).lat.attrs == SST.lat.attrs


def test_a_grid_is_reconstructed_into_any_format():
    sst = field(calendar="360_day")
    run(write(sst, "in.nc"), 52, "s.nc")
    apply(reconstruct, "s.nc", "r.npy"), apply(reconstruct, "s.nc", "r.parquet")
    assert_allclose(np.load("r.npy"), sst)
    assert_allclose(pd.read_parquet("r.parquet")["sst[lat=0, lon=180]"], sst[:, 3, 4])
    run("in.nc", 3, "s.parquet", pca={"center_by": "time.dayofyear"})
    with pytest.raises(Error, match="360_day calendar"):
        apply(reconstruct, "s.parquet", "r.nc")
    assert read_scores("s.parquet")["time"][1] == "2000-02-01T00:00:00"


def test_models_of_one_grid_merge_by_labels():
    run(write(SST[:25], "a.nc"), model="a", feature_weights="sqrt_coslat")
    run(write(SST[25:].sortby("lat"), "b.nc"), model="b", feature_weights="sqrt_coslat")
    whole = run(write(SST, "in.nc"), feature_weights="sqrt_coslat")
    merged = models.merge(["a", "b"], read_job({"model": "merged"}))
    assert_allclose(merged["component_variances"], whole["component_variances"])
    run(write(field(land=False), "c.nc"), model="c", feature_weights="sqrt_coslat")
    run("b.nc", model="d")
    for other, message in {"c": "masks other cells", "d": "other input.feature_weights"}.items():
        with pytest.raises(Error, match=message):
            models.merge(["a", other], read_job({"model": "merged"}))


def test_a_model_holds_no_address_from_the_attributes():
    sst = SST.assign_attrs(source="https://example.org/sst", history="cdo /secret/path")
    run(write(sst, "in.nc"))
    content = Path("model.pca").read_bytes()
    assert b"example.org" not in content
    assert b"secret" not in content


def test_a_lazy_cube_with_a_masked_cell():
    values = np.random.default_rng(0).normal(size=(10, 3, 4))
    values[:, 1, 2] = np.nan
    cube = xr.DataArray(dask.array.from_array(values, (4, 2, 4)), dims=("time", "y", "x"))
    pca = PCA(2).fit(cube)
    assert pca.n_features_in_ == 11
    assert_array_equal(pca.to_xarray().components.isnull(), np.isnan(values[:2]))
    assert pca.transform(cube).chunks


@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"lat": 3, "member": 1}])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_xarray_objects_give_what_their_files_give(chunks, solver):
    data = xr.concat(
        [xr.Dataset({"sst": field(seed=s), "wind": WIND + s}) for s in (2, 3)], "member"
    )
    data["sst"][1, :2, 0, 0] = data["sst"][0, 0, 0, 0] = np.nan
    settings = {
        "sample_dims": ["time", "member"],
        "missing": "mean",
        "feature_weights": "sqrt_coslat",
    }
    settings["select"] = {"time": ["2000", "2003"], "lon": [-50, 100]}
    how = {"center_by": "time.season", "standardize": "variable", "solver": solver}
    run(write(data, "in.nc"), 3, "out.nc", variable=["sst", "wind"], pca=how, **settings)
    given = data.chunk(chunks) if chunks else data

    pca = PCA(3, **settings, **how).fit(given)

    found = pca.diagnose(given)
    assert bool(found.q.chunks) == bool(chunks)
    xr.testing.assert_allclose(found.sel(time=slice("2003")).compute(), read("out.nc"), atol=1e-6)
    apply(reconstruct, "out.nc", "r.nc")
    restored = pca.inverse_transform(found.scores.sel(time=slice("2003")))
    xr.testing.assert_allclose(restored.compute(), read("r.nc"), atol=1e-4)


def test_an_estimator_learns_year_by_year_and_scores_one_map():
    pca = PCA(3)
    for _, year in SST.groupby("time.year"):
        pca.partial_fit(year)
    assert_allclose(pca.explained_variance_, variances(SST))
    assert_allclose(pca.transform(SST[7] + 0), pca.transform(SST)[7:8])
    lazy = pca.inverse_transform(pca.transform(SST.chunk(time=9)))
    assert_allclose(lazy, pca.inverse_transform(pca.transform(SST)))
    with pytest.raises(Error, match=r"sst\[lat=30, lon=45\] is missing .* in the first row"):
        pca.partial_fit(field(land=False))


def test_a_tables_model_has_its_columns_as_labels():
    table = SST[:, 0].to_pandas().rename(columns=lambda lon: f"at {lon:g}")
    model = PCA(2).fit(table).to_xarray()
    assert_allclose(model["mean"].sel(feature="at 45"), table["at 45"].mean())
    assert model.components.dims == ("component", "feature")
