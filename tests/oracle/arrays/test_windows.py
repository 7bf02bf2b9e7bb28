"""unfold and fold against literal loops, hand-computed values and their laws."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stridewise.oracle.arrays.windows import fold, unfold

SEEDS = range(60)


def draw(seed):
    """An image, the arguments of a window that fits, and its positions on each axis."""
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    kernel, dilation, stride = rng.integers(1, 4, (3, rank))
    padding = rng.integers(0, 4, (rank, 2))
    least = dilation * (kernel - 1) + 1 - padding.sum(1)
    size = np.maximum(least, 1) + rng.integers(0, 4, rank)
    image = rng.integers(-99, 99, (*rng.integers(1, 3, 2), *size))
    arguments = {"kernel_size": kernel, "dilation": dilation, "padding": padding, "stride": stride}
    return image, {name: value.tolist() for name, value in arguments.items()}, (size - least) // stride + 1


def correspondence(shape, positions, kernel_size, dilation, padding, stride):
    """Every (index into the columns, index into the image), by the definition."""
    for row, (channel, *tap) in enumerate(np.ndindex(shape[1], *kernel_size)):
        for block, position in enumerate(np.ndindex(*positions)):
            place = [position[a] * stride[a] + tap[a] * dilation[a] - padding[a][0] for a in range(len(tap))]
            if all(0 <= index < extent for index, extent in zip(place, shape[2:], strict=True)):
                yield (slice(None), row, block), (slice(None), channel, *place)


@pytest.mark.parametrize("seed", SEEDS)
def test_unfold_and_fold_match_nested_loops(seed):
    image, arguments, positions = draw(seed)
    shape = (len(image), image.shape[1] * math.prod(arguments["kernel_size"]), math.prod(positions))
    columns = np.random.default_rng(seed).integers(-99, 99, shape)
    unfolded, folded = np.zeros_like(columns), np.zeros_like(image)
    for in_columns, in_image in correspondence(image.shape, positions, **arguments):
        unfolded[in_columns] = image[in_image]
        folded[in_image] += columns[in_columns]
    assert_array_equal(unfold(image, **arguments), unfolded, strict=True)
    assert_array_equal(fold(columns, image.shape[2:], **arguments), folded, strict=True)


@pytest.mark.parametrize("seed", SEEDS[:15])
def test_fold_is_the_adjoint_of_unfold(seed):
    image, arguments, _ = draw(seed)
    unfolded = unfold(image, **arguments)
    columns = np.random.default_rng(seed).integers(-99, 99, unfolded.shape)
    assert np.vdot(unfolded, columns) == np.vdot(image, fold(columns, image.shape[2:], **arguments))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_batch_may_be_absent_or_empty(seed):
    image, arguments, _ = draw(seed)
    columns = unfold(image, **arguments)
    folded = fold(columns, image.shape[2:], **arguments)
    for part in (0, slice(0)):
        assert_array_equal(unfold(image[part], **arguments), columns[part], strict=True)
        assert_array_equal(fold(columns[part], image.shape[2:], **arguments), folded[part], strict=True)


def test_unfold_by_hand():
    assert unfold([[[1, 2, 3], [4, 5, 6]]], 2).tolist() == [[1, 2], [2, 3], [4, 5], [5, 6]]
    assert unfold([[1, 2, 3, 4]], (2,), dilation=2, padding=[(1, 0)], stride=2).tolist() == [[0, 2], [2, 4]]


def test_fold_counts_overlaps():
    assert fold(np.ones((4, 4)), 3, 2).tolist() == [[[1, 2, 1], [2, 4, 2], [1, 2, 1]]]


def test_fold_onto_one_pixel_keeps_samples_and_channels_apart():
    folded = fold(np.float32([1, 2, 3, 4]).reshape(2, 2, 1), (1, 1), 1)
    assert folded.tolist() == [[[[1]], [[2]]], [[[3]], [[4]]]]


def test_fold_takes_its_rank_from_either_size():
    assert fold(np.ones((2, 2)), (3,), 2).shape == fold(np.ones((2, 2)), 3, (2,)).shape == (1, 3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_unfold_moves_every_bit_pattern(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    columns = unfold(bits.view(dtype)[None], (2,), stride=2)
    assert columns.dtype == dtype
    assert_array_equal(columns.view(np.uint16).T.ravel(), bits)


def test_fold_rounds_once():
    # In float16, 2048 + 1 is 2048.
    columns = np.float16([[0, 0, 2048], [0, 1, 0], [1, 0, 0]])
    assert_array_equal(fold(columns, (5,), 3), np.float16([[0, 0, 2050, 0, 0]]), strict=True)


@pytest.mark.parametrize(
    ("dtype", "first", "second", "total"),
    [
        (np.int8, 100, 100, -56),
        (np.uint64, 2**64 - 3, 1, 2**64 - 2),
        (np.bool_, True, True, True),
        (np.float32, np.inf, -np.inf, np.nan),
        (np.complex64, 1j, 2, 2 + 1j),
    ],
)
@pytest.mark.filterwarnings("error")
def test_fold_adds_as_the_dtype_does(dtype, first, second, total):
    columns = np.array([[0, first], [second, 0]], dtype)
    assert_array_equal(fold(columns, (3,), 2), np.array([[0, total, 0]], dtype), strict=True)


def test_steps_that_are_never_taken_may_be_huge():
    assert unfold([[7, 8]], (1,), dilation=2**62, stride=2**62).tolist() == [[7]]
    assert fold([[7]], (2,), 1, dilation=2**62, stride=2**62).tolist() == [[7, 0]]


def test_results_are_fresh_and_contiguous():
    image = np.arange(24.0).reshape(4, 3, 2).T
    image.flags.writeable = False
    for result in (unfold(image, 1), fold(image, (2, 2), 1)):
        assert_array_equal(result.ravel(), image.ravel())
        assert result.flags.c_contiguous
        assert result.flags.writeable
        assert not np.shares_memory(result, image)
