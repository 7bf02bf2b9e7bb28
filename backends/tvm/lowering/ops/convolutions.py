"""Writes convolutions and transposed convolutions in Relax.

Arguments are not validated here, so that a test can see whether TVM itself refuses an invalid call.
"""

from collections.abc import Mapping
from typing import Any

from stridewise.backends.tvm.lowering.graph import Graph, Ints, Value
from stridewise.backends.tvm.lowering.ops.layouts import extents_of, shape_in_layout, transform
from stridewise.backends.tvm.lowering.ops.windows import (
    Pairs,
    batched,
    befores_then_afters,
    data_layout,
    image_result,
    relax_name,
    spans,
    spatial_letters,
    window_counts,
)
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case import Step
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.case.operations import Trait


def kernel_layout(step: Step) -> str:
    return step["kernel_layout"] or plain_layout("IO" if step.has(Trait.SPREADS) else "OI", step.rank)


def _add_bias(graph: Graph, y: Value, bias: Value, layout: str) -> Value:
    axes = parse_layout(layout)
    channels = "".join(f"{axis.factor}c" if axis.factor else "C" for axis in axes if axis.name == "C")
    if channels != "C":
        bias = transform(graph, bias, "C", channels, 0)
    extents = iter(bias.shape)
    aligned = graph.reshape(bias, tuple(next(extents) if axis.name == "C" else 1 for axis in axes))
    return graph.call("add", y, graph.astype(aligned, y.dtype), shape=y.shape, dtype=y.dtype)


def transposed_edges(step: Step) -> tuple[Pairs, Ints, Ints]:
    """Return a conv_transpose's padding and output_padding for Relax, and how many zeros to append.

    Relax needs output_padding < stride, while PyTorch also accepts output_padding < dilation. Such a
    value is subtracted from the end padding instead, and whatever remains of it becomes appended zeros.
    """
    edges = []
    per_axis = (step.per_axis(name) for name in ("output_padding", "stride", "dilation"))
    for (before, after), extra, stride, dilation in zip(step.padding_pairs(), *per_axis, strict=True):
        if 0 < stride <= extra < dilation:
            edges.append(((before, max(after - extra, 0)), 0, max(extra - after, 0)))
        else:
            edges.append(((before, after), extra, 0))
    padding, output_padding, zeros = zip(*edges, strict=True)
    return padding, output_padding, zeros


def _convolution(step: Step, operands: Mapping[str, Any]) -> Tensor:
    input, weight, bias = operands["input"], operands["weight"], operands["bias"]
    graph, letters, layout = input.graph, spatial_letters(step), data_layout(step)
    taps = extents_of(weight.shape, kernel_layout(step))
    kernel, stride = [taps[letter] for letter in letters], step["stride"]

    def compute(x: Value) -> Value:
        extents = extents_of(x.shape, layout)
        sizes, attributes = [extents[letter] for letter in letters], dict[str, Any]()
        padding: Pairs = step.padding_pairs()
        zeros: Ints = ()
        if not step.has(Trait.SPREADS):
            sizes = window_counts(step, sizes, kernel, stride)
            extents["C"] = taps["O"]
        else:
            padding, attributes["output_padding"], zeros = transposed_edges(step)
            per_axis = zip(
                sizes, stride, spans(step, kernel), padding, attributes["output_padding"], strict=True
            )
            sizes = [(n - 1) * s + span - sum(pair) + extra for n, s, span, pair, extra in per_axis]
            extents["C"] = taps["O"] * step["groups"]
        y = graph.call(
            relax_name(step.op, step.rank),
            x,
            weight.read(),
            strides=stride,
            padding=befores_then_afters(padding),
            **attributes,
            dilation=step.per_axis("dilation"),
            groups=step["groups"],
            data_layout=layout,
            kernel_layout=kernel_layout(step),
            shape=shape_in_layout(extents | dict(zip(letters, sizes, strict=True)), layout),
            dtype=x.dtype,
        )
        if any(zeros):
            by_letter = dict(zip(letters, zeros, strict=True))
            appended = [by_letter.get(axis.name, 0) for axis in parse_layout(layout)]
            shape = [n + more for n, more in zip(y.shape, appended, strict=True)]
            widths = [width for more in appended for width in (0, more)]
            y = graph.call("nn.pad", y, widths, shape=shape, dtype=y.dtype)
        return y if bias is None else _add_bias(graph, y, bias.read(), layout)

    return image_result(step, batched(graph, input.read(), layout, compute), input, weight)


conv = conv_transpose = _convolution
