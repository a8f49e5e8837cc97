"""Deciding which of a table's columns are features, and which are keys."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa
from pyarrow import types

from streampca.core.schema import Features
from streampca.errors import Error, listing, suggestion
from streampca.sources.base import AbsentFeatures, Request

_UNNAMED = ("", "Unnamed: 0")


@dataclass(frozen=True)
class Roles:
    features: list[str]
    keys: list[str]
    labels: list[str]  # the keys, and the columns that select, weigh or group rows
    left_out: list[str]

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(self.features + self.labels))


def plain(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, without dictionary or extension wrapping."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    return plain(kind.value_type) if types.is_dictionary(kind) else kind


def is_list(kind: pa.DataType) -> bool:
    return isinstance(plain(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def cell_type(kind: pa.DataType) -> pa.DataType:
    """The type at the bottom of any lists."""
    return cell_type(plain(kind).value_type) if is_list(kind) else plain(kind)


def is_numeric(kind: pa.DataType) -> bool:
    tests = types.is_floating, types.is_integer, types.is_decimal, types.is_boolean
    return any(test(cell_type(kind)) for test in tests)


def is_id(name: str) -> bool:
    return name.lower() == "id" or name.lower().endswith("_id")


def check_unique(names: Sequence[str], subject: object) -> None:
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise Error(f"{subject} has more than one column called {twice[0]!r}. Rename them.")


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored an index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str)]


def assign_roles(table: pa.Schema, indexes: Sequence[str], request: Request) -> Roles:
    """Choose features and keys. `indexes` are the partition and index columns."""
    settings, fitted, names = request.reading, request.fitted, table.names
    # A label column that was excluded from the fit need not exist in new data.
    excluded = set(matching(settings.exclude, names, "exclude", must_match=not fitted))
    usable = [name for name in names if name not in excluded]
    identifying = {name for name in usable if name in indexes or _identifies(table, name)}
    steering = _steering(table, request)
    grouping = [name for name, setting in steering.items() if setting == "pca.center_by"]
    needed = _needed(table, fitted.features) if fitted and fitted.features.named else {}
    free = [name for name in usable if name not in needed]
    keys = matching(settings.keys or (), free, "keys", exact=names)
    not_features = {*identifying, *keys, *grouping, request.row_weights}
    numeric = [n for n in usable if is_numeric(table.field(n).type) and n not in not_features]

    if needed:
        features = list(needed)
    elif settings.columns is not None:
        named = matching(settings.columns, numeric, "columns", exact=names)
        features = [name for name in named if name not in excluded]
    else:
        features = numeric
        _refuse_stray_scalars(table, features)
    _check_features(table, features, keys + grouping)

    chosen = set(features)
    if settings.keys is None:
        keys = [name for name in usable if name in identifying and name not in chosen]
    keys = list(dict.fromkeys(keys + grouping))  # Scores mean little without their group.
    labels = list(dict.fromkeys([*keys, *steering]))
    chosen.update(labels)
    return Roles(features, keys, labels, [name for name in names if name not in chosen])


def _needed(table: pa.Schema, features: Features) -> dict[str, None]:
    """A model's columns, in its order."""
    needed = dict.fromkeys(str(column.name) for column in features.columns)
    present = set(table.names)
    if absent := [name for name in needed if name not in present]:
        raise AbsentFeatures(
            f"The input lacks {listing(map(repr, absent))}, which the model needs. "
            f"Its columns are: {listing(table.names)}.",
            [field.name for field in table if is_list(field.type)],
        )
    return needed


def _steering(table: pa.Schema, request: Request) -> dict[str, str]:
    steering = request.steering(table.names)
    for name, setting in steering.items():
        if name not in table.names:
            raise Error(
                f"{setting} names {name!r}, which is no column. {suggestion(name, table.names)}"
            )
        kind = table.field(name).type
        if types.is_nested(plain(kind)) or (name == request.row_weights and not is_numeric(kind)):
            raise Error(f"{setting} cannot use column {name!r}, which holds {kind}. Name another.")
    return steering


def _identifies(table: pa.Schema, name: str) -> bool:
    kind = plain(table.field(name).type)
    if name in _UNNAMED and table.get_field_index(name) == 0:
        return True
    if types.is_integer(kind) or (types.is_decimal(kind) and kind.scale == 0):
        return is_id(name)
    return not (is_numeric(kind) or types.is_nested(kind) or types.is_null(kind))


def matching(
    patterns: Sequence[str],
    names: Sequence[str],
    key: str,
    exact: Sequence[str] = (),
    must_match: bool = True,
) -> list[str]:
    """Expand patterns over `names`. A whole name is taken literally, and may be in `exact`."""
    found: list[str] = []
    literal = {*names, *exact}
    for pattern in patterns:
        matches = [pattern] if pattern in literal else [n for n in names if fnmatchcase(n, pattern)]
        if must_match and not matches and pattern != "*":
            kind = "numeric column" if key == "columns" else "column"
            raise Error(
                f"input.{key} names {pattern!r}, which matches no "
                f"{kind}. {suggestion(pattern, exact or names)}"
            )
        found += matches
    return list(dict.fromkeys(found))


def _refuse_stray_scalars(table: pa.Schema, features: Sequence[str]) -> None:
    lists = [name for name in features if is_list(table.field(name).type)]
    if lists and (scalars := [name for name in features if name not in lists]):
        raise Error(
            f"The input has both list columns ({listing(lists)}) and numeric scalar columns "
            f"({listing(scalars)}). Say which are the features, as in input.columns: [{lists[0]}]."
        )


def _check_features(table: pa.Schema, features: Sequence[str], keys: Sequence[str]) -> None:
    if not features:
        raise Error(
            "The input has no numeric column to use as a feature. Its columns are: "
            f"{listing(f'{field.name} ({field.type})' for field in table) or 'none'}. "
            "Store the features as numbers, or name them in input.columns."
        )
    for name in features:
        kind = table.field(name).type
        if not (is_numeric(kind) or types.is_null(kind)):
            raise Error(
                f"Column {name!r} holds {kind}, not numbers, so it cannot be a feature. "
                "Store it as numbers, or leave it out of input.columns."
            )
        if name in keys:
            raise Error(f"Column {name!r} is both a feature and a key. Choose one role.")
