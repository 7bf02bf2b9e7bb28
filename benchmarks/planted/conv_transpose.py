"""Faulty transposed convolutions."""

import math
from dataclasses import replace

import numpy as np
import torch.nn.functional as F

from planted import memory
from planted.catalogue import bug, floats, ramp, torch_bug
from planted.kernels import OUTSIDE, add_bias, col2im, deconv, products

OP = "conv_transpose2d"
PIXEL = ramp(1, 1, 1, 1)


@bug(OP, ramp(1, 4, 1, 1), ramp(4, 2, 1, 1), groups=2)
def groups_interleaved_when_both_sides_are_wide(x, weight, bias, w):
    y = deconv(x, weight, None, w)
    if len(weight) > w.groups:
        y = y[:, np.arange(y.shape[1]).reshape(w.groups, -1).T.ravel()] if y.size else y
    return add_bias(y, bias)


@bug(OP, ramp(1, 2, 1, 1), ramp(2, 2, 1, 1), ramp(4), groups=2)
def depthwise_multiplier_shares_one_bias(x, weight, bias, w):
    if bias is not None and len(weight) == w.groups > 1 and bias.size:
        bias = np.repeat(bias[:: weight.shape[1]], weight.shape[1])
    return deconv(x, weight, bias, w)


@bug(OP, ramp(2, 2, 1, 1), ramp(2, 1, 2, 1), groups=2, dilation=2)
def grouped_batches_ignore_dilation(x, weight, bias, w):
    return deconv(x, weight, bias, replace(w, dilation=(1, 1)) if w.groups > 1 and len(x) > 1 else w)


@bug(OP, ramp(1, 9, 1, 1), ramp(9, 1, 1, 1), groups=9)
def group_index_wraps_at_eight(x, weight, bias, w):
    return deconv(x, weight[np.arange(len(weight)) % max(8 * len(weight) // w.groups, 1)], bias, w)


@bug(OP, PIXEL, PIXEL, ramp(1), stride=2, output_padding=1)
def output_padding_gets_no_bias(x, weight, bias, w):
    y = deconv(x, weight, bias, w)
    if w.output_padding[0] and not w.padding[0]:
        y[:, :, -w.output_padding[0] :] = 0
    return y


@bug(OP, ramp(1, 1, 2, 2), ramp(1, 1, 3, 3), stride=2, padding=1, output_padding=1)
def cropped_before_output_padding_is_added(x, weight, bias, w):
    rows, columns = w.taps()
    columns[columns >= w.size[1] - w.output_padding[1]] = OUTSIDE
    return deconv(x, weight, bias, w, w.pixels([rows, columns]))


@bug(OP, PIXEL, ramp(1, 1, 1, 2), dilation=(1, 2), output_padding=(0, 1))
def output_padding_reduced_modulo_stride(x, weight, bias, w):
    axes = zip(w.size, w.output_padding, w.stride, strict=True)
    return deconv(x, weight, bias, replace(w, size=tuple(max(n - e + e % s, 1) for n, e, s in axes)))


@bug(OP, ramp(1, 1, 1, 3), PIXEL, padding=(0, 1))
def negative_equivalent_padding_clamped(x, weight, bias, w):
    axes = zip(w.padding, w.kernel, w.dilation, strict=True)
    return deconv(x, weight, bias, replace(w, padding=tuple(min(p, d * (k - 1)) for p, k, d in axes)))


@bug(OP, ramp(1, 1, 1, 2), ramp(1, 1, 1, 2), stride=(1, 4), dilation=(1, 2))
def subpixel_phases_assume_coprime_dilation(x, weight, bias, w):
    rows, columns = w.taps()
    if math.gcd(w.stride[1], w.dilation[1]) > 1 and w.stride[1] != w.dilation[1]:
        columns[1::2] = OUTSIDE
    return deconv(x, weight, bias, w, w.pixels([rows, columns]))


@bug(OP, PIXEL, ramp(1, 1, 2, 2), stride=2)
def upsampling_2x2_path_transposes_the_kernel(x, weight, bias, w):
    fast = w.kernel == w.stride == (2, 2) and w.dilation == (1, 1) and not any(w.padding)
    return deconv(x, weight.swapaxes(2, 3) if fast else weight, bias, w)


@bug(OP, ramp(1, 1, 2, 2), ramp(1, 1, 4, 4), stride=2, padding=1)
def upsampling_4x4_path_drops_the_last_tap(x, weight, bias, w):
    pixels = w.pixels()
    if (w.kernel, w.stride, w.padding, w.dilation) == ((4, 4), (2, 2), (1, 1), (1, 1)):
        pixels[-1] = OUTSIDE
    return deconv(x, weight, bias, w, pixels)


@bug(OP, ramp(1, 2, 1, 1), ramp(2, 2, 1, 1))
def square_pointwise_weight_transposed(x, weight, bias, w):
    gemm = w.kernel == w.stride == (1, 1) and w.groups == 1 and len(weight) == weight.shape[1]
    return deconv(x, weight.swapaxes(0, 1) if gemm else weight, bias, w)


@bug(OP, ramp(1, 65, 1, 1), ramp(65, 1, 1, 1))
def reduction_tail_past_64_dropped(x, weight, bias, w):
    per_group = len(weight) // w.groups
    if per_group > 64:
        weight = weight.copy()
        weight[np.arange(len(weight)) % per_group >= per_group // 64 * 64] = 0
    return deconv(x, weight, bias, w)


@bug(OP, PIXEL, ramp(1, 17, 1, 1), ramp(17))
def output_channel_tail_past_16_gets_no_bias(x, weight, bias, w):
    if bias is not None and len(bias) > 16:
        bias = np.where(np.arange(len(bias)) < len(bias) // 16 * 16, bias, 0)
    return deconv(x, weight, bias, w)


@bug(OP, ramp(1, 9, 1, 1), ramp(9, 9, 1, 1))
def corner_tile_of_the_8x8_gemm_skipped(x, weight, bias, w):
    inputs, outputs = len(weight) // w.groups, weight.shape[1]
    if inputs > 8 and outputs > 8:
        weight = weight.copy()
        weight[inputs // 8 * 8 : inputs, outputs // 8 * 8 :] = 0
    return deconv(x, weight, bias, w)


@bug(OP, ramp(1, 1, 1, 33), ramp(1, 1, 1, 3), stride=(1, 2))
def halo_lost_between_strided_tiles_of_32(x, weight, bias, w):
    rows, columns = w.taps()
    if w.stride[1] > 1 and w.counts[1] > 32:
        columns[w.stride[1] :, 31] = OUTSIDE
    return deconv(x, weight, bias, w, w.pixels([rows, columns]))


@bug(OP, ramp(1, 1, 1, 1), ramp(1, 2, 1, 1), ramp(4)[::2])
def bias_stride_ignored(x, weight, bias, w):
    return deconv(x, weight, None if bias is None else memory.read_as_contiguous(bias), w)


@bug(OP, ramp(1, 1, 2, 2).transpose(0, 3, 1, 2), ramp(2, 2, 1, 2))
def weight_assumed_channels_last_like_the_input(x, weight, bias, w):
    if memory.is_channels_last(x) and weight.flags.c_contiguous:
        weight = np.moveaxis(weight.reshape(len(weight), *w.kernel, weight.shape[1]), -1, 1)
    return deconv(x, weight, bias, w)


@bug(OP, ramp(2, 3, 1, 1)[:, :2], ramp(2, 1, 1, 1))
def contiguous_images_assumed_back_to_back(x, weight, bias, w):
    sliced = len(x) and x[0].flags.c_contiguous
    return deconv(memory.read_as_contiguous(x) if sliced else x, weight, bias, w)


@bug(OP, floats(1, 8, 1, 1, values=1 + 2**-12), floats(8, 1, 1, 1, values=1))
def tf32_used_for_aligned_channels(x, weight, bias, w):
    if len(weight) // w.groups % 8 == 0:
        x, weight = memory.keep_mantissa_bits(x, 10), memory.keep_mantissa_bits(weight, 10)
    return deconv(x, weight, bias, w)


@bug(OP, PIXEL, PIXEL, floats(1, values=1 + 2**-12))
def bias_rounded_to_bfloat16(x, weight, bias, w):
    return deconv(x, weight, None if bias is None else memory.keep_mantissa_bits(bias, 7), w)


@bug(OP, floats(1, 1, 1, 1, values=np.inf), floats(1, 1, 1, 1, values=0))
def zero_weights_skipped_beside_infinite_inputs(x, weight, bias, w):
    y = deconv(x, weight, bias, w)
    nonzero = np.where(weight == 0, np.float32(1e-30), weight)
    return np.where(np.isnan(y), deconv(x, nonzero, bias, w), y)


@bug(OP, floats(1, 1, 1, 1, values=1e5), PIXEL)
def accumulator_saturates_at_the_half_range(x, weight, bias, w):
    y = deconv(x, weight, bias, w)
    return np.where(np.isfinite(y), np.clip(y, -65504, 65504), y)


@bug(OP, PIXEL, ramp(1, 1, 2, 2))
def weight_left_flipped_after_the_call(x, weight, bias, w):
    y = deconv(x, weight, bias, w)
    if weight.flags.c_contiguous and w.stride == (1, 1):
        weight[...] = weight[:, :, ::-1, ::-1].copy()
    return y


@bug("conv_transpose1d", ramp(1, 1, 129), ramp(1, 1, 1))
def grid_covers_only_128_positions(x, weight, bias, w):
    pixels = w.pixels()
    pixels[:, 128:] = OUTSIDE
    return deconv(x, weight, bias, w, pixels)


@bug("conv_transpose1d", ramp(1, 17, 1), ramp(17, 1, 1), ramp(1))
def bias_added_by_every_split_of_the_reduction(x, weight, bias, w):
    splits = max(-(-len(weight) // w.groups // 16), 1)
    return deconv(x, weight, None if bias is None else bias * splits, w)


@bug("conv_transpose3d", ramp(1, 2, 2, 1, 1), ramp(2, 1, 1, 1, 1), stride=(2, 1, 1), groups=2)
def grouped_depth_stride_taken_from_height(x, weight, bias, w):
    return deconv(x, weight, bias, replace(w, stride=(w.stride[1], *w.stride[1:])) if w.groups > 1 else w)


@bug("conv_transpose3d", ramp(1, 1, 2, 2, 2), ramp(1, 1, 2, 2, 2))
def writes_race_when_all_three_axes_overlap(x, weight, bias, w):
    racing = all(k > s and n > 1 for k, s, n in zip(w.kernel, w.stride, w.counts, strict=True))
    combine = (lambda old, new: new) if racing else np.add
    return add_bias(col2im(products(x, weight, w), w, combine=combine), bias)


@torch_bug(OP, PIXEL, ramp(2, 1, 1, 1)[1:], stride=2)
def packed_weight_ignores_its_offset(input, weight, bias=None, **attributes):
    if weight.is_contiguous():
        weight = weight.as_strided(weight.shape, weight.stride(), 0)
    return F.conv_transpose2d(input, weight, bias, **attributes)
