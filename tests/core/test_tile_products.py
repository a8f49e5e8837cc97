"""The products of tiles, at every edge of their patches."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca.core import tile_products, triangle
from streampca.core.accumulate import Accumulator
from streampca.core.batch import Batch
from streampca.core.tile_products import Tile, collect, multiply
from streampca.core.tiles import turn
from streampca.core.workspace import Workspace
from tests import oracle
from tests.support import ROOT, moments_of


def check_products(dtype, widths):
    """Whole numbers, so that every sum is exact; and NaN in whatever should not be read."""
    random, workspace = np.random.default_rng(0), Workspace()
    for m in widths:
        for by_column in (True, False):
            workspace.array("tile", (1 << 22,), dtype)[:] = np.nan
            tile = Tile.empty(m, np.dtype(dtype), by_column, workspace)
            cells = tile.cells.T if by_column else tile.cells
            total, diagonal, expected = triangle.zeros(m), np.zeros(m), 0
            for n in (1, 97, len(cells), 0, len(cells) // 2 + 11):
                cells[:, :m] = np.nan
                cells[:n, :m] = rows = random.integers(-99, 99, (n, m)) * 1.0
                multiply(tile.cells, by_column, n, tile.product, total, diagonal)
                expected = expected + rows.T @ rows
            collect(by_column, tile.product, total, diagonal)
            assert_array_equal(triangle.unpacked(total), expected)
            assert_array_equal(diagonal, expected.diagonal())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_are_exact_for_whole_numbers(dtype):
    check_products(dtype, [*range(1, 42), 127, 128, 129, tile_products.MOST_FEATURES + 1])


def test_the_same_without_wide_registers():
    code = "from tests.core.test_tile_products import *; assert tile_products.VECTOR_BYTES == 32; "
    code += "check_products(np.float32, range(1, 20)); "
    code += "from tests.core.test_products import *; check_thin_products(np.float32, 'C')"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": os.getcwd()}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=ROOT, check=True)


def test_turning_any_shape_touches_nothing_else():
    for height in range(1, 19):
        for width in range(1, 19):
            source, target = np.arange(400.0).reshape(20, 20), np.zeros((20, 20))
            turn(source[:height, 1 : 1 + width], target[1 : 1 + width, :height])
            assert_array_equal(target[1 : 1 + width, :height].T, source[:height, 1 : 1 + width])
            assert np.count_nonzero(target) == height * width


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("m", [5, 130, 330])
def test_bytes_lose_nothing_in_float32(m, order):
    # The first eighth of each tile is 0 and the rest 255, which makes the sums largest.
    rows = np.where(np.arange(3_120)[:, None] % 1_040 < 130, 0, np.full(m, 255))
    rows[:, 1:] -= np.random.default_rng(0).integers(0, 2, (3_120, m - 1)) * (rows[:, 1:] > 0)
    moments, y = moments_of(np.asarray(rows, np.uint8, order)), oracle.centred(rows)
    assert_allclose(moments.scatter, y.T @ y, rtol=1e-13)
    assert not moments.audit.any()


@pytest.mark.parametrize("m", [7, 140, 330])
def test_blocks_may_change_their_layout_and_type(m):
    random, accumulator = np.random.default_rng(m), Accumulator(m, np.float64, Workspace())
    kinds = [("u1", "C"), ("f8", "C"), ("f8", "F"), ("i1", "F"), ("f4", "C")]
    blocks = [np.asarray(random.integers(0, 99, (700, m)), *kind) for kind in kinds]
    for block in blocks:
        accumulator.add(Batch(block))
    y = oracle.centred(np.concatenate(blocks))
    assert_allclose(accumulator.moments().scatter, y.T @ y, rtol=0, atol=1e-7)
