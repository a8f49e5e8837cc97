"""A model as one file: an uncompressed zip of a JSON header and .npy arrays."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from streampca.core.gaps import Gaps
from streampca.core.model import Limits, Model, Recipe
from streampca.core.moments import Means, Moments
from streampca.core.workspace import Array
from streampca.errors import Error, reading, writing
from streampca.storage.locations import is_remote, locate, open_file
from streampca.storage.publish import Staged, staged

FORMAT_VERSION = 1
_HEADER = "streampca.json"
_FIRST_NAME_AT = 30  # in any zip file


class Header(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: int
    model_id: str
    rows: int
    groups: tuple[str, ...]
    gaps: dict[int, list[int]]  # for each group that has any, the features with missing cells
    recipe: Recipe
    limits: Limits


def is_model(path: Path) -> bool:
    """Whether a file begins as a model does, even if the rest is damaged."""
    if not path.is_file():
        return False
    with open_file(path) as file:
        return file.read(_FIRST_NAME_AT + len(_HEADER))[_FIRST_NAME_AT:] == _HEADER.encode()


def save(model: Model, location: str | Path) -> None:
    with staged(location, is_model) as result:
        write(model, result)
        result.publish()


def write(model: Model, result: Staged) -> None:
    """Stage a model. The same model always gives the same bytes."""
    moments, means = model.moments, model.moments.means
    header = Header(
        format_version=FORMAT_VERSION,
        model_id=model.id,
        rows=moments.count,
        groups=tuple(means.labels),
        gaps={group: gaps.features.tolist() for group, gaps in means.gaps.items()},
        recipe=model.recipe,
        limits=model.limits,
    )
    arrays = {
        "components": model.components,
        "spectrum": model.spectrum,
        "scale": model.scale,
        "weights": means.weights,
        "means": means.values,
        "scatter": moments.triangle[_lower(len(model.scale))],
        "audit": moments.audit,
    }
    for group, gaps in means.gaps.items():
        arrays[f"gaps/{group}"] = np.vstack([gaps.observed, gaps.cross, gaps.pairs])
    content = io.BytesIO()  # On a stream that cannot seek, zip would lay the bytes out otherwise.
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header.model_dump_json(indent=1))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array, "<f8"))
    with writing(result.target), open_file(result.path, "wb") as file:
        file.write(content.getbuffer())
        if not is_remote(result.path):
            file.flush()
            os.fsync(file.fileno())


def load(location: str | Path) -> Model:
    """Read a model, checking it against its checksums. No code in the file is run."""
    path = locate(location)
    damage = zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, RuntimeError
    with reading(f"the model {path}", *damage):
        if not path.exists():
            raise Error(f"The model {path} does not exist. Check the path, or fit it first.")
        if not is_model(path):
            raise Error(f"{path} is not a streampca model, or is damaged. Check the path.")
        with open_file(path) as file, zipfile.ZipFile(file) as archive:
            # Stored members are no larger than the file, which bounds the memory taken.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been recompressed")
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
    def array(name: str, *shape: int) -> Array:
        with archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            np.lib.format.read_array_header_1_0(member)
            return np.frombuffer(member.read(), "<f8").reshape(shape)

    m = len(header.recipe.features)
    packed = array("scatter", m * (m + 1) // 2)
    triangle = np.zeros((m, m))
    triangle[_lower(m)] = packed
    gaps = {}
    for group, features in header.gaps.items():
        stacked = array(f"gaps/{group}", 1 + m + len(features), len(features))
        gaps[group] = Gaps(np.array(features, int), stacked[0], *np.split(stacked[1:], [m]))
    n = len(header.groups)
    means = Means(header.groups, array("weights", n), array("means", n, 2, m), gaps)
    moments = Moments(header.rows, means, triangle, array("audit", 2, m))
    solution = array("scale", m), array("components", -1, m), array("spectrum", m)
    model = Model(header.recipe, moments, *solution, header.limits)
    if model.id != header.model_id:
        raise ValueError("its contents do not match its id")
    return model


def _lower(n_features: int) -> Array:
    return np.tri(n_features, dtype=bool)
