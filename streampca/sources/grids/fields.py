"""One variable's cells in one file: which are selected, their labels, and their weights."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from streampca.core.coordinates import Coordinate
from streampca.core.grid import KEPT, OUTSIDE, Field
from streampca.core.workspace import Array
from streampca.errors import Error, listing, suggestion
from streampca.sources.grids.packing import Packing, plain_attributes
from streampca.sources.grids.selection import nothing_selected, selected
from streampca.sources.grids.stores import Store, Stored
from streampca.sources.grids.variables import beside, coordinate_names, dims_of
from streampca.values import Select

SQRT_COSLAT = "sqrt_coslat"


@dataclass(frozen=True, eq=False)
class Cut:
    """Some of a variable's dimensions, less what a selection leaves out."""

    field: Field
    picks: dict[str, Array]  # for each dimension, the stored index of each cell that remains

    @classmethod
    def of(
        cls,
        name: str,
        array: Stored,
        dims: list[str],
        labels: dict[str, Coordinate],
        select: Select,
    ) -> Self:
        sizes = dict(zip(dims_of(array), array.shape, strict=True))
        labels = {key: each for key, each in labels.items() if set(each.dims) <= set(dims)}
        picks = {dim: np.arange(sizes[dim]) for dim in dims}
        inside = np.ones([sizes[dim] for dim in dims], bool)
        for key in sorted(select.keys() & labels.keys()):
            wanted = replace(labels[key], values=selected(labels[key], *select[key]))
            inside &= wanted.along(tuple(dims))
            if not inside.any():
                raise nothing_selected(labels[key], *select[key])
        if not inside.all():
            axes = set(range(len(dims)))
            picks = {
                dim: np.flatnonzero(inside.any(tuple(axes - {i}))) for i, dim in enumerate(dims)
            }
            inside = inside[np.ix_(*picks.values())]
        states = np.where(inside, np.int8(KEPT), np.int8(OUTSIDE))
        labels = {key: each.taken(picks) for key, each in labels.items()}
        return cls(
            Field(name, tuple(dims), states, labels, plain_attributes(array.attributes)), picks
        )

    def as_in(self, wanted: Field) -> dict[str, Array]:
        """The stored indexes of another field's cells. Raises `Mismatch`."""
        return {dim: self.picks[dim][own] for dim, own in wanted.picks_in(self.field).items()}


def fixed_labels(store: Store, name: str, array: Stored, outer: str) -> dict[str, Coordinate]:
    """A variable's coordinates that do not change from step to step."""
    labels, dims = {}, set(array.dims) - {outer}
    for key in coordinate_names(store, name, array):
        stored = beside(store, name, key)
        if stored and stored.dims and set(stored.dims) <= dims:
            labels[key] = Coordinate(key, stored.dims, *stored.labels())
    return labels


def weighted(cut: Cut, setting: str | None, store: Store, path: Path) -> Field:
    field = cut.field
    if setting is None:
        return field
    if setting == SQRT_COSLAT:
        weights = _sqrt_coslat(field)
    else:
        if (stored := beside(store, field.name, setting)) is None:
            hint = suggestion(setting, [SQRT_COSLAT, *store.names])
            raise Error(f"input.feature_weights names {setting!r}, which {path} lacks. {hint}")
        if (
            not set(stored.dims) <= set(field.dims)
            or stored.dtype.kind not in "biuf"
            or not stored.dims
        ):
            raise Error(
                f"input.feature_weights must be numbers along {listing(field.dims)}, the features "
                f"of {field.name}, but {setting} lies along {listing(stored.dims) or 'nothing'}."
            )
        values = Packing.of(stored.attributes, stored.dtype).unpacked(
            stored.values().astype(stored.dtype)
        )
        weights = Coordinate(setting, stored.dims, values, {}).taken(cut.picks)
    spread = np.broadcast_to(weights.along(field.dims), field.states.shape)
    return replace(field, weights=np.array(spread, float, order="C"))


def check_weights(field: Field) -> None:
    """Only the cells that have values need a weight."""
    if field.weights is not None:
        own = field.weights.ravel()[field.kept]
        if not (usable := (own >= 0) & (own < np.inf)).all():
            raise Error(
                f"input.feature_weights is {own[usable.argmin()]} at "
                f"{field.cell_name(field.kept[usable.argmin()])}, which has values. "
                "Give every such cell a weight of zero or more."
            )


def _sqrt_coslat(field: Field) -> Coordinate:
    if (latitude := field.find("latitude")) is None:
        raise Error(
            f"input.feature_weights is {SQRT_COSLAT}, but {field.name} has no latitude among its "
            f"features' coordinates ({listing(field.coordinates) or 'none'}). Give one the units "
            "degrees_north, or name a variable of weights."
        )
    degrees = latitude.values.astype(float)
    if str(latitude.attributes.get("units")).startswith("rad"):
        degrees = np.degrees(degrees)
    if (abs(degrees) > 90.001).any():
        raise Error(f"{latitude.name} reaches {np.nanmax(abs(degrees)):g}, so it is no latitude.")
    # At a pole the cosine is zero, but rounding would leave it just above or below.
    cosines = np.where(abs(degrees) > 90 - 1e-5, 0, np.cos(np.radians(degrees)))
    return replace(latitude, values=np.sqrt(cosines))
