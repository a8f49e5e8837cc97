"""The labels along a grid's dimensions, and how two sets of them are matched."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.clock import Clock
from streampca.core.workspace import Array
from streampca.errors import listing

Attributes = dict[str, Any]

# Labels agree to this share of their size, so that float32 ones match their float64 originals.
TOLERANCE = 2e-7
_NAMES = {
    "latitude": re.compile(r"(nav_|x|t)?lat(itude)?s?", re.IGNORECASE),
    "longitude": re.compile(r"(nav_|x|t)?lon(g|gitude)?s?", re.IGNORECASE),
}
_UNITS = {
    "latitude": re.compile(r"degrees?_?n(orth)?"),
    "longitude": re.compile(r"degrees?_?e(ast)?"),
}


class Mismatch(Exception):
    """How some labels differ from those wanted. Whoever compared them knows whose they are."""


@dataclass(frozen=True, eq=False)
class Coordinate:
    name: str
    dims: tuple[str, ...]
    values: Array  # numbers or text; times are numbers
    attributes: Attributes

    def is_a(self, kind: str) -> bool:
        """Whether this is a `latitude` or a `longitude`."""
        units = str(self.attributes.get("units")).lower()
        named = _NAMES[kind].fullmatch(self.name) or self.attributes.get("standard_name") == kind
        return self.values.dtype.kind in "fiu" and bool(named or _UNITS[kind].fullmatch(units))

    def label(self, index: tuple[int, ...]) -> str:
        value = self.values[index]
        if clock := Clock.of(self.attributes):
            return str(clock.dates(np.array([value]))[0]).removesuffix(".000000")
        return f"{value:.7g}" if self.values.dtype.kind == "f" else str(value)

    def along(self, dims: tuple[str, ...]) -> Array:
        """The values, ready to broadcast over these dimensions."""
        order = [self.dims.index(dim) for dim in dims if dim in self.dims]
        spread = tuple(slice(None) if dim in self.dims else None for dim in dims)
        return np.asarray(self.values.transpose(order)[spread])

    def taken(self, picks: dict[str, Array]) -> "Coordinate":
        values = self.values
        for axis, dim in enumerate(self.dims):
            values = values.take(picks[dim], axis) if dim in picks else values
        return Coordinate(self.name, self.dims, values, self.attributes)

    def order_in(self, other: "Coordinate") -> Array:
        """Find each of a dimension's labels in `other`, which must have the same ones."""
        ours, theirs, tolerance = self._comparable(other)
        if ours.shape == theirs.shape and _same(ours, theirs, tolerance).all():
            return np.arange(len(ours))
        here, there = ours.argsort(kind="stable"), theirs.argsort(kind="stable")
        if ours.shape == theirs.shape and _same(ours[here], theirs[there], tolerance).all():
            return np.asarray(there[here.argsort()])
        for a, b, own, verb in ((ours, theirs, self, "lacks"), (theirs, ours, other, "also has")):
            if len(odd := np.flatnonzero(~_among(a, b, tolerance))):
                examples = listing((own.label((int(index),)) for index in odd), 3)
                sizes = f" ({len(theirs):,} labels, not {len(ours):,})" * (len(ours) != len(theirs))
                raise Mismatch(f"its {self.name} {verb} {examples}{sizes}")
        raise Mismatch(f"its {self.name} repeats some labels")

    def check_same(self, other: "Coordinate") -> None:
        """For labels that are already in one order."""
        if set(self.dims) != set(other.dims):
            raise Mismatch(
                f"its {self.name} lies along {listing(other.dims)}, not {listing(self.dims)}"
            )
        other = Coordinate(other.name, self.dims, other.along(self.dims), other.attributes)
        if not (same := _same(*self._comparable(other))).all():
            at = tuple(map(int, np.unravel_index(same.argmin(), same.shape)))
            raise Mismatch(
                f"its {self.name} is {other.label(at)} at {list(at)}, not {self.label(at)}"
            )

    def _comparable(self, other: "Coordinate") -> tuple[Array, Array, float]:
        a = self.values
        b = other.values
        clocks = (Clock.of(self.attributes), Clock.of(other.attributes))
        if clocks[0] and clocks[1]:
            return clocks[0].instants(a), clocks[1].instants(b), 0.0
        if a.dtype.kind not in "fiu" or b.dtype.kind not in "fiu":
            return a.astype(str), b.astype(str), 0.0
        if not (self.is_a("latitude") or self.is_a("longitude")):
            check_units(self.name, self.attributes, other.attributes)
        if self.is_a("longitude"):  # Either convention names the same places.
            tolerance = 360 * TOLERANCE
            a, b = ((each.astype(float) + tolerance) % 360 for each in (a, b))
            return a, b, tolerance
        if "f" not in (a.dtype.kind, b.dtype.kind):
            return a, b, 0.0
        tolerance = TOLERANCE * np.nanmax(np.abs(a), initial=0)
        if a.ndim == 1 and len(steps := np.diff(np.unique(a))):
            tolerance = min(tolerance, np.nanmin(steps, initial=np.inf) / 4)
        return a.astype(float), b.astype(float), float(tolerance)


def check_units(name: str, wanted: Attributes, found: Attributes) -> None:
    """Where either side states none, as after arithmetic in xarray, there is nothing to compare."""
    a, b = (_spelling(str(each.get("units", ""))) for each in (wanted, found))
    if a and b and a != b:
        raise Mismatch(f"the units of its {name} are {found['units']!r}, not {wanted['units']!r}")


def _spelling(units: str) -> str:
    plain = re.sub(r"[\s_^]|\*\*", "", units)
    plain = re.sub(r"(?i)^(deg(rees?)?|°)?(c|celsius)$", "C", plain)
    plain = re.sub(r"^(deg(rees?)?)?(K|[Kk]elvins?)$", "K", plain)
    return re.sub(r"^(mb|millibars?)$", "hPa", re.sub(r"/s$", "s-1", plain))


def _same(a: Array, b: Array, tolerance: float) -> Array:
    if a.dtype.kind != "f":
        return np.asarray(a == b)
    return np.asarray(np.isclose(a, b, rtol=0, atol=tolerance, equal_nan=True))


def _among(values: Array, others: Array, tolerance: float) -> Array:
    if not tolerance:
        return np.isin(values, others)
    others = np.sort(others)
    return np.asarray(
        others.searchsorted(values - tolerance) < others.searchsorted(values + tolerance, "right")
    )
