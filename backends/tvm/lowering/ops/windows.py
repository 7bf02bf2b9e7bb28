"""Writes unfold, fold and the pools in Relax, and computes window sizes for convolutions too.

Arguments are not validated here, so that a test can see whether TVM itself refuses an invalid call.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from stridewise.backends.tvm.lowering.graph import Expr, Inexpressible, Ints, call_kernel
from stridewise.backends.tvm.lowering.ops.layouts import extents_of, shape_in_layout
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case import Step
from stridewise.case.dtypes import INTEGERS
from stridewise.case.layouts import Axis, parse_layout, plain_layout
from stridewise.case.strides import format_strides, suggested_format

Pairs = Sequence[tuple[int, int]]


def relax_name(op: str, rank: int) -> str:
    """Return the name of Relax's operator for a convolution or pool, such as "nn.conv2d"."""
    return f"nn.conv{rank}d_transpose" if op == "conv_transpose" else f"nn.{op}{rank}d"


def data_layout(step: Step) -> str:
    return step["layout"] or plain_layout("NC", step.rank)


def spatial_sizes(step: Step, shape: Ints, layout: str) -> list[int]:
    """Return the spatial sizes, such as [H, W], of an image or kernel that has this shape and layout."""
    return [extents_of(shape, layout)[letter] for letter in plain_layout("", step.rank)]


def resized(step: Step, image: Expr, sizes: Sequence[int], **others: int) -> Ints:
    """Return the image's shape with new spatial sizes. A keyword such as C=8 resizes another axis."""
    layout = data_layout(step)
    spatial = dict(zip(plain_layout("", step.rank), sizes, strict=True))
    return shape_in_layout(extents_of(image.shape, layout) | spatial | others, layout)


def window_counts(step: Step, extents: Sequence[int], kernel: Sequence[int], stride: Ints) -> list[int]:
    counts = []
    dilation = step.per_axis("dilation") if "dilation" in step.operation.signature else (1,) * step.rank
    per_axis = zip(extents, kernel, dilation, stride, step.padding_pairs(), strict=True)
    for extent, taps, spacing, move, (before, after) in per_axis:
        moves, leftover = divmod(before + extent + after - spacing * (taps - 1) - 1, move)
        count = moves + 1
        # ceil_mode adds a window that overhangs the end, unless it would start in the padding.
        if step.arguments.get("ceil_mode") and leftover and count * move < before + extent:
            count += 1
        counts.append(count)
    return counts


def befores_then_afters(pairs: Pairs) -> Ints:
    return (*(before for before, _ in pairs), *(after for _, after in pairs))


def batched(input: Mutable, layout: str) -> Expr:
    """Read an image, and add a batch axis if it has none, since Relax needs one."""
    x, axes = input.read(), parse_layout(layout)
    if x.ndim != len(axes) - 1:
        return x
    n = axes.index(Axis("N", None))
    return x.call("expand_dims", n, shape=(*x.shape[:n], 1, *x.shape[n:]))


def _unbatched(y: Expr, input: Mutable, layout: str) -> Expr:
    """Remove the batch axis from the result `y` if `batched` added one to the input."""
    if input.ndim != y.ndim - 1:
        return y
    n = parse_layout(layout).index(Axis("N", None))
    return y.call("squeeze", n, shape=(*y.shape[:n], *y.shape[n + 1 :]))


def image_result(step: Step, y: Expr, *operands: Mutable) -> Mutable:
    """Wrap the batched result of a convolution or pool in a tensor, channels-last if any operand is."""
    y = _unbatched(y, operands[0], data_layout(step))
    formats = {suggested_format(x.shape, x.strides) for x in operands} - {"contiguous_format"}
    is_plain = step["layout"] is None and y.ndim == step.rank + 2
    return fresh(y, format_strides(y.shape, formats.pop()) if formats and is_plain else None)


def _pool(step: Step, input: Mutable, working_dtype: str, **attributes: Any) -> Mutable:
    layout, kernel = data_layout(step), step["kernel_size"]
    x = batched(input, layout)
    stride = step.per_axis("stride") if step["stride"] else kernel
    y = x.astype(working_dtype).call(
        relax_name(step.op, step.rank),
        pool_size=kernel,
        strides=stride,
        padding=befores_then_afters(step.padding_pairs()),
        ceil_mode=step["ceil_mode"],
        layout=layout,
        **attributes,
        shape=resized(step, x, window_counts(step, spatial_sizes(step, x.shape, layout), kernel, stride)),
    )
    return image_result(step, y.astype(x.dtype), input)


def max_pool(step: Step, operands: Mapping[str, Any]) -> Mutable:
    return _pool(step, operands["input"], operands["input"].dtype, dilation=step.per_axis("dilation"))


def avg_pool(step: Step, operands: Mapping[str, Any]) -> Mutable:
    if step["divisor_override"]:
        raise Inexpressible("Relax's average pools take no divisor")
    # Relax sums in the operand's type, where PyTorch's mean of small integers cannot overflow.
    working_dtype = "int64" if operands["input"].dtype in INTEGERS else operands["input"].dtype
    return _pool(step, operands["input"], working_dtype, count_include_pad=step["count_include_pad"])


def adaptive_avg_pool(step: Step, operands: Mapping[str, Any]) -> Mutable:
    input, sizes = operands["input"], step["output_size"]
    layout = plain_layout("NC", len(sizes))
    x = batched(input, layout)
    y = x.call(relax_name(step.op, len(sizes)), output_size=sizes, shape=(*x.shape[:2], *sizes))
    return fresh(_unbatched(y, input, layout))


def adaptive_max_pool(step: Step, operands: Mapping[str, Any]) -> Mutable:
    raise Inexpressible("Relax has no adaptive max pool")


def _window(step: Step) -> tuple[Any, ...]:
    return step["kernel_size"], step.per_axis("dilation"), step.padding_pairs(), step.per_axis("stride")


def unfold(step: Step, operands: Mapping[str, Any]) -> Mutable:
    x, kernel = operands["input"].read(), step["kernel_size"]
    *batch, channels = x.shape[: -step.rank]
    counts = window_counts(step, x.shape[-step.rank :], kernel, step.per_axis("stride"))
    shape = (*batch, channels * math.prod(kernel), math.prod(counts))
    return fresh(call_kernel("unfold", x, *_window(step), shape=shape, dtype=x.dtype))


def fold(step: Step, operands: Mapping[str, Any]) -> Mutable:
    input = operands["input"]
    shape = (*input.shape[:-2], input.shape[-2] // math.prod(step["kernel_size"]), *step["output_size"])
    x = input.read().astype("int32" if input.dtype == "bool" else input.dtype)
    # Unlike the step's own output_size, the operand may spell symbolic extents.
    y = call_kernel("fold", x, operands["output_size"], *_window(step), shape=shape, dtype=x.dtype)
    return fresh(y.astype(input.dtype))
