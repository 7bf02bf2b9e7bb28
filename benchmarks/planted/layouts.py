"""Faulty layout transforms."""

import numpy as np

from planted import memory
from planted.catalogue import bug, floats, ramp
from planted.kernels import block, factors, permuted, plain, relayout, tails, unblock

OP = "layout_transform"


@bug(OP, ramp(2, 2, 2), src="NCW", dst="CWN")
def inverse_permutation_when_shapes_agree(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if (src + dst).isalpha():
        inverse = x.transpose([dst.index(name) for name in src])
        return inverse.copy() if inverse.shape == y.shape else y
    return y


@bug(OP, ramp(2, 2), src="NC", dst="CN")
def equal_shapes_taken_for_the_identity(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    return x.copy() if y.shape == x.shape else y


@bug(OP, ramp(1, 1), src="NC", dst="NC4c", pad_value=7)
def pad_value_ignored_below_one_block(x, src, dst, pad_value):
    y = permuted(x, src, dst)
    small = any(y.shape[plain(dst).index(name)] < factor for name, factor in factors(dst).items())
    return block(y, dst, 0 if small else pad_value)


@bug(OP, ramp(3, 3), src="OI", dst="OI2i2o", pad_value=7)
def second_padded_axis_filled_with_zeros(x, src, dst, pad_value):
    y = permuted(x, src, dst)
    return block(y, dst, 0 if np.count_nonzero(tails(y, dst)) > 1 else pad_value)


@bug(OP, ramp(1, 3), src="NC", dst="NC2c", pad_value=0.5)
def pad_value_truncated_to_an_integer(x, src, dst, pad_value):
    return relayout(x, src, dst, np.trunc(pad_value))


@bug(OP, ramp(2, 2), src="OI", dst="OI2i2o")
def equal_inner_blocks_swapped(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    sizes = list(factors(dst).values())
    twins = len(sizes) == 2 and y.shape[-2:] == (sizes[0], sizes[0]) == tuple(sizes)
    return y.swapaxes(-1, -2).copy() if twins else y


@bug(OP, ramp(1, 6), src="NC", dst="NC3c")
def block_index_taken_with_a_bit_mask(x, src, dst, pad_value):
    y = permuted(x, src, dst)
    for name, factor in factors(dst).items():
        index = np.arange(y.shape[axis := plain(dst).index(name)])
        y = y.take(index // factor * factor + (index & (factor - 1)), axis, mode="clip")
    return block(y, dst, pad_value)


@bug(OP, ramp(1, 3, 2), src="NC2c", dst="NC3c")
def reblocking_assumes_one_factor_divides_the_other(x, src, dst, pad_value):
    y = permuted(x, src, dst)
    for name, new in factors(dst).items():
        old = factors(src).get(name, 1)
        if old % new and new % old:
            index = np.arange(y.shape[axis := plain(dst).index(name)])
            y = y.take(index // new * (new // old * old) + index % new, axis, mode="clip")
    return block(y, dst, pad_value)


@bug(OP, ramp(2, 3, 2), src="C3cW", dst="CW")
def inner_block_assumed_last_in_the_source(x, src, dst, pad_value):
    if len(factors(src)) == 1 and src[-1].isupper():
        ((name, factor),) = factors(src).items()
        last = f"{plain(src)}{factor}{name.lower()}"
        x, src = x.reshape(relayout(x, src, last, 0).shape), last
    return relayout(x, src, dst, pad_value)


@bug(OP, ramp(1, 32), src="NC", dst="NC32c")
def block_lanes_past_16_unwritten(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if dst[-1].islower():
        y[..., 16:] = 0
    return y


@bug(OP, ramp(9, 9), src="NC", dst="CN")
def corner_of_the_8x8_transpose_unwritten(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if (src + dst).isalpha() and src[-1] != dst[-1]:
        tile = np.moveaxis(y, dst.index(src[-1]), -2)
        rows, columns = tile.shape[-2:]
        if rows > 8 and columns > 8:
            tile[..., rows // 8 * 8 :, columns // 8 * 8 :] = 0
    return y


@bug(OP, ramp(2, 65), src="NC", dst="CN")
def source_rows_cut_at_64(x, src, dst, pad_value):
    x = x.copy()
    x[..., 64:] = 0
    return relayout(x, src, dst, pad_value)


@bug(OP, ramp(5, 205), src="NC", dst="CN")
def last_thread_block_of_1024_not_launched(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if y.size > 1024:
        y.reshape(-1)[y.size // 1024 * 1024 :] = 0
    return y


@bug(OP, ramp(2, 4)[:, :2], src="NC", dst="NC")
def identity_copies_raw_memory(x, src, dst, pad_value):
    return memory.read_as_contiguous(x) if src == dst else relayout(x, src, dst, pad_value)


@bug(OP, ramp(1, 2, 4)[..., ::2], src="NC2c", dst="NC")
def source_block_loaded_as_one_vector(x, src, dst, pad_value):
    return relayout(memory.read_with_stride(x, -1, 1) if src[-1].islower() else x, src, dst, pad_value)


@bug(OP, ramp(9)[1:].reshape(2, 4), src="NC", dst="CN")
def vector_loads_round_the_address_down(x, src, dst, pad_value):
    if x.flags.c_contiguous and x.shape[-1] % 4 == 0:
        x = memory.read(x, offset=memory.offset_of(x) // 4 * 4)
    return relayout(x, src, dst, pad_value)


@bug(OP, floats(1, 1, 2, values=[1, np.inf]), src="NC2c", dst="NC")
def unblocked_by_a_one_hot_product(x, src, dst, pad_value):
    if factors(src):
        y = unblock(x, src)
        x, src = np.where(np.isinf(y), np.float32("nan"), y), plain(src)
    return relayout(x, src, dst, pad_value)


@bug(OP, ramp(2, 2), src="NC", dst="CN")
def square_transpose_done_in_the_input(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if y.shape == x.shape and x.flags.c_contiguous:
        x[...] = y
    return y
