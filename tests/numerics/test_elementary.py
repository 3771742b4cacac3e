"""The vectorised elementary functions against the library's."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xband.numerics import elementary


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("log", 1e-300, 1e300), ("log1p", -0.999, 1e300), ("exp", -700, 700), ("expm1", -700, 700)],
)
@given(data=st.data())
def test_they_keep_twelve_digits(name, least, most, data):
    x = data.draw(st.floats(least, most) | st.floats(max(least, -0.9), 2))
    assert getattr(elementary, name)(x) == pytest.approx(getattr(math, name)(x), rel=1e-12, abs=1e-300)
