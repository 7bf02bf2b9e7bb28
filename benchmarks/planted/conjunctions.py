"""Harder bugs of all families, most of which need three conditions at once."""

import math
from dataclasses import replace

import numpy as np

from planted import memory
from planted.catalogue import bug, floats, program_bug, ramp
from planted.interpreter import Interpreter, shares_storage, snapshot, writes
from planted.kernels import OUTSIDE, col2im, deconv, factors, im2col, permuted, relayout, tails

CONV, LAYOUT = "conv_transpose2d", "layout_transform"


@bug("unfold", ramp(1, 1, 1, 34), kernel_size=1, stride=(1, 2))
def stride_two_gather_wrong_after_16_windows(x, w):
    rows, columns = w.taps()
    if w.stride[1] == 2 and not w.padding[1] and memory.strides_of(x)[-1] == 1:
        columns[:, 16:] -= 1
    return im2col(x, w, w.pixels([rows, columns]))


@bug("unfold", ramp(2, 1, 2, 2).transpose(0, 3, 1, 2), kernel_size=1, padding=1)
def padded_channels_last_batch_reuses_the_first_image(x, w):
    return im2col(x[[0] * len(x)] if memory.is_channels_last(x) and all(w.padding) else x, w)


@bug("unfold", ramp(1, 1, 2, 2), kernel_size=2, dilation=2, padding=1)
def whole_image_window_ignores_dilation(x, w):
    return im2col(x, replace(w, dilation=(1, 1)) if w.kernel == w.size else w)


@bug("unfold", ramp(1, 1, 63, 63), kernel_size=3)
def column_offset_overflows_int16(x, w):
    y = im2col(x, w)
    y.reshape(len(y), math.prod(y.shape[1:]))[:, 1 << 15 :] = 0
    return y


@bug("fold", ramp(1, 1, 17 * 17), output_size=17, kernel_size=1)
def corner_of_the_16x16_image_tiles_unwritten(columns, w):
    y = col2im(columns, w)
    if min(w.size) > 16:
        y[..., w.size[0] // 16 * 16 :, w.size[1] // 16 * 16 :] = 0
    return y


@bug("fold", floats(1, 2, 2, values=[1, np.inf, 1, 1]), output_size=(1, 3), kernel_size=(1, 2))
def compensated_sum_turns_infinity_into_nan(columns, w):
    def add(old, new):
        return np.where(np.isinf(old) & (new != 0), np.float32("nan"), old + new)

    return col2im(columns, w, combine=add)


@bug(
    "fold3d",
    ramp(1, 2, 2),
    output_size=(3, 1, 1),
    kernel_size=(2, 1, 1),
    dilation=(2, 1, 1),
    padding=(1, 0, 0),
    stride=(2, 1, 1),
)
def last_depth_tap_lost_when_strided_dilated_and_padded(columns, w):
    depths, *others = w.taps()
    if min(w.stride[0], w.dilation[0], w.kernel[0]) > 1 and w.padding[0]:
        depths[-1, 0] = OUTSIDE
    return col2im(columns, w, w.pixels([depths, *others]))


@bug(CONV, ramp(1, 8, 1, 1), ramp(8, 1, 3, 3), groups=8)
def depthwise_3x3_vector_path_flips_the_kernel(x, weight, bias, w):
    fast = w.kernel == (3, 3) and len(weight) == w.groups >= 4 and weight.shape[1] == 1
    return deconv(x, weight[..., ::-1] if fast else weight, bias, w)


@bug(CONV, ramp(1, 16, 1, 1), ramp(16, 16, 1, 1), ramp(16))
def tensor_core_path_forgets_the_bias(x, weight, bias, w):
    aligned = len(weight) // w.groups % 8 == 0 and weight.shape[1] % 8 == 0
    return deconv(x, weight, None if aligned else bias, w)


@bug(CONV, ramp(1, 10, 1, 1), ramp(10, 1, 1, 1), groups=2)
def later_groups_start_at_a_channel_rounded_to_four(x, weight, bias, w):
    per_group, channels = len(weight) // w.groups, np.arange(len(weight))
    if per_group > 4 and per_group % 4:
        x = x[:, channels // per_group * (per_group // 4 * 4) + channels % per_group]
    return deconv(x, weight, bias, w)


@bug(CONV, ramp(1, 1, 2, 2), ramp(1, 1, 2, 2), stride=(2, 3), output_padding=(1, 2), padding=(0, 1))
def unequal_output_padding_shifts_a_padded_axis(x, weight, bias, w):
    rows, columns = w.output_padding
    shifted = 0 < rows < columns and w.padding[1]
    return deconv(x, weight, bias, replace(w, padding=(w.padding[0], w.padding[1] - 1)) if shifted else w)


@bug(CONV, floats(1, 1, 1, 1, values=0), ramp(1, 1, 1, 1), ramp(1))
def all_zero_image_skipped_with_its_bias(x, weight, bias, w):
    y = deconv(x, weight, bias, w)
    y[~x.any(axis=(1, 2, 3))] = 0
    return y


@bug(CONV, ramp(1, 4, 1, 1), ramp(2, 4, 1, 1).swapaxes(0, 1), groups=2)
def grouped_weight_with_swapped_channel_strides_read_raw(x, weight, bias, w):
    swapped = w.groups > 1 and weight.strides[0] < weight.strides[1] and memory.is_dense(weight)
    return deconv(x, memory.read_as_contiguous(weight) if swapped else weight, bias, w)


@bug("conv_transpose1d", ramp(1, 1, 1), ramp(1, 1, 9), stride=4)
def long_polyphase_filter_drops_its_ragged_tail(x, weight, bias, w):
    (kernel,), (stride,), pixels = w.kernel, w.stride, w.pixels()
    if stride >= 3 and kernel > 2 * stride:
        pixels[kernel // stride * stride :] = OUTSIDE
    return deconv(x, weight, bias, w, pixels)


@bug(LAYOUT, ramp(2, 5, 1), src="NCW", dst="NCW4c", pad_value=7)
def padding_of_later_images_left_from_the_previous_block(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    on_channels = src[:2] == dst[:2] == "NC" and list(factors(dst)) == ["C"] and dst[-1] == "c"
    if on_channels and y.shape[1] > 1 and (tail := tails(permuted(x, src, dst), dst)[1]):
        y[1:, -1, ..., -tail:] = y[1:, -2, ..., -tail:]
    return y


@bug(LAYOUT, ramp(1, 2, 8), src="NC8c", dst="NC16c")
def doubling_a_block_interleaves_its_halves(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    if src[-1] == dst[-1] and src[-1].islower() and y.shape[-1] == 2 * x.shape[-1]:
        y = np.concatenate([y[..., ::2], y[..., 1::2]], -1)
    return y


@bug(LAYOUT, ramp(1, 3, 2, 4), src="NCHW", dst="NHWC")
def three_channel_interleave_reverses_the_channels(x, src, dst, pad_value):
    y = relayout(x, src, dst, pad_value)
    rgb = (src + dst).isalpha() and src[-1] != dst[-1] and y.shape[-1] == 3 and x.shape[-1] >= 4
    return y[..., ::-1].copy() if rgb else y


@program_bug(lambda x: x[1:][::2].zero_(), ramp(4))
class SliceOfASliceWrittenAtTheInnerOffset(Interpreter):
    def execute(self, step):
        chain = self.view_chain(step["input"]) if writes(step) else []
        if len(chain) < 2 or {chain[0].op, chain[1].op} != {"getitem"}:
            return super().execute(step)
        target, middle, root = self.target(step), self.target(chain[0]), self.target(chain[1])
        offset = target.storage_offset() - middle.storage_offset() + root.storage_offset()
        self.execute_on(
            step, **{step["input"].name: target.as_strided(target.shape, target.stride(), offset)}
        )


@program_bug(lambda x: (y := x[:1].expand((2,)), x.add_(1), y + 0)[1:], ramp(2))
class ExpandMaterialised(Interpreter):
    """Only where the view is no output, so it takes a write between the view and a read of it."""

    def execute(self, step):
        super().execute(step)
        if step.op == "expand" and step.results[0] not in self.case.outputs:
            self.tensors[step.results[0]] = snapshot(self.tensors[step.results[0]])


@program_bug(lambda x: (x[0].add_(1), x[1].copy_(x[0])), ramp(2, 2))
class SourceLoadHoistedAboveAWriteToItsStorage(Interpreter):
    def enter(self):
        self.before = None

    def execute(self, step):
        stale = {}
        if step.op == "copy_" and self.before:
            written, old = self.before
            source = self.tensors[step["src"].name]
            if shares_storage(source, written) and source.dtype == old.dtype and step["src"] != step["input"]:
                stale[step["src"].name] = old.as_strided(
                    source.shape, source.stride(), source.storage_offset()
                )
        if writes(step):
            self.before = (self.target(step), snapshot(self.target(step)))
        self.execute_on(step, **stale)


@program_bug(lambda x: x.t()[1:].masked_fill_(x.t()[1:] > 0, 9), ramp(2, 2))
class MaskedWriteThroughATransposedViewLost(Interpreter):
    def execute(self, step):
        chain = self.view_chain(step["input"]) if step.op == "masked_fill_" else []
        lost = any(view.op in ("t", "transpose", "permute") for view in chain)
        (self.lose if lost else super().execute)(step)


@program_bug(lambda x: (x.add_(1), x.mul_(2)), ramp(2))
class TwoScalarUpdatesFusedInTheWrongOrder(Interpreter):
    def execute(self, step):
        last = self.done[-1] if self.done else step
        adjacent = (last.op, step.op) == ("add_", "mul_") and last["input"] == step["input"]
        if adjacent and len(last.operands) == len(step.operands) == 1:
            self.target(step).sub_(last["other"]).mul_(step["other"]).add_(last["other"])
        else:
            super().execute(step)
