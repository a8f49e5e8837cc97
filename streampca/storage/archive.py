"""Private files of arrays, which appear whole or not at all, and run no code when read."""

import errno
import json
import sys
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.workspace import Array
from streampca.errors import reading
from streampca.storage.locations import created, open_file

DAMAGE = zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, RuntimeError
_FACTS, _FIRST_NAME_AT = "facts", 30
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter}


def write(path: Path, facts: object, arrays: Mapping[str, Any]) -> None:
    """Store some arrays, and `facts` that JSON can hold."""
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with created(path, path.parent, private=True) as file:
        np.savez(file, allow_pickle=False, **arrays, **{_FACTS: text})


def read(path: Path) -> tuple[Any, dict[str, Array]]:
    """Raises one of `DAMAGE` unless the file matches its checksums."""
    with reading(path), open_file(path, ahead=True) as file:
        try:
            with zipfile.ZipFile(file) as members:
                check_stored(members)
            file.seek(0)
            with np.load(file) as stored:
                arrays = dict(stored)
        except OSError as error:
            if error.errno != errno.EINVAL:  # A damaged offset leads before the start.
                raise
            raise ValueError("its index is wrong") from error
    return json.loads(arrays.pop(_FACTS).tobytes()), arrays


def begins_with(path: Path, member: str) -> bool:
    """Whether a file begins as a zip with this first member does, even if the rest is damaged."""
    if not path.is_file():
        return False
    with open_file(path) as file:
        return file.read(_FIRST_NAME_AT + len(member))[_FIRST_NAME_AT:] == member.encode()


def check_stored(members: zipfile.ZipFile) -> None:
    """Stored members are no larger than the file, which bounds the memory taken."""
    if any(each.compress_type != zipfile.ZIP_STORED for each in members.infolist()):
        raise ValueError("it has been recompressed")


def flattened(value: object) -> tuple[object, dict[str, Array]]:
    """Split a value into facts and arrays. It may hold containers and this package's records."""
    arrays: dict[str, Array] = {}

    def plain(value: Any) -> object:
        kind = type(value)
        if value is None or isinstance(value, str) or kind in (bool, int, float):
            return value
        if isinstance(value, np.ndarray | np.generic):
            arrays[name := str(len(arrays))] = np.asarray(value)
            return ["array", name]
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(plain, value)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *map(plain, value.items())]
        parts = (
            value if isinstance(value, tuple) else [getattr(value, f.name) for f in fields(kind)]
        )
        return [f"{kind.__module__}:{kind.__name__}", *map(plain, parts)]

    return plain(value), arrays


def rebuilt(facts: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `flattened`."""
    if not isinstance(facts, list):
        return facts
    name, *rest = facts
    if name == "array":
        array = arrays[rest[0]]
        return array if array.ndim else array[()]
    parts = [rebuilt(each, arrays) for each in rest]
    if name in _CONTAINERS:
        return _CONTAINERS[name](parts)
    if name in _MAPPINGS:
        return _MAPPINGS[name](dict(parts))
    module, _, title = name.partition(":")
    kind = vars(sys.modules[module])[title]
    is_record = isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))
    if not (is_record and kind.__module__.startswith("streampca.")):
        raise ValueError(f"{name} is no record of streampca's")
    return kind(*parts)
