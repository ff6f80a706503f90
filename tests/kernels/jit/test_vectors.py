import numpy as np
import pytest

from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.vectors import (
    LANES,
    aligned_zeros,
    all_below,
    exceeds,
    load,
    load_first,
    padded,
    prefetch,
    rarely,
    splat,
    store,
    total,
)


@kernel
def blend_and_sum(x, count, out):
    summed = splat(0.0)
    for j in range(0, count, LANES):
        part = load_first(x, j, count - j)
        store(out, (1, j), 2.0 * part - part * load(out, (0, j)) + 1)
        summed += part
    return total(summed)


@pytest.mark.parametrize("count", [1, 7, 8, 9, 21])
def test_vectors_agree_with_numpy_and_read_no_further_than_told(count):
    x = np.r_[np.arange(1.0, count + 1), np.full(LANES, np.nan)]
    out = aligned_zeros(2, count)
    out[0] = 5.0
    assert blend_and_sum(x, count, out) == x[:count].sum()
    np.testing.assert_array_equal(out[1], np.r_[1 - 3 * x[:count], np.ones(padded(count) - count)])


@kernel
def first_too_large(x, limit):
    for j in range(0, len(x), LANES):
        prefetch(x, j + 10**9)
        if rarely(not all_below(load(x, j), limit)):
            return j
    return -1


@pytest.mark.parametrize(("value", "expected"), [(0.9, -1), (1.0, LANES), (np.nan, LANES)])
def test_one_lane_fails_a_limit(value, expected):
    assert first_too_large(np.r_[np.zeros(LANES + 5), value, 0, 0], 1.0) == expected


def test_rows_start_on_cache_lines():
    assert {aligned_zeros(rows, 3).ctypes.data % 64 for rows in range(1, 20)} == {0}


def _extremes(a, b):
    return min(a, b), max(a, b), max(a, b, 2), min(1.5, a, b), int(a > b), int(min(7.9, b))


@pytest.mark.parametrize("pair", [(1, 3), (-2.5, 3), (4, -7.5), (np.nan, 1.0), (1.0, np.nan), (True, -1)])
def test_min_max_and_int_in_a_kernel_are_those_of_python(pair):
    np.testing.assert_equal(kernel(_extremes)(*pair), _extremes(*pair))


@kernel
def _ratios_above(singles, doubles):
    one, other = load(singles, 0), load(doubles, 0)
    store(singles, 0, exceeds(one, other) * one / other)


def test_singles_are_worked_on_as_doubles():
    singles, doubles = np.arange(2 * LANES, dtype=np.float32), np.full(LANES, 3.0)
    expected = np.append((singles * (singles > 3) / 3)[:LANES], singles[LANES:])
    _ratios_above(singles, doubles)
    np.testing.assert_array_equal(singles, expected)
