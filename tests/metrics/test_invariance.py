"""A shift leaves every score of a clustering alone, and a scale moves it by a known power."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpu_unsup
from tests.metrics.reference import blobs

POWERS = {
    "inertia": 2,
    "distortion": 2,
    "calinski_harabasz_score": 0,
    "davies_bouldin_score": 0,
    "silhouette_score": 0,
}


@pytest.mark.parametrize("name", POWERS)
@given(seed=st.integers(0, 999), exponent=st.integers(-450, 450), shift=st.sampled_from([0, -1e4, 1.7e9]))
def test_shift_and_scale(name, seed, exponent, shift):
    (X, labels), score = blobs(60, 5, 4, seed=seed), getattr(gpu_unsup, name)
    X = (X + shift) - shift
    found = score(np.ldexp(X + shift, exponent), labels)
    assert np.ldexp(found, -POWERS[name] * exponent) == pytest.approx(score(X, labels), rel=1e-9)
