"""How many rows go together. These depend on the input's shape alone, so results repeat."""

_TILE_BYTES = 256 << 10
_BLOCK_BYTES = 4 << 20
_TASK_BYTES, _LONG_TASK_BYTES = 32 << 20, 64 << 20
_BLOCK_CELLS = 1 << 21  # at most, unless that is fewer than eight rows
_SMALL_PRODUCT = 10**6  # multiplications, up to which OpenBLAS skips packing its operands

RUN_TILES = 1024  # in one running sum, so that its rounding does not grow with the rows


def tile_rows(n_features: int, itemsize: int) -> int:
    """Rows in one matrix product: enough for BLAS's full speed, few enough for the cache."""
    # Not powers of two: columns that far apart in memory evict each other from the cache.
    return min(max(_TILE_BYTES // (n_features * itemsize) // 1040, 1), 3) * 1040


def projected_rows(n_features: int, n_components: int, itemsize: int, fewest: int) -> int:
    """Rows in one projection: a small product, if that leaves the `fewest` or more."""
    few, usual = (
        _SMALL_PRODUCT // (n_features * n_components) // 16 * 16,
        tile_rows(n_features, itemsize),
    )
    return min(few, usual) if few >= fewest else usual


def block_rows(n_features: int, itemsize: int) -> int:
    """Rows in one call of a kernel: enough to make Python's share of the time negligible."""
    tile = tile_rows(n_features, itemsize)
    rows = min(max(_BLOCK_BYTES // (n_features * itemsize * tile), 1), 32) * tile
    return min(rows, max(_BLOCK_CELLS // n_features, 8))


def panel_width(n_rows: int, n_features: int) -> int:
    """Features in one panel of whole columns, nearly dividing them all."""
    widest = max(_BLOCK_CELLS // n_rows, 256)
    return -(-n_features // -(-n_features // widest))


def task_rows(n_features: int, itemsize: int) -> int:
    """Rows in one task: enough to make scheduling negligible."""
    row_bytes = max(n_features, 8) * itemsize
    return max(_TASK_BYTES // row_bytes, min(_LONG_TASK_BYTES // row_bytes, 8192), 1)
