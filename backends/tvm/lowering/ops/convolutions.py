"""Writes convolutions and transposed convolutions in Relax.

Arguments are not validated here, so that a test can see whether TVM itself refuses an invalid call.
"""

from collections.abc import Mapping
from typing import Any

from stridewise.backends.tvm.lowering.graph import Expr
from stridewise.backends.tvm.lowering.ops import windows
from stridewise.backends.tvm.lowering.ops.layouts import extents_of, transform
from stridewise.backends.tvm.lowering.tensors import Mutable
from stridewise.case import Step
from stridewise.case.layouts import parse_layout, plain_layout


def _kernel_layout(step: Step) -> str:
    return step["kernel_layout"] or plain_layout("OI" if step.op == "conv" else "IO", step.rank)


def _call(step: Step, x: Expr, weight: Mutable, padding: windows.Pairs, **keywords: Any) -> Expr:
    return x.call(
        windows.relax_name(step.op, step.rank),
        weight.read(),
        strides=step["stride"],
        padding=windows.befores_then_afters(padding),
        **keywords,
        dilation=step.per_axis("dilation"),
        groups=step["groups"],
        data_layout=windows.data_layout(step),
        kernel_layout=_kernel_layout(step),
    )


def _forward(step: Step, x: Expr, weight: Mutable) -> Expr:
    taps = extents_of(weight.shape, _kernel_layout(step))
    sizes = windows.spatial_sizes(step, x.shape, windows.data_layout(step))
    kernel = windows.spatial_sizes(step, weight.shape, _kernel_layout(step))
    counts = windows.window_counts(step, sizes, kernel, step["stride"])
    return _call(step, x, weight, step.padding_pairs(), shape=windows.resized(step, x, counts, C=taps["O"]))


def _transposed(step: Step, x: Expr, weight: Mutable) -> Expr:
    """Write a transposed convolution without its bias.

    Relax needs output_padding < stride, while PyTorch also accepts output_padding < dilation. Such a
    value is subtracted from the end padding instead, and whatever remains of it becomes appended zeros.
    """
    layout, axes = windows.data_layout(step), []
    kernel = windows.spatial_sizes(step, weight.shape, _kernel_layout(step))
    per_axis = (step.per_axis(name) for name in ("output_padding", "stride", "dilation"))
    for size, taps, (before, after), extra, stride, dilation in zip(
        windows.spatial_sizes(step, x.shape, layout), kernel, step.padding_pairs(), *per_axis, strict=True
    ):
        missing = 0
        if 0 < stride <= extra < dilation:
            after, extra, missing = max(after - extra, 0), 0, max(extra - after, 0)
        length = (size - 1) * stride + dilation * (taps - 1) + 1 - before - after + extra
        axes.append((length, (before, after), extra, missing))
    sizes, padding, output_padding, zeros = zip(*axes, strict=True)
    channels = extents_of(weight.shape, _kernel_layout(step))["O"] * step["groups"]
    shape = windows.resized(step, x, sizes, C=channels)
    y = _call(step, x, weight, padding, output_padding=output_padding, shape=shape)
    if not any(zeros):
        return y
    by_letter = dict(zip(plain_layout("", step.rank), zeros, strict=True))
    appended = [by_letter.get(axis.name, 0) for axis in parse_layout(layout)]
    widths = [width for more in appended for width in (0, more)]
    return y.call("nn.pad", widths, shape=[n + more for n, more in zip(shape, appended, strict=True)])


def _add_bias(y: Expr, bias: Expr, layout: str) -> Expr:
    axes = parse_layout(layout)
    channels = "".join(f"{axis.factor}c" if axis.factor else "C" for axis in axes if axis.name == "C")
    if channels != "C":
        bias = transform(bias, "C", channels, 0)
    extents = iter(bias.shape)
    aligned = bias.reshape(tuple(next(extents) if axis.name == "C" else 1 for axis in axes))
    return y.call("add", aligned.astype(y.dtype))


def _convolution(step: Step, operands: Mapping[str, Any]) -> Mutable:
    input, weight, bias = operands["input"], operands["weight"], operands["bias"]
    layout = windows.data_layout(step)
    convolve = _forward if step.op == "conv" else _transposed
    y = convolve(step, windows.batched(input, layout), weight)
    if bias is not None:
        y = _add_bias(y, bias.read(), layout)
    return windows.image_result(step, y, input, weight)


conv = conv_transpose = _convolution
