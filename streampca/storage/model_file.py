"""A model as one file: an uncompressed zip of a JSON header and .npy arrays."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from streampca.core.gaps import Gaps
from streampca.core.limits import Limits
from streampca.core.model import Account, Model, Recipe, Route
from streampca.core.moments import Margins, Means, Moments
from streampca.core.spectrum import Tail
from streampca.core.workspace import Array
from streampca.errors import Error, reading, writing
from streampca.storage import model_grid
from streampca.storage.archive import DAMAGE, begins_with, check_stored
from streampca.storage.locations import is_remote, locate, open_file
from streampca.storage.publish import Staged, staged
from streampca.storage.shard_file import is_shard

FORMAT_VERSION = 2
_HEADER = "streampca.json"


class Header(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: int
    model_id: str
    rows: int
    groups: tuple[str, ...]
    gaps: dict[int, list[int]]  # for each group that has any, the features with missing cells
    recipe: Recipe
    limits: Limits
    # Format 1 has none of these: it is the covariance route, on no grid.
    route: Route | None = None
    account: Account = Account()
    grid: model_grid.GridHeader | None = None


def is_model(path: Path) -> bool:
    return begins_with(path, _HEADER)


def save(model: Model, location: str | Path) -> None:
    with staged(location, is_model) as result:
        write(model, result)
        result.publish()


def write(model: Model, result: Staged) -> None:
    """Stage a model. The same model always gives the same bytes."""
    with writing(result.target), open_file(result.path, "wb") as file:
        if is_remote(
            result.path
        ):  # On a stream that cannot seek, zip lays the bytes out otherwise.
            _write(model, content := io.BytesIO())
            file.write(content.getbuffer())
        else:
            _write(model, file)
            file.flush()
            os.fsync(file.fileno())


def _write(model: Model, file: IO[bytes]) -> None:
    margins, means = model.margins, model.margins.means
    recipe, grid, labels = model_grid.split(model.recipe)
    header = Header(
        format_version=FORMAT_VERSION,
        model_id=model.id,
        rows=margins.count,
        groups=tuple(means.labels),
        gaps={group: gaps.features.tolist() for group, gaps in means.gaps.items()},
        recipe=recipe,
        limits=model.limits,
        route=model.route,
        account=model.account,
        grid=grid,
    )
    arrays = {
        "components": model.components,
        "spectrum": model.spectrum,
        "scale": model.scale,
        "weights": means.weights,
        "means": means.values,
    }
    if model.moments:
        arrays |= {"scatter": model.moments.triangle, "audit": model.moments.audit}
    else:
        arrays |= {"squares": margins.squares, "counts": model.tail.counts}
        arrays |= {} if means.seen is None else {"observed": means.seen}
    for group, gaps in means.gaps.items():
        arrays[f"gaps/{group}"] = np.vstack([gaps.observed, gaps.cross, gaps.pairs])
    arrays = {name: np.ascontiguousarray(array, "<f8") for name, array in arrays.items()} | labels
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header.model_dump_json(indent=1))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.asarray(array, order="C"), allow_pickle=False)


def load(location: str | Path) -> Model:
    """Read a model, checking it against its checksums. No code in the file is run."""
    path = locate(location)
    with reading(f"the model {path}", *DAMAGE):
        if not path.exists():
            raise Error(f"The model {path} does not exist. Check the path, or fit it first.")
        if is_shard(path):
            raise Error(f"{path} is a shard. Make a model of all the shards with streampca merge.")
        if not is_model(path):
            raise Error(f"{path} is not a streampca model, or is damaged. Check the path.")
        with open_file(path, ahead=True) as file, zipfile.ZipFile(file) as archive:
            check_stored(archive)
            return _model(_header(json.loads(archive.read(_HEADER)), path), archive)


def _header(fields: dict[str, Any], path: Path) -> Header:
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise Error(
            f"{path} was written by a newer streampca (model format {version}; this one reads "
            f"up to {FORMAT_VERSION}). Upgrade streampca."
        )
    try:
        return Header.model_validate(fields)
    except ValueError as error:
        raise ValueError("its header is not valid") from error


def _model(header: Header, archive: zipfile.ZipFile) -> Model:
    def stored(name: str) -> Array:
        with archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            return np.frombuffer(member.read(), dtype).reshape(shape)

    def array(name: str, *shape: int) -> Array:
        return stored(name).view("<f8").reshape(shape)

    recipe, m, n = header.recipe, len(header.recipe.features), len(header.groups)
    recipe = model_grid.joined(recipe, header.grid, stored)
    gaps = {}
    for group, features in header.gaps.items():
        stacked = array(f"gaps/{group}", 1 + m + len(features), len(features))
        gaps[group] = Gaps(np.array(features, int), stacked[0], *np.split(stacked[1:], [m]))
    seen = array("observed", n, m) if "observed.npy" in archive.namelist() else None
    means = Means(header.groups, array("weights", n), array("means", n, 2, m), gaps, seen)
    components, spectrum = array("components", -1, m), array("spectrum", -1)
    kept, discarded = np.split(spectrum, [len(components)])
    if header.route and header.route.solver != "covariance":
        margins = Margins(header.rows, means, array("squares", m))
        moments = None
        route = header.route
        tail = Tail(discarded, array("counts", len(discarded)))
    else:
        moments = Moments(
            header.rows, means, array("scatter", m * (m + 1) // 2), array("audit", 2, m)
        )
        margins, tail, route = moments.margins, Tail.listed(discarded), Route.through(moments)
    model = Model(
        recipe,
        margins,
        moments,
        array("scale", m),
        components,
        kept,
        tail,
        header.limits,
        route,
        header.account,
    )
    if model.id != header.model_id or len(recipe.features) != m:
        raise ValueError("its contents do not match its id")
    return model
