import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.core import eigen

SPECTRA = [
    np.ones,
    lambda m: np.arange(m) % 3 * 1.0,
    lambda m: (np.arange(m) < 3) * 1.0,
    lambda m: np.geomspace(1, 1e-20, m),
    lambda m: 1 + 1e-13 * np.linspace(0, 1, m),
]


@given(
    m=st.integers(128, 300),
    d=st.integers(1, 60),
    spectrum=st.sampled_from(SPECTRA),
    turned=st.booleans(),
)
def test_leading_vectors_are_found_however_the_values_tie(m, d, spectrum, turned):
    turn = np.linalg.qr(np.random.default_rng(m).normal(size=(m, m)))[0] if turned else np.eye(m)
    matrix = turn * spectrum(m) @ turn.T

    values, vectors = eigen.leading(matrix.copy(), lambda _: d)

    assert_allclose(values, np.sort(spectrum(m))[::-1], atol=1e-13)
    assert_allclose(vectors @ matrix, values[:d, None] * vectors, atol=1e-12)
    assert_allclose(vectors @ vectors.T, np.eye(d), atol=1e-12)
