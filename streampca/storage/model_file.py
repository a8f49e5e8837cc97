"""A model as one file: an uncompressed zip of a JSON header and .npy arrays."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from streampca.core.model import Limits, Model, Recipe
from streampca.core.moments import Moments
from streampca.core.workspace import Array
from streampca.errors import Error, reading, writing
from streampca.storage.publish import Staged, staged

FORMAT_VERSION = 1
_HEADER = "streampca.json"
_FIRST_NAME_AT = 30  # in any zip file


class Header(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: int
    model_id: str
    rows: int
    recipe: Recipe
    limits: Limits


def is_model(path: Path) -> bool:
    """Whether a file begins as a model does, even if the rest is damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(_FIRST_NAME_AT + len(_HEADER))[_FIRST_NAME_AT:] == _HEADER.encode()


def save(model: Model, location: str | Path) -> None:
    with staged(location, is_model) as result:
        write(model, result)
        result.publish()


def write(model: Model, result: Staged) -> None:
    """Stage a model. The same model always gives the same bytes."""
    moments = model.moments
    header = Header(
        format_version=FORMAT_VERSION,
        model_id=model.id,
        rows=moments.count,
        recipe=model.recipe,
        limits=model.limits,
    )
    arrays = {
        "components": model.components,
        "spectrum": model.spectrum,
        "scale": model.scale,
        "mean": moments.mean,
        "scatter": moments.triangle[_lower(len(model.scale))],
        "audit": moments.audit,
    }
    with writing(result.target), result.path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER), header.model_dump_json(indent=1))
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, np.ascontiguousarray(array, "<f8"))
        file.flush()
        os.fsync(file.fileno())


def load(location: str | Path) -> Model:
    """Read a model, checking it against its checksums. No code in the file is run."""
    path = Path(location)
    if not path.exists():
        raise Error(f"The model {path} does not exist. Check the path, or fit it first.")
    damage = zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, RuntimeError
    with reading(f"the model {path}", *damage):
        if not is_model(path):
            raise Error(f"{path} is not a streampca model, or is damaged. Check the path.")
        with zipfile.ZipFile(path) as archive:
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
    moments = Moments(header.rows, array("mean", 2, m), triangle, array("audit", 2, m))
    solution = array("scale", m), array("components", -1, m), array("spectrum", m)
    model = Model(header.recipe, moments, *solution, header.limits)
    if model.id != header.model_id:
        raise ValueError("its contents do not match its id")
    return model


def _lower(n_features: int) -> Array:
    return np.tri(n_features, dtype=bool)
