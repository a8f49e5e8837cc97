"""A model for programs that do not have streampca."""

import zipfile
from pathlib import Path

import numpy as np

from streampca.core.model import Model
from streampca.core.scoring import whitening
from streampca.errors import Error, writing
from streampca.job import summary
from streampca.job.layouts import score_columns
from streampca.job.summary import Summary, reported
from streampca.sinks import sink_type
from streampca.storage import model_file
from streampca.storage.locations import open_file
from streampca.storage.publish import Staged, check_apart, staged
from streampca.storage.stamps import MODEL_ID, csv_stamp, stamp_csv


@reported
def export(location: str, output: str) -> Summary:
    """Write an affine map as .npz, the loadings as .csv, or maps as .nc."""
    formats = {
        ".npz": (_write_map, _is_our_npz),
        ".csv": (_write_loadings, _is_our_csv),
        ".nc": (_write_maps, _is_our_netcdf),
    }
    if (suffix := Path(output).suffix.lower()) not in formats:
        raise Error(
            f"export cannot write {output}. Name a .npz file for serving, a .csv for the "
            "loadings, or a .nc for maps."
        )
    check_apart([output], [location])
    model, (write, is_ours) = model_file.load(location), formats[suffix]
    with staged(output, is_ours) as result:
        with writing(output):
            write(model, result)
        result.publish()
    return summary.of_model(model) | {"model": location, "output": output}


def _write_map(model: Model, result: Staged) -> None:
    """scores = x @ weights + bias, in float64: with a large mean, the two terms nearly cancel."""
    pca = model.recipe.pca
    weights = model.components.T / model.scale[:, None] * whitening(model)
    bias, mean = -model.offsets.sum(axis=1) @ weights, model.margins.group_means[:, 0]
    labels = np.array(model.margins.means.labels)
    by_group = {"bias": bias, "mean": mean, "groups": labels}
    with open_file(result.path, "wb") as file:
        np.savez(
            file,
            weights=weights,
            normalize=pca.normalize,
            features=np.array(model.recipe.features.names()),
            model_id=model.id,
            allow_pickle=False,
            **by_group if pca.center_by else {"bias": bias[0], "mean": mean[0]},
        )


def _write_maps(model: Model, result: Staged) -> None:
    from streampca.job.maps import to_xarray
    from streampca.sinks.netcdf import netcdf_at

    with netcdf_at(result.path, model.id) as local:
        to_xarray(model).to_netcdf(local, engine="h5netcdf")


def _write_loadings(model: Model, result: Staged) -> None:
    import pyarrow as pa

    from streampca.sinks.csv import write_table

    names = ["feature", *(str(column) for column in score_columns(model.n_components))]
    table = pa.table([model.recipe.features.names(), *model.components], names=names)
    with open_file(result.path, "wb") as file:
        write_table(table, file, header=True)
    stamp_csv(result.path, result.target, model.id)


def _is_our_netcdf(path: Path) -> bool:
    return sink_type("maps.nc").is_ours(path)


def _is_our_csv(path: Path) -> bool:
    return csv_stamp(path) is not None


def _is_our_npz(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    return {f"{MODEL_ID}.npy", "weights.npy", "normalize.npy"} <= set(names)
