"""Cures for the known defects of PyTorch's CPU kernels. They change the arguments that a kernel gets."""

from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.patches import Original
from stridewise.backends.torch.overriding import NamedArguments, overriding
from stridewise.case.strides import is_expanded, reach
from stridewise.oracle.strided.promotion import leaves_half_range


@overriding("CPU", "scatter_add", "scatter_add_", "scatter_reduce_.two")  # Inductor calls the last one
def copy_index_of_narrower_rows(own: Original, call: NamedArguments) -> Any:
    """Makes scatter_add's expanded index contiguous, if its `shape[1:]` differs from the target's."""
    index = call["index"]
    is_expanded = index.dim() > 1 and 0 in index.stride()[1:] and index.shape[1:].numel() >= 16
    if is_expanded and call["self"].is_floating_point() and index.shape[1:] != call["self"].shape[1:]:
        return own(index=index.contiguous())
    return own()


@overriding("CPU", "convolution", "convolution_backward")
def restride_grouped_weight(own: Original, call: NamedArguments) -> Any:
    """Gives a grouped convolution's channels_last weight the usual strides on its axes of size 1."""
    layout, weight = torch._prims_common.suggest_memory_format(call["input"]), call["weight"]
    is_grouped_channels_last = call["groups"] > 1 and layout != torch.contiguous_format
    if is_grouped_channels_last and weight.is_contiguous(memory_format=layout):
        return own(weight=weight.clone(memory_format=layout))
    return own()


def _pad_gradient(call: NamedArguments, axis: int, least: int) -> None:
    """In a conv-transpose's backward call, pads `grad_output` with zeros if `axis` is shorter than `least`.

    `padding` and `output_padding` are changed to match, so the operands' gradients stay the same.
    """
    gradient, cropped = call["grad_output"], call["padding"][axis]
    if call["transposed"] and gradient.shape[axis] < least:
        extra = max(least - gradient.shape[axis] - 2 * cropped, 0)
        amounts = [0, 0] * (-1 - axis) + [cropped, cropped + extra]
        call["grad_output"] = torch.nn.functional.pad(gradient, amounts)
        call["padding"][axis] = 0
        call["output_padding"][axis] += extra


@overriding("CPU", "convolution_backward")
def pad_narrow_gradient(own: Original, call: NamedArguments) -> Any:
    """Zero-pads the output gradient of a bfloat16 conv-transpose if its width is less than the stride."""
    if call["grad_output"].dtype == torch.bfloat16:
        _pad_gradient(call, -1, call["stride"][-1])
    return own(**call)


@overriding("CPU", "convolution_backward")
def pad_short_gradient(own: Original, call: NamedArguments) -> Any:
    """Zero-pads the output gradient of a 3-D conv-transpose if its depth or height is below the kernel's."""
    if call["weight"].dim() == 5:
        for axis in (-3, -2):
            _pad_gradient(call, axis, call["weight"].shape[axis])
    return own(**call)


@overriding("CPU", "convolution")
def drop_stride_of_single_column(own: Original, call: NamedArguments) -> Any:
    """If a depthwise convolution's output has width 1, crops its input to one window and uses stride 1."""
    x, weight, stride = call["input"], call["weight"], call["stride"]
    # A list of one number, as a stride or a padding, stands for every axis.
    if call["transposed"] or weight.dim() < 4 or weight.shape[1] != 1 or stride[-2:][0] != 1:
        return own()
    if set(map(torch._prims_common.suggest_memory_format, (x, weight))) == {torch.contiguous_format}:
        return own()
    padding = call["padding"][-1]
    span = call["dilation"][-1] * (weight.shape[-1] - 1) + 1
    if stride[-1] > 1 and 0 <= x.shape[-1] + 2 * padding - span < stride[-1]:
        column = torch.nn.functional.pad(x, [padding, span - x.shape[-1] - padding])
        other_paddings = (call["padding"] * 2)[: weight.dim() - 3]
        return own(input=column, padding=[*other_paddings, 0], stride=[*stride[:-1], 1])
    return own()


@overriding("CPU", "pixel_unshuffle")
def reshape_empty_unshuffle(own: Original, call: NamedArguments) -> Any:
    """Reshapes an empty input of pixel_unshuffle to the right result shape, which the kernel fails to do."""
    x, factor = call["self"], call["downscale_factor"]
    if x.dim() < 3 or x.numel() or factor <= 0 or x.shape[-2] % factor or x.shape[-1] % factor:
        return own()
    *batch, channels, height, width = x.shape
    shape = (*batch, channels * factor**2, height // factor, width // factor)
    return own(self=x.reshape(shape), downscale_factor=1)


@overriding("CPU", "tril.out", "triu.out")
def take_triangle_then_copy(own: Original, call: NamedArguments) -> Any:
    """Computes tril and triu into a new tensor first, if the batch axes of `out` cannot be viewed as one."""
    x, out = call["self"], call["out"]
    batch = range(out.dim() - 3)
    merge = all(out.stride(axis) == out.size(axis + 1) * out.stride(axis + 1) for axis in batch)
    if merge or out.shape != x.shape or out is x:
        return own()
    return out.copy_(own(out=out.new_empty(out.shape)))


@overriding("CPU", "_foreach_mul_.Scalar")
def multiply_with_number_last(own: Original, call: NamedArguments) -> None:
    """Makes `_foreach_mul_` call `mul_` on each half-precision tensor whose dtype cannot hold the factor."""
    others = []
    for tensor in call["self"]:
        if leaves_half_range(call["scalar"], str(tensor.dtype).removeprefix("torch.")):
            tensor.mul_(call["scalar"])
        else:
            others.append(tensor)
    if others:
        own(self=others)


@overriding("CPU", "slice_scatter", "select_scatter", "diagonal_scatter")
def copy_overlapping_gradient(own: Original, call: NamedArguments) -> Any:
    """In a backward pass, makes the gradient that a scatter writes into contiguous, if it overlaps itself."""
    base = call["self"]
    is_backward = torch._C._current_graph_task_id() != -1
    if is_backward and not is_expanded(base.shape, base.stride()):
        addresses = torch.arange(reach(base.shape, base.stride())).as_strided(base.shape, base.stride())
        if addresses.unique().numel() < base.numel():
            return own(self=base.contiguous())
    return own()
