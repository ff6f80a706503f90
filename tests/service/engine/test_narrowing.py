import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sensorfit_service.engine.narrowing import narrowed, widen

SHAPES = array_shapes(max_dims=2, min_side=0, max_side=12)
INTEGERS = st.builds(
    lambda offsets, least: offsets.astype(np.int64) + least,
    arrays(st.sampled_from([np.uint8, np.uint16, np.uint32]), SHAPES),
    st.sampled_from([-(2**63), -200, 0, 2**63 - 2**32]),
)
SINGLES = arrays(np.float32, SHAPES).map(lambda array: np.where(np.isnan(array), np.nan, array).astype(float))


@given(st.one_of(INTEGERS, SINGLES, arrays(st.sampled_from([np.int64, np.int32, np.float64, np.uint8]), SHAPES)))
def test_a_column_comes_back_as_it_was(column):
    recipes, stored = narrowed({"column": column})
    np.testing.assert_array_equal(widen(recipes["column"], stored["column"]), column, strict=True)


def test_a_reading_in_single_precision_takes_what_it_did_on_the_wire_or_less():
    x = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32).astype(float)
    x[5, 1] = np.nan
    columns = {"node": np.arange(1000) % 100, "tick": 10**12 + np.arange(1000), "x": x, "d": np.full((1000, 1), np.nan)}
    assert sum(array.nbytes for array in narrowed(columns)[1].values()) == 1000 * (1 + 2 + 12) + 8
