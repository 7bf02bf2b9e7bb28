"""layout_transform against literal loops, hand-computed values and its laws."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stridewise.oracle.arrays.layout import layout_transform

LAYOUTS = ["NCH", "HNC", "NCH4c", "NCH3c", "NCH1c", "2hCN4cH", "CNH2n3c"]


def element_at(index, layout):
    """The (n, c, h) that an index into `layout` stands for."""
    place = dict.fromkeys("NCH", 0)
    factors = {letter.upper(): int(factor) for factor, letter in re.findall(r"(\d+)([a-z])", layout)}
    for letter, i in zip(re.findall("[A-Za-z]", layout), index, strict=True):
        place[letter.upper()] += i * factors.get(letter, 1)
    return tuple(place.values())


@pytest.mark.parametrize(("src", "dst"), list(itertools.product(LAYOUTS, repeat=2)))
def test_every_element_keeps_its_meaning_and_the_rest_is_padding(src, dst):
    extents = {"N": 3, "C": 2, "H": 1}
    shape = [int(factor) if factor else extents[letter] for factor, letter in re.findall(r"(\d*)(\D)", src)]
    source = np.arange(np.prod(shape)).reshape(shape)
    values = {element_at(index, src): value for index, value in np.ndenumerate(source)}
    result = layout_transform(source, src, dst, pad_value=-1)
    for index, value in np.ndenumerate(result):
        assert value == values.pop(element_at(index, dst), -1)
    assert not values
    for axis, letter in enumerate(re.findall("[A-Za-z]", dst)):
        assert letter.islower() or result.take(-1, axis).max() >= 0, "a block holds only padding"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_round_trip_when_the_factors_divide(layout):
    x = np.arange(4 * 12 * 2).reshape(4, 12, 2)
    assert_array_equal(layout_transform(layout_transform(x, "NCH", layout), layout, "NCH"), x, strict=True)


def test_a_plain_layout_is_a_transpose():
    x = np.arange(120).reshape(2, 3, 4, 5)
    assert_array_equal(layout_transform(x, "NCHW", "NHWC"), x.transpose(0, 2, 3, 1), strict=True)


def test_blocks_by_hand():
    blocked = layout_transform([[1, 2], [3, 4], [5, 6]], "CW", "CW2c", pad_value=9)
    assert blocked.tolist() == [[[1, 3], [2, 4]], [[5, 9], [6, 9]]]
    assert layout_transform(blocked, "CW2c", "CW").tolist() == [[1, 2], [3, 4], [5, 6], [9, 9]]
    assert layout_transform(blocked, "CW2c", "WC3c").tolist() == [
        [[1, 3, 5], [9, 0, 0]],
        [[2, 4, 6], [9, 0, 0]],
    ]


def test_two_blocks_keep_their_order():
    assert layout_transform([[1, 2], [3, 4]], "OI", "OI2i2o").tolist() == [[[[1, 3], [2, 4]]]]


def test_empty_axes_stay_empty():
    assert layout_transform(np.ones((2, 0, 3)), "NCH", "CNH").shape == (0, 2, 3)
    assert layout_transform(np.ones((2, 0, 3)), "NCH", "NCH4c2h").shape == (2, 0, 2, 4, 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_bit_pattern_survives(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    blocked = layout_transform(bits.view(dtype), "C", "3cC", pad_value=-0.0)
    assert blocked.dtype == dtype
    assert_array_equal(blocked.view(np.uint16).T.ravel(), [*bits, 0x8000, 0x8000])


def test_the_identity_makes_a_contiguous_copy():
    for x in (np.arange(6).reshape(2, 3), np.arange(6).reshape(2, 3).T):
        result = layout_transform(x, "HW", "HW")
        assert_array_equal(result, x)
        assert result.flags.c_contiguous
        assert not np.shares_memory(result, x)
