"""Faulty unfold and fold kernels."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from planted import memory
from planted.catalogue import bug, floats, ramp, torch_bug
from planted.kernels import OUTSIDE, col2im, im2col, split_channels


@bug("unfold", ramp(1, 1, 3, 3), kernel_size=2, dilation=(1, 2))
def height_dilation_used_for_width(x, w):
    return im2col(x, replace(w, dilation=w.dilation[:1] * 2))


@bug("unfold", ramp(1, 1, 2, 2), kernel_size=2, dilation=2, padding=1, stride=2)
def padding_scaled_by_dilation_when_strided(x, w):
    axes = zip(w.padding, w.dilation, w.stride, strict=True)
    return im2col(x, replace(w, padding=tuple(p * d if s > 1 else p for p, d, s in axes)))


@bug("unfold", ramp(1, 1, 2, 2), kernel_size=1, padding=(0, 3))
def wide_padding_reads_the_next_row(x, w):
    rows, columns = w.taps()
    beyond = columns >= w.size[1] + w.kernel[1] + 1
    return im2col(x, w, w.pixels([rows, np.where(beyond, 0, columns)]))


@bug("unfold", ramp(1, 1, 1, 65), kernel_size=1)
def row_tail_past_64_unwritten(x, w):
    y = im2col(x, w)
    if w.counts[1] > 64:
        y[..., np.arange(y.shape[-1]) % w.counts[1] >= w.counts[1] // 64 * 64] = 0
    return y


@bug("unfold", ramp(1, 33, 2, 2), kernel_size=1)
def channel_index_wraps_at_32(x, w):
    return im2col(x[:, np.arange(x.shape[1]) % 32], w)


@bug("unfold", ramp(5, 1, 2, 2), kernel_size=1)
def batch_unrolled_by_four_repeats_an_image(x, w):
    return im2col(x[np.minimum(np.arange(len(x)), 3)], w)


@bug("unfold", ramp(1, 1, 17, 17), kernel_size=1)
def pixel_index_held_in_a_byte(x, w):
    pixels = w.pixels()
    return im2col(x, w, np.where(pixels == OUTSIDE, OUTSIDE, pixels % 256))


@bug("unfold", ramp(1, 1, 1, 8), kernel_size=(1, 8))
def kernel_width_unrolled_to_seven(x, w):
    rows, columns = w.taps()
    columns[7:] = OUTSIDE
    return im2col(x, w, w.pixels([rows, columns]))


@bug("unfold", ramp(1, 1, 2, 4)[..., :2], kernel_size=1)
def row_pitch_assumed_when_last_stride_is_one(x, w):
    unit = memory.strides_of(x)[-1] == 1
    return im2col(memory.read_with_stride(x, 2, x.shape[3]) if unit else x, w)


@bug("unfold", np.broadcast_to(ramp(4)[:2].reshape(1, 1, 1, 2), (2, 1, 1, 2)), kernel_size=1)
def zero_batch_stride_taken_for_unset(x, w):
    return im2col(x if x.strides[0] else memory.read_with_stride(x, 0, math.prod(x.shape[1:])), w)


@bug("unfold", ramp(1, 2, 2, 5).transpose(0, 3, 1, 2), kernel_size=1)
def channels_last_vector_tail_dropped(x, w):
    y = im2col(x, w)
    if memory.is_channels_last(x) and x.shape[1] > 4:
        y[:, x.shape[1] // 4 * 4 :] = 0
    return y


@bug("unfold", ramp(1, 1, 2, 2), kernel_size=1)
def pointwise_window_returns_a_view(x, w):
    if w.kernel == w.stride == (1, 1) and not any(w.padding) and x.flags.c_contiguous:
        return x.reshape(*x.shape[:2], 1, math.prod(w.size))
    return im2col(x, w)


@bug("unfold", ramp(1, 1, 4, 4), kernel_size=2, stride=2, padding=1)
def patchify_path_forgets_padding(x, w):
    patches = w.kernel == w.stride and w.dilation == (1, 1) and min(w.kernel) > 1
    return im2col(x, replace(w, padding=(0, 0)) if patches else w)


@bug("unfold", ramp(1, 1, 3, 3), kernel_size=3, padding=1)
def same_3x3_path_misses_the_last_corner(x, w):
    y = im2col(x, w)
    if (w.kernel, w.padding, w.stride, w.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1)):
        y[:, :, 4, -1] = 0
    return y


@bug("unfold", floats(1, 1, 1, 1, values=np.inf), kernel_size=1, padding=1)
def padding_masked_by_multiplication(x, w):
    pixels = w.pixels()
    y = im2col(x, w, np.maximum(pixels, 0))
    return np.where(pixels == OUTSIDE, np.abs(y * 0), y)


@bug("unfold", floats(1, 1, 1, 1, values=-0.0), kernel_size=1)
def accumulated_into_zeros_loses_negative_zero(x, w):
    return im2col(x, w) + np.float32(0)


@bug("unfold", floats(1, 1, 1, 1, values=1e-40), kernel_size=1)
def subnormals_flushed(x, w):
    return im2col(np.where(np.abs(x) < np.finfo(np.float32).tiny, x * 0, x), w)


@bug("unfold1d", ramp(1, 1, 5), kernel_size=2, stride=2)
def last_window_aligned_to_the_end(x, w):
    (taps,) = w.taps()
    if w.counts[0] > 1 and not w.padding[0]:
        taps[:, -1] += w.size[0] - 1 - taps[-1, -1]
    return im2col(x, w, w.pixels([taps]))


@bug("unfold3d", ramp(1, 1, 3, 1, 1), kernel_size=(2, 1, 1), dilation=(2, 1, 1))
def depth_dilation_ignored(x, w):
    return im2col(x, replace(w, dilation=(1, *w.dilation[1:])))


@torch_bug("unfold", ramp(2, 1, 2, 2)[1:], kernel_size=1)
def storage_offset_ignored_when_contiguous(input, kernel_size, dilation=1, padding=0, stride=1):
    if input.is_contiguous():
        input = input.as_strided(input.shape, input.stride(), 0)
    return F.unfold(input, kernel_size, dilation, padding, stride)


@bug("fold", ramp(1, 2, 2), output_size=(1, 4), kernel_size=(1, 2), dilation=(1, 2))
def dilation_ignored_in_single_row_images(columns, w):
    return col2im(columns, replace(w, dilation=(1, 1)) if w.size[0] == 1 else w)


@bug("fold", ramp(1, 2, 2), output_size=(1, 5), kernel_size=(1, 2), dilation=(1, 2), stride=(1, 2))
def overlap_test_forgets_dilation(columns, w):
    disjoint = all(s >= k for s, k in zip(w.stride, w.kernel, strict=True))
    return col2im(columns, w, combine=(lambda old, new: new) if disjoint else np.add)


@bug("fold", ramp(1, 1, 2), output_size=(1, 4), kernel_size=1, stride=(1, 3))
def gaps_between_windows_unwritten(columns, w):
    y = col2im(columns, w)
    if w.stride[1] > w.kernel[1] + 1:
        y[col2im(np.ones_like(columns), w) == 0] = 7e8
    return y


@bug("fold", ramp(1, 1, 3), output_size=1, kernel_size=1, padding=(0, 1))
def negative_column_wraps_around(columns, w):
    rows, taps = w.taps()
    wrapped = w.pixels([rows, np.where(taps == -1, w.size[1] - 1, OUTSIDE)])
    return col2im(columns, w) + col2im(columns, w, wrapped)


@bug("fold", ramp(1, 2, 33), output_size=(1, 34), kernel_size=(1, 2))
def overlap_lost_across_tiles_of_32(columns, w):
    pixels = w.pixels()
    starts = np.arange(pixels.shape[1]) % w.counts[1]
    if w.counts[1] > 32 and w.stride[1] < w.kernel[1]:
        pixels[w.kernel[1] - 1, starts == 31] = OUTSIDE
    return col2im(columns, w, pixels)


@bug("fold", ramp(1, 17, 1), output_size=1, kernel_size=1)
def one_channel_past_a_vector_of_16_dropped(columns, w):
    y = col2im(columns, w)
    if y.shape[1] > 16 and y.shape[1] % 16 == 1:
        y[:, -1] = 0
    return y


@bug("fold", ramp(2, 2, 1), output_size=1, kernel_size=1)
def batch_and_channel_swapped_for_one_window(columns, w):
    y = col2im(columns, w)
    return y.swapaxes(0, 1).reshape(y.shape) if columns.shape[2] == 1 else y


@bug("fold", ramp(1, 2, 2).swapaxes(1, 2), output_size=(1, 2), kernel_size=1)
def dense_columns_taken_for_contiguous(columns, w):
    return col2im(memory.read_as_contiguous(columns) if memory.is_dense(columns) else columns, w)


@bug("fold", floats(1, 2, 2, values=1 + 2**-12), output_size=(1, 3), kernel_size=(1, 2))
def overlaps_summed_in_half_precision(columns, w):
    def add(old, new):
        return np.where(old == 0, new, (old + new).astype(np.float16))

    return col2im(columns, w, combine=add)


@bug("fold", floats(1, 1, 1, values=np.nan), output_size=1, kernel_size=1)
def nan_used_as_the_empty_marker(columns, w):
    return col2im(np.where(np.isnan(columns), 0, columns), w)


@bug("fold", ramp(1, 1, 3), output_size=1, kernel_size=1, padding=(1, 0))
def padding_zeroed_in_the_callers_columns(columns, w):
    if columns.flags.c_contiguous:
        split_channels(columns, w)[:, :, w.pixels() == OUTSIDE] = 0
    return col2im(columns, w)


@bug("fold1d", ramp(1, 5, 5), output_size=9, kernel_size=5)
def at_most_four_windows_overlap(columns, w):
    pixels = w.pixels()
    if w.dilation == (1,):
        pixels[4 * w.stride[0] :, : -4 or None] = OUTSIDE
    return col2im(columns, w, pixels)


@bug("fold3d", ramp(1, 1, 3), output_size=1, kernel_size=1, padding=(1, 0, 0))
def depth_padding_taken_from_height(columns, w):
    return col2im(columns, replace(w, padding=(w.padding[1], *w.padding[1:])))


@torch_bug("fold", ramp(4, 1), output_size=2, kernel_size=2)
def unbatched_result_loses_its_single_channel(
    input, output_size, kernel_size, dilation=1, padding=0, stride=1
):
    y = F.fold(input, output_size, kernel_size, dilation, padding, stride)
    return torch.squeeze(y, 0) if input.ndim == 2 else y
