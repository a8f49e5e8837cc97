"""Archives as people keep them give the EOFs of what xarray reads."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from streampca import Error
from tests import oracle
from tests.grids.climate import by_year, field, matrix, read, variances, write
from tests.support import read_scores, run

SST = field()


def found(path, d=3, **settings):
    return run(path, d, **settings)["component_variances"]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4", 2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": 1e20, "dtype": "f4"},
        {"missing_value": -999.0, "_FillValue": None},
        {"dtype": "i2", "scale_factor": -0.01, "add_offset": 280.0, "_FillValue": -32768},
        {"dtype": "i1", "_Unsigned": "true", "scale_factor": 2.0, "_FillValue": -1},
    ],
    ids=["plain", "fill", "missing", "packed", "unsigned"],
)
def test_encodings_are_decoded_and_land_is_masked(format, encoding):
    path, how = ("in.zarr", "zarr_format") if format in (2, 3) else ("in.nc", "format")
    write(SST, path, encoding={"sst": encoding}, **{how: format})
    decoded = xr.load_dataset(path, **{"consolidated": False} if format in (2, 3) else {}).sst

    summary = run(path, 3)

    assert (summary["features"], summary["masked_cells"]) == (52, 4)
    rtol = 1e-5 if summary["dtype"] == "float32" else 1e-9
    assert_allclose(summary["component_variances"], variances(decoded), rtol=rtol)


def test_each_file_has_its_own_packing_order_and_time_units():
    Path("in").mkdir()
    for year, part in SST.groupby("time.year"):
        part = part.isel(lat=slice(None, None, (-1) ** year)).roll(lon=year, roll_coords=True)
        part = part.assign_coords(lon=(part.lon + 180) % 360 - 180) if year == 2003 else part
        packed = {"dtype": "i4", "scale_factor": 1e-7 * (year - 1999), "_FillValue": -1}
        packed["add_offset"] = 280.0
        write(
            part.transpose("lon", ...) if year == 2002 else part,
            f"in/{year}.nc",
            encoding={"sst": packed},
        )
    assert_allclose(found("in", output="out.nc"), variances(SST), rtol=1e-6)
    assert_array_equal(read("out.nc").time, SST.time)


def test_cells_that_were_never_written_are_missing():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time", 10), file.createDimension("x", 3)
        file.createVariable("v", "f4", ("time", "x"))[:9] = np.eye(9, 3)
    with pytest.raises(Error, match=r"'v\[x=0\]' is missing .* row 9 "):
        run("in.nc")


@pytest.mark.parametrize("first", [0, 7])
def test_other_gaps_follow_missing(first):
    sst = SST.copy()
    sst[first : first + 3, 5, 6] = np.nan
    rows, path = matrix(sst), by_year(sst)
    with pytest.raises(
        Error,
        match=r"sst\[lat=-60, lon=270\].* missing .*2000\.nc.*drop or mean",
    ):
        run(path)
    complete = rows[~np.isnan(rows).any(axis=1)]
    assert_allclose(found(path, missing="drop"), oracle.svd(complete)[0][:3])
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    summary = run(path, 3, missing="mean")
    assert_allclose(summary["component_variances"], oracle.svd(filled)[0][:3])
    assert summary["missing_cells"] == {"sst[lat=-60, lon=270]": 3}
    assert summary["masked_cells"] == 4


def test_a_blank_first_step_masks_nothing_more():
    sst = SST.copy()
    sst[0] = np.nan
    with pytest.raises(Error, match=r"missing .* row 0 "):
        run(write(sst, "in.nc"))
    assert_allclose(found("in.nc", missing="drop"), variances(SST[1:]))
    with pytest.raises(Error, match="Every cell of sst is missing"):
        run(write(sst * np.nan, "in.nc"), missing="mean")


def test_a_marker_that_no_attribute_declares_masks_too():
    assert_allclose(found(write(SST.fillna(-9), "in.nc"), missing_values=[-9]), variances(SST))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ({"lat": [-30, 30]}, {"lat": [30, 0, -30]}),
        ({"lat": [30, -30]}, {"lat": [30, 0, -30]}),
        ({"lat": 60}, {"lat": [60]}),
        ({"lon": [300, 45]}, {"lon": [0, 45, 315]}),
        ({"lon": [-90, 0], "lat": [0, None]}, {"lon": [0, 270, 315], "lat": [90, 60, 30, 0]}),
        ({"lon": [-180, 180]}, {}),
        ({"time": ["2001-03", "2003"]}, {"time": slice("2001-03", "2003")}),
        ({"time": [None, "2001-02-01"]}, {"time": slice(None, "2001-02-01")}),
    ],
)
@pytest.mark.parametrize("path", ["in/{}.nc", "in/{}.zarr"])
def test_selection_is_by_labels(select, expected, path):
    wanted = SST.sel(expected)
    summary = run(by_year(SST, path), 3, "out.zarr", select=select)
    assert_allclose(summary["component_variances"], variances(wanted))
    assert summary["rows_unselected"] == 60 - len(wanted)
    assert_array_equal(read("out.zarr").time, wanted.time)


def test_selection_may_leave_gaps_between_steps_and_use_curved_coordinates():
    tilt = SST.lat + SST.lon / 9
    sst = SST.assign_coords(month=SST.time.dt.month, tilt=tilt.drop_attrs())
    summary = run(by_year(sst), 3, "out.parquet", select={"month": [6, 8], "tilt": [0, 50]})
    wanted = sst.where((tilt >= 0) & (tilt <= 50)).sel(time=sst.month.isin([6, 7, 8]))
    assert_allclose(summary["component_variances"], variances(wanted))
    assert_array_equal(read_scores("out.parquet")["time"], wanted.time)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"select": {"latitude": [0, 9]}}, "Choose from: lat, lon, time"),
        ({"select": {"lat": [1, 9]}}, "lat runs from -90 to 90"),
        ({"select": {"time": ["1990", "1991"]}}, "time runs from 2000-01-01"),
        ({"select": {"time": ["1/2/2001", None]}}, "write them as 1980"),
        ({"variable": "ssst"}, "Did you mean 'sst'"),
        ({"sample_dims": ["tim"]}, "Did you mean 'time'"),
        ({"feature_weights": "sqrt_coslt"}, "Did you mean 'sqrt_coslat'"),
        ({"variable": "sst", "feature_weights": "sst"}, "must be numbers along lat, lon"),
        ({"pca": {"center_by": "time.mnth"}}, "Did you mean 'month'"),
        ({"columns": ["sst"]}, "does not apply"),
    ],
)
def test_a_setting_that_cannot_work_says_why(settings, message):
    with pytest.raises(Error, match=message):
        run(write(SST, "in.nc"), **settings)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "all_leap", "julian"])
@pytest.mark.parametrize("part", ["month", "season", "dayofyear", "hour"])
def test_groups_of_time_give_xarrays_anomalies(calendar, part):
    sst = field(900, calendar=calendar, freq="30h")
    anomalies = sst.groupby(f"time.{part}") - sst.groupby(f"time.{part}").mean()
    path = by_year(sst, encoding={"time": {"units": "days since 1850-01-01", "dtype": "f8"}})
    assert_allclose(found(path, pca={"center_by": f"time.{part}"}), variances(anomalies))


def test_a_year_of_360_days_may_end_on_31_december():
    sst = field(800, calendar="360_day", freq="D")
    select = {"time": ["2000-02-30", "2000-12-31"]}
    assert run(write(sst, "in.nc"), 2, "out.csv", select=select)["rows"] == 301
    assert Path("out.csv").read_text().splitlines()[1].startswith('"2000-02-30T00:00:00"')


def test_files_of_one_time_are_one_sample_each():
    Path("in").mkdir()
    for number in range(12):
        write(SST[number], f"in/{number}.nc")
    assert_allclose(found("in", output="out.nc"), variances(SST[:12]))
    assert_array_equal(read("out.nc").time, SST.time[:12])


def test_variables_may_lie_in_files_of_their_own():
    wind = field(seed=1, name="wind", units="m/s", land=False).isel(lon=0, drop=True)
    by_year(SST, "in/sst-{}.nc")
    write(wind[:31], "in/wind-1.nc"), write(wind[31:], "in/wind-2.nc")
    assert_allclose(found("in", variable=["sst", "wind"]), variances(SST, wind))

    write(wind[32:], "in/wind-2.nc")
    with pytest.raises(Error, match=r"do not cover the same steps.*2002-09-01"):
        run("in", variable=["sst", "wind"])


@pytest.mark.parametrize("output", ["out.zarr", "out.nc"])
@pytest.mark.parametrize("dims", [["time", "member"], ["member", "time"]])
def test_several_sample_dimensions_come_back_as_they_were(output, dims):
    members = xr.concat([field(seed=s) for s in range(3)], "member")
    members = members.assign_coords(member=["a", "b", "c"])
    members = members.assign_coords(
        run=members.time.dt.year + xr.DataArray([0, 1, 2], dims="member")
    )
    run(by_year(members), 3, output, sample_dims=dims, select={"member": ["b", "c"]})

    wanted, scores = members[1:].transpose("time", ...), read(output).scores
    expected = oracle.scored(matrix(wanted, samples=("time", "member")), 3)[0]
    assert_allclose(scores.values.reshape(-1, 3), expected, atol=1e-9)
    for name in ("time", "member", "run"):
        assert_array_equal(scores[name], wanted[name])


def test_pixels_may_be_the_samples():
    sst = field(land=False)
    summary = run(write(sst, "in.nc"), 3, "out.nc", sample_dims=["lat", "lon"])
    assert_allclose(summary["component_variances"], variances(sst, samples=("lat", "lon")))
    assert read("out.nc").q.dims == ("lat", "lon")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sst: sst.assign_attrs(units="degC"), "units of its sst are 'degC', not 'K'"),
        (lambda sst: sst.assign_coords(lat=sst.lat + 1), "its lat lacks 90, 60, 30"),
        (lambda sst: sst.isel(lon=slice(1, None)), r"its lon lacks 0 \(7 labels, not 8\)"),
        (lambda sst: sst.rename(lon="x"), "lies along lat, x, not lat, lon"),
        (lambda sst: sst.convert_calendar("noleap"), "the calendar noleap"),
        (lambda sst: sst.rename("tos"), "has no array 'sst'"),
    ],
)
def test_a_file_that_does_not_belong_is_named(change, message):
    write(change(SST[36:48]), f"{by_year(SST)}/2003.nc")
    with pytest.raises(Error, match=rf"2003\.nc.*{message}"):
        run("in")


def test_a_copy_of_a_file_is_pointed_out():
    write(SST[:12], f"{by_year(SST)}/2000 (copy).nc")
    assert "begin at the same time" in run("in")["warnings"][0]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("unlimited", [None, ["time"]])
@pytest.mark.parametrize("keep", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_named(format, unlimited, keep):
    path = Path(write(SST, "in.nc", format=format, unlimited_dims=unlimited))
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(Error, match=r"in\.nc.*truncated or damaged"):
        run("in.nc")


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_a_file_that_the_program_has_open(engine):
    with xr.open_dataset(write(SST, "in.nc"), engine=engine):
        assert_allclose(found("in.nc"), variances(SST))


def test_a_variable_in_a_group_finds_its_labels():
    write(SST, "in.nc", group="ocean")
    select = {"lat": [0, 90], "time": ["2001", None]}
    wanted = SST.sel(lat=slice(90, 0), time=slice("2001", None))
    assert_allclose(found("in.nc", variable="ocean/sst", select=select), variances(wanted))
