from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.core.accumulate import Accumulator
from streampca.core.batch import Batch
from streampca.core.moments import Moments
from streampca.core.workspace import Workspace
from tests import oracle
from tests.support import moments_of, sample


@given(
    seed=st.integers(0, 2**32 - 1),
    cuts=st.lists(st.integers(0, 60), max_size=8),
    offset=st.sampled_from([0.0, 1e7]),
    order=st.sampled_from("CF"),
)
def test_any_split_merged_in_any_order_gives_the_scatter(seed, cuts, offset, order):
    rows = sample(60, 4, seed, offset=offset)
    parts = [moments_of(np.asarray(block, order=order)) for block in np.split(rows, sorted(cuts))]
    np.random.default_rng(seed).shuffle(parts)

    total = reduce(Moments.merge, parts)

    y = oracle.centred(rows)
    assert total.count == 60
    # Entries are in the hundreds; a mean of one word would leave errors near 1e-7.
    assert_allclose(total.scatter, y.T @ y, rtol=0, atol=1e-11)
    assert_allclose((rows - total.margins.mean[0]) - total.margins.mean[1], y, rtol=0, atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_stream_of_short_blocks_gives_the_scatter(dtype):
    rows = sample(6_000, 5, dtype=dtype)
    accumulator = Accumulator(5, dtype, Workspace())
    for block in np.array_split(rows, 700):
        accumulator.add(Batch(block))

    y = oracle.centred(rows)
    tolerance = 10 * np.finfo(dtype).eps * (y**2).sum()
    assert_allclose(accumulator.moments().scatter, y.T @ y, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_feature_has_exactly_no_variance(dtype):
    rows = sample(9_000, 3, dtype=dtype)
    rows[:, 1] = 0.1
    moments = moments_of(rows[:777], dtype).merge(moments_of(rows[777:], dtype))
    assert not moments.scatter[1].any()


def test_counts_beyond_32_bits_merge():
    def many(value):
        one = moments_of(np.array([[value]]))
        return replace(one, count=4 * 10**9, means=replace(one.means, weights=np.array([4e9])))

    total = many(0.0).merge(many(2.0))
    assert total.count == 8 * 10**9
    assert_allclose(total.scatter, [[8e9]])


def test_merging_leaves_its_inputs_unchanged():
    a, b = moments_of(sample(20, 3, 1)), moments_of(sample(20, 3, 2))
    before = a.scatter, b.scatter
    a.merge(b)
    assert_allclose((a.scatter, b.scatter), before, rtol=0)
