"""Symmetric matrices, packed as their lower triangle row by row: half the memory."""

import math

import numpy as np

from streampca.core.native import compiled
from streampca.core.workspace import Array, allocated

# Rows of a product taken at a time, so that no whole matrix is needed beside the packed one.
_STRIP = 256
_FEW_ROWS = 32  # for which writing out a product would cost more than taking it


def zeros(order: int) -> Array:
    triangle = _empty(order * (order + 1) // 2)
    triangle[:] = 0
    return triangle


def added(a: Array, b: Array) -> Array:
    return np.asarray(np.add(a, b, out=_empty(len(a))))


def order_of(triangle: Array) -> int:
    return math.isqrt(2 * len(triangle))


def diagonal(triangle: Array) -> Array:
    return np.asarray(triangle[np.arange(1, order_of(triangle) + 1).cumsum() - 1])


def unpacked(triangle: Array) -> Array:
    """Return the whole matrix."""
    m = order_of(triangle)
    full = _empty(m * m).reshape(m, m)
    _unpack(triangle, full)
    return full


def packed(full: Array) -> Array:
    return np.asarray(full[np.tri(len(full), dtype=bool)])


def add_outer_products(
    triangle: Array, rows: Array, weights: Array | None = None, sign: float = 1.0
) -> None:
    """Add sign·Σ weight·row·rowᵀ, in place."""
    if weights is not None:
        rows = rows * np.sqrt(weights)[:, None]
    if len(rows) <= _FEW_ROWS:
        fours = np.zeros((len(rows) + -len(rows) % 4, rows.shape[1]))
        fours[: len(rows)] = rows
        _add_fours(triangle, fours, sign)
        return
    for low in range(0, rows.shape[1], _STRIP):
        add_strip(triangle, rows[:, low : low + _STRIP].T @ rows[:, : low + _STRIP], low, sign)


def _empty(size: int) -> Array:
    return allocated(8 * size).view(float)


@compiled()
def add_strip(triangle: Array, strip: Array, first: int, sign: float) -> None:
    """Add sign times some rows of a whole matrix, which begin at its row `first`."""
    for k in range(len(strip)):
        row = row_of(triangle, first + k)
        for j in range(len(row)):
            row[j] += sign * strip[k, j]


@compiled()
def _add_fours(triangle: Array, rows: Array, sign: float) -> None:
    for i in range(rows.shape[1]):
        own = row_of(triangle, i)
        for k in range(0, len(rows), 4):
            a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            p, q, r, s = sign * a[i], sign * b[i], sign * c[i], sign * d[i]
            for j in range(len(own)):
                own[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


@compiled()
def add_mirrored(triangle: Array, features: Array, columns: Array) -> None:
    """Add H + Hᵀ, where H has these `columns` at `features` and is otherwise zero."""
    for i in range(len(columns)):
        for k, j in enumerate(features):
            row_of(triangle, max(i, j))[min(i, j)] += columns[i, k] * (1 + (i == j))


@compiled()
def row_of(triangle: Array, i: int) -> Array:
    start = i * (i + 1) // 2
    return triangle[start : start + i + 1]


@compiled()
def _unpack(triangle: Array, full: Array) -> None:
    for i in range(len(full)):
        for j, value in enumerate(row_of(triangle, i)):
            full[i, j] = full[j, i] = value
