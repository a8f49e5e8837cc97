"""A model for programs that do not have streampca."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from streampca.core.model import Model
from streampca.core.scoring import whitening
from streampca.errors import Error, writing
from streampca.job import summary
from streampca.job.layouts import score_columns
from streampca.job.summary import Summary, reported
from streampca.storage import model_file
from streampca.storage.locations import open_file
from streampca.storage.publish import check_apart, staged
from streampca.storage.stamps import MODEL_ID, csv_stamp, stamp_csv


@reported
def export(location: str, output: str) -> Summary:
    """Write an affine map as .npz, or the loadings as .csv."""
    suffix = Path(output).suffix.lower()
    if suffix not in (".npz", ".csv"):
        raise Error(f"export cannot write {output}. Name a .npz file, or a .csv for the loadings.")
    check_apart([output], [location])
    model, is_csv = model_file.load(location), suffix == ".csv"
    with staged(output, _is_our_csv if is_csv else _is_our_npz) as result:
        with writing(output):
            with open_file(result.path, "wb") as file:
                (_write_loadings if is_csv else _write_map)(model, file)
            if is_csv:
                stamp_csv(result.path, result.target, model.id)
        result.publish()
    return summary.of_model(model) | {"model": location, "output": output}


def _write_map(model: Model, file: IO[bytes]) -> None:
    """scores = x @ weights + bias, in float64: with a large mean, the two terms nearly cancel."""
    pca = model.recipe.pca
    weights = model.components.T / model.scale[:, None] * whitening(model)
    bias, mean = -model.offsets.sum(axis=1) @ weights, model.means[:, 0]
    labels = np.array(model.moments.means.labels)
    by_group = {"bias": bias, "mean": mean, "groups": labels}
    np.savez(
        file,
        weights=weights,
        normalize=pca.normalize,
        features=np.array(model.recipe.features.names()),
        model_id=model.id,
        allow_pickle=False,
        **by_group if pca.center_by else {"bias": bias[0], "mean": mean[0]},
    )


def _write_loadings(model: Model, file: IO[bytes]) -> None:
    import pyarrow as pa

    from streampca.sinks.csv import write_table

    names = ["feature", *(str(column) for column in score_columns(model.n_components))]
    table = pa.table([model.recipe.features.names(), *model.components], names=names)
    write_table(table, file, header=True)


def _is_our_csv(path: Path) -> bool:
    return csv_stamp(path) is not None


def _is_our_npz(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    return {f"{MODEL_ID}.npy", "weights.npy", "normalize.npy"} <= set(names)
