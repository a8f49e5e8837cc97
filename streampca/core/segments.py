"""The fitting kernel's sweep: each segment of rows, less its own mean, goes through the tile."""

import numpy as np

from streampca.core.native import compiled
from streampca.core.tile_products import multiply
from streampca.core.tiles import turned
from streampca.core.workspace import Array


@compiled()
def add_segments(
    cells: Array,
    turns: bool,
    by_column: bool,
    is_exact: bool,
    weights: Array,
    edges: Array,
    means: Array,
    totals: Array,
    filled: int,
    tile: Array,
    product: Array,
    spare: Array,
    triangle: Array,
    audit: Array,
) -> int:
    """Multiply each segment's √w·y, where y = x − shift, and record its shift, mean y and Σw.

    With no `weights`, each is 1. Returns how many rows are left waiting in the tile.
    """
    m, capacity = audit.shape[1], tile.shape[1 if by_column else 0]
    shift, roots = np.empty(m, cells.dtype), np.sqrt(weights)
    for index in range(len(edges) - 1):
        start, stop = edges[index], edges[index + 1]
        rows = turned(cells, by_column, start, stop - start, spare) if turns else cells
        base, total = start if turns else 0, means[index, 1]

        # The mean of an eighth of the segment is near enough: at worst the squares grow
        # eightfold. Measuring it from the first row keeps a constant feature exactly zero.
        few = stop - start if len(weights) or stop - start < 64 else (stop - start + 7) // 8
        for j in range(m):
            shift[j] = rows[j, start - base] if by_column else rows[start - base, j]
        _mean(rows, by_column, start - base, few, weights[start:stop], shift, total)
        for j in range(m):
            shift[j] += np.rint(total[j]) if is_exact else total[j]
            means[index, 0, j], total[j] = shift[j], 0.0

        totals[index] = _weight(weights[start:stop], stop - start)
        while start < stop:
            n = min(stop - start, capacity - filled)
            own = roots[start : start + n]
            _append(rows, by_column, start - base, n, own, shift, tile, filled, total, audit[0])
            start, filled = start + n, filled + n
            if filled == capacity:
                multiply(tile, by_column, filled, product, triangle, audit[1])
                filled = 0
        for j in range(m):
            total[j] /= totals[index]
    return filled


@compiled(reorder_sums=True, allocates=False)
def _weight(weights: Array, n: int) -> float:
    """Of the first n rows."""
    total = 0.0
    for weight in weights[:n]:
        total += weight
    return total if len(weights) else float(n)


@compiled(reorder_sums=True, allocates=False)
def _mean(
    cells: Array, by_column: bool, start: int, n: int, weights: Array, origin: Array, mean: Array
) -> None:
    """Of x − origin, over n rows."""
    # Unsigned indices spare the checks that stop vectorizing.
    first, weighted, weight = np.uint64(start), len(weights) > 0, _weight(weights, n)
    for j in range(len(mean)):
        mean[j] = 0.0
    if by_column:
        for j in range(len(mean)):
            total = 0.0
            for i in range(n):
                y = _less(cells[j, first + np.uint64(i)], origin[j])
                total += y * weights[i] if weighted else y
            mean[j] = total / weight
    else:
        for i in range(n):
            share = (weights[i] if weighted else 1.0) / weight
            for j in range(len(mean)):
                mean[j] += _less(cells[first + np.uint64(i), j], origin[j]) * share


@compiled(reorder_sums=True, allocates=False)
def _append(
    cells: Array,
    by_column: bool,
    start: int,
    n: int,
    roots: Array,
    shift: Array,
    tile: Array,
    filled: int,
    total: Array,
    squares: Array,
) -> None:
    """Put n rows of √w·y in the tile, adding to Σwy and Σwy² in the same sweep."""
    first, at, weighted = np.uint64(start), np.uint64(filled), len(roots) > 0
    if by_column:
        for j in range(len(shift)):
            origin, column_total, column_squares = shift[j], 0.0, 0.0
            for i in range(n):
                root = roots[i] if weighted else 1.0
                tile[j, at + np.uint64(i)] = y = (
                    _less(cells[j, first + np.uint64(i)], origin) * root
                )
                column_total += y * root
                column_squares += y * y
            total[j], squares[j] = total[j] + column_total, squares[j] + column_squares
    else:
        for i in range(n):
            root = roots[i] if weighted else 1.0
            for j in range(len(shift)):
                tile[at + np.uint64(i), j] = y = (
                    _less(cells[first + np.uint64(i), j], shift[j]) * root
                )
                total[j] += y * root
                squares[j] += y * y


@compiled(allocates=False, inline=True)  # Never reordered, or a large offset would round the sums.
def _less(cell: float, origin: float) -> float:
    return float(np.float64(cell - origin))
