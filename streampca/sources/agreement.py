"""Checking that the files of one table agree on the columns that a job uses."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from streampca.errors import Error
from streampca.sources.columns import cell_type, check_unique, is_list, is_numeric, plain


class Headers:
    """The distinct headers met so far, each with the first file that had it."""

    def __init__(self) -> None:
        self._filled: list[tuple[object, pa.Schema]] = []
        self._empty: list[tuple[object, pa.Schema]] = []
        self._clashes: dict[str, str] = {}

    def add(self, file: object, header: pa.Schema, rows: int | None) -> bool:
        """Note a file's header, and return whether it is new."""
        known = self._empty if rows == 0 else self._filled
        if any(header.equals(other) for _, other in known):
            return False
        check_unique(header.names, file)
        known.append((file, header))
        return True

    def union(self, extra: Mapping[str, pa.DataType]) -> pa.Schema:
        """Every column of any file, in a type that holds all its values; then `extra` ones."""
        kinds: dict[str, pa.DataType] = {}
        origins: dict[str, object] = {}
        # A file without rows may have any header: writers often cannot tell its types.
        for file, header in self._filled or self._empty[:1]:
            for field in header:
                name, kind = field.name, field.type
                kind = kind.value_type if pa.types.is_dictionary(kind) else kind
                known = kinds.setdefault(name, kind)
                origins.setdefault(name, file)
                if (common := _common(known, kind)) is None:
                    self._clashes[name] = f"holds {known} in {origins[name]}, but {kind} in {file}"
                else:
                    kinds[name] = common
        return pa.schema(kinds | {name: kind for name, kind in extra.items() if name not in kinds})

    def check(self, used: Sequence[str]) -> None:
        """Raise unless every file has these columns, in types that go together."""
        for file, header in self._filled:
            present = set(header.names)
            for name in used:
                if name not in present:
                    holder = next(f for f, other in self._filled if name in other.names)
                    self._clashes[name] = f"is in {holder}, but not in {file}"
        for name in used:
            if name in self._clashes:
                raise Error(
                    f"The files disagree: column {name!r} {self._clashes[name]}. "
                    "Rewrite the odd file, or leave the column out with input.exclude."
                )


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if a == b:
        return a
    if is_list(a) and is_list(b):  # Lengths are checked row by row.
        inner = _common(plain(a).value_type, plain(b).value_type)
        return None if inner is None else pa.large_list(inner)
    numbers = is_numeric(a) and is_numeric(b) and not (is_list(a) or is_list(b))
    floats = [pa.types.is_floating(cell_type(kind)) for kind in (a, b)]
    if not numbers or floats[0] == floats[1]:  # Arrow would put int64 in a float32.
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": a}), pa.schema({"": b})]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.float64() if numbers else None
