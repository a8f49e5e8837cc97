"""Cells as the CF conventions pack them: fill values, a scale and an offset."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.coordinates import Attributes
from streampca.core.native import compiled
from streampca.core.schema import result_dtype
from streampca.core.workspace import Array
from streampca.errors import Error

_FILLS, _FACTORS = ("_FillValue", "missing_value"), ("scale_factor", "add_offset")
# These describe how the cells were stored, or name arrays that no output has.
_ENCODING = {*_FILLS, *_FACTORS, "coordinates", "bounds", "climatology", "grid_mapping", "dtype"}
_ENCODING |= {"valid_range", "valid_min", "valid_max", "actual_range", "cell_measures", "history"}
_MOST_ATTRIBUTE_BYTES = 10_000


@dataclass(frozen=True)
class Packing:
    stored: np.dtype  # what to view the cells as
    fills: tuple[float, ...]
    scale: float
    offset: float
    dtype: np.dtype  # of the unpacked values

    @classmethod
    def of(
        cls, attributes: Mapping[str, Any], stored: np.dtype, default_fill: float | None = None
    ) -> Self:
        given = {
            key: _numbers(key, attributes[key]) for key in _FILLS + _FACTORS if key in attributes
        }
        fills = np.concatenate([np.zeros(0), *(given[key] for key in _FILLS if key in given)])
        if stored.kind == "f":
            unwritten = [default_fill] if default_fill and "_FillValue" not in given else []
            with np.errstate(over="ignore"):  # 1e20 must find the float32 that is nearest to it.
                fills = np.r_[fills, unwritten].astype(stored)
        elif stored.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true":
            stored = np.dtype(f"u{stored.itemsize}")
            fills = fills % 2 ** (8 * stored.itemsize)
        factors = [given[key].dtype for key in _FACTORS if key in given]
        # The factors' type is the one that was packed, but float32 cannot hold a 32-bit integer.
        wide = stored.itemsize > (4 if stored.kind == "f" else 2)
        return cls(
            stored,
            tuple(np.unique(fills[~np.isnan(fills)]).tolist()),
            float(given.get("scale_factor", [1])[0]),
            float(given.get("add_offset", [0])[0]),
            result_dtype(*factors) if factors and not wide else result_dtype(stored),
        )

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def unpacked(self, values: Array) -> Array:
        cells = values.view(self.stored)
        numbers = np.where(np.isin(cells, self.fills), np.nan, cells.astype(float))
        return np.asarray(numbers * self.scale + self.offset, self.dtype)

    def gather(self, band: Array, rows: Array, runs: Array, out: Array, first: int) -> None:
        """Unpack some `runs_of` cells, from each step's `rows`, into `out` from column `first`."""
        band = band.view(self.stored)
        if band.dtype.itemsize == 2 and band.dtype.kind == "f":  # Numba has no float16.
            band = band.astype(np.float32)
        a, b, *more = *self.fills, *[np.nan] * (2 - len(self.fills))
        if more:
            band = np.where(np.isin(band, more), band.dtype.type(a), band)
        _gather(np.ascontiguousarray(band), rows, runs, a, b, self.scale, self.offset, out, first)


def runs_of(cells: Array) -> Array:
    """The start and length of each run of consecutive offsets. A run is copied in vectors."""
    firsts = np.flatnonzero(np.diff(cells, prepend=-2) != 1)
    return np.column_stack([cells[firsts], np.diff(firsts, append=len(cells))])


def plain_attributes(attributes: Mapping[str, Any]) -> Attributes:
    """Those that still hold once the cells are unpacked, as JSON values and without addresses."""
    kept = {}
    for key in attributes:
        if not (str(key).startswith("_") or key in _ENCODING):
            value = np.asarray(
                attributes[key], object if isinstance(attributes[key], dict) else None
            )
            if value.dtype.kind in "biufU" and value.ndim < 2:
                plain = value.tolist() if value.size != 1 else value.item()
                text = json.dumps(plain)
                if len(text) <= _MOST_ATTRIBUTE_BYTES and "://" not in text and "NaN" not in text:
                    kept[str(key)] = plain
    return kept


def _numbers(key: str, value: Any) -> Array:
    numbers = np.atleast_1d(value)
    try:
        return numbers if numbers.dtype.kind in "fiu" else numbers.astype(float)
    except (ValueError, TypeError):
        raise Error(
            f"The attribute {key} is {value!r}, which is no number. Mend the file."
        ) from None


@compiled()
def _gather(
    band: Array,
    rows: Array,
    runs: Array,
    fill: float,
    other_fill: float,
    scale: float,
    offset: float,
    out: Array,
    first: int,
) -> None:
    for step in range(len(band)):
        for i in range(len(rows)):
            row, at = step * len(rows) + i, np.uint64(first)
            for run in range(len(runs)):
                start = np.uint64(rows[i] + runs[run, 0])
                for j in range(runs[run, 1]):
                    cell = np.float64(band[step, start + np.uint64(j)])
                    gap = (cell == fill) | (cell == other_fill)
                    out[row, at + np.uint64(j)] = np.nan if gap else cell * scale + offset
                at += np.uint64(runs[run, 1])
