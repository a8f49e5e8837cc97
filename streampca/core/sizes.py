"""How many rows go together. These depend on the input's shape alone, so results repeat."""

_TILE_BYTES = 256 << 10
_BLOCK_BYTES = 4 << 20
_TASK_BYTES = 32 << 20


def tile_rows(n_features: int, itemsize: int) -> int:
    """Rows in one matrix product: enough for BLAS's full speed, few enough for the cache."""
    # Not powers of two: columns that far apart in memory evict each other from the cache.
    return min(max(_TILE_BYTES // (n_features * itemsize) // 1040, 1), 3) * 1040


def block_rows(n_features: int, itemsize: int) -> int:
    """Rows in one call of a kernel: enough to make Python's share of the time negligible."""
    tile = tile_rows(n_features, itemsize)
    return min(max(_BLOCK_BYTES // (n_features * itemsize * tile), 1), 32) * tile


def task_rows(n_features: int, itemsize: int) -> int:
    """Rows in one task: enough to make scheduling and merging negligible."""
    return max(_TASK_BYTES // (max(n_features, 8) * itemsize), 8192)
