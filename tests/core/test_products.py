"""The scatter times thin matrices, at every edge of their tiles and patches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streampca.core.batch import Batch
from streampca.core.centring import Centring
from streampca.core.products import ProductSum, SquareSum
from streampca.core.workspace import Workspace

SHAPES = [(1, 1, 1), (7, 215, 3), (208, 216, 16), (209, 433, 17), (430, 29, 33), (13, 865, 70)]


def check_thin_products(dtype, order, has_gaps=False, n_groups=1):
    """Small whole numbers, so that every sum is exact; and NaN in whatever should not be read."""
    random, workspace = np.random.default_rng(0), Workspace()
    for n, m, k in SHAPES:
        workspace.array("tile", (1 << 20,), dtype)[:] = np.nan
        means, gain = random.integers(-2, 3, (n_groups, m)) * 1.0, random.integers(1, 3, m) * 1.0
        rows, vectors = random.integers(-3, 4, (n, m)) * 1.0, random.integers(-1, 2, (m, k)) * 1.0
        rows[random.random((n, m)) < 0.1 * has_gaps] = np.nan
        weights, codes = random.integers(1, 3, n) * 1.0, random.integers(0, n_groups, n)
        labels = {str(group): group for group in range(n_groups)}
        far = np.zeros(m, bool)
        centring = Centring(means, 0 * means, gain, means, far, labels, None, has_gaps)
        groups = (list(labels), codes) if n_groups > 1 else None
        batch = Batch(np.asarray(rows, dtype, order), weights, groups)

        y = np.nan_to_num(rows - means[codes]) * gain
        product = y.T @ (weights[:, None] * (y @ vectors))
        for kind, expected in {ProductSum: product, SquareSum: (product * vectors).sum(0)}.items():
            sums = kind(centring.astype(np.dtype(dtype)), vectors.astype(dtype), workspace)
            sums.add(batch), sums.add(batch)
            assert_array_equal(sums.total(), 2 * expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("has_gaps", "n_groups"), [(False, 1), (True, 1), (True, 3)])
def test_thin_products_are_exact_for_whole_numbers(dtype, order, has_gaps, n_groups):
    check_thin_products(dtype, order, has_gaps, n_groups)
