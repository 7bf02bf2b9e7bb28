"""Writes unfold, fold and the pools in Relax, and computes window sizes for convolutions too.

Arguments are not validated here, so that a test can see whether TVM itself refuses an invalid call.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stridewise.backends.tvm.lowering.graph import Graph, Inexpressible, Ints, Value
from stridewise.backends.tvm.lowering.ops.layouts import extents_of, shape_in_layout
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case import Step
from stridewise.case.dtypes import INTEGERS
from stridewise.case.layouts import Axis, parse_layout, plain_layout
from stridewise.case.operations import Trait
from stridewise.case.strides import format_strides, suggested_format

Pairs = Sequence[tuple[int, int]]


def relax_name(op: str, rank: int) -> str:
    """Return the name of Relax's operator for a convolution or pool, such as "nn.conv2d"."""
    return f"nn.conv{rank}d_transpose" if op == "conv_transpose" else f"nn.{op}{rank}d"


def spatial_letters(step: Step) -> str:
    return plain_layout("", step.rank)


def data_layout(step: Step) -> str:
    return step["layout"] or plain_layout("NC", step.rank)


def spans(step: Step, kernel: Sequence[int]) -> list[int]:
    """Return how many input elements the dilated kernel spans on each axis, from first tap to last."""
    dilation = step.per_axis("dilation") if "dilation" in step.operation.signature else (1,) * step.rank
    return [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]


def window_counts(step: Step, extents: Sequence[int], kernel: Sequence[int], stride: Ints) -> list[int]:
    counts = []
    per_axis = zip(extents, spans(step, kernel), stride, step.padding_pairs(), strict=True)
    for extent, span, move, (before, after) in per_axis:
        moves, leftover = divmod(before + extent + after - span, move)
        count = moves + 1
        # ceil_mode adds a window that overhangs the end, unless it would start in the padding.
        if step.arguments.get("ceil_mode") and leftover and count * move < before + extent:
            count += 1
        counts.append(count)
    return counts


def befores_then_afters(pairs: Pairs) -> Ints:
    return (*(before for before, _ in pairs), *(after for _, after in pairs))


def batched(graph: Graph, x: Value, layout: str, compute: Callable[[Value], Value]) -> Value:
    """Call `compute(x)`. Relax needs a batch axis, so if `x` has none, one is added and removed again."""
    axes = parse_layout(layout)
    if x.ndim != len(axes) - 1:
        return compute(x)
    n = axes.index(Axis("N", None))
    y = compute(graph.call("expand_dims", x, n, shape=(*x.shape[:n], 1, *x.shape[n:]), dtype=x.dtype))
    return graph.call("squeeze", y, n, shape=(*y.shape[:n], *y.shape[n + 1 :]), dtype=y.dtype)


def image_result(step: Step, value: Value, *operands: Tensor) -> Tensor:
    """Wrap the result of a convolution or pool in a tensor, which is channels-last if any operand is."""
    formats = {suggested_format(x.shape, x.strides) for x in operands} - {"contiguous_format"}
    is_plain = step["layout"] is None and value.ndim == step.rank + 2
    memory_format = formats.pop() if formats and is_plain else "contiguous_format"
    return Tensor.fresh(operands[0].graph, value, format_strides(value.shape, memory_format))


def _pool(step: Step, operands: Mapping[str, Any]) -> Tensor:
    input: Tensor = operands["input"]
    graph, letters, layout, kernel = (
        input.graph,
        spatial_letters(step),
        data_layout(step),
        step["kernel_size"],
    )
    stride = step.per_axis("stride") if step["stride"] else kernel
    if step.has(Trait.MAXIMUM):
        attributes, working = {"dilation": step.per_axis("dilation")}, input.dtype
    elif step["divisor_override"]:
        raise Inexpressible("Relax's average pools take no divisor")
    else:
        # Relax sums in the operand's type, where PyTorch's mean of small integers cannot overflow.
        working = "int64" if input.dtype in INTEGERS else input.dtype
        attributes = {"count_include_pad": step["count_include_pad"]}

    def compute(x: Value) -> Value:
        extents = extents_of(x.shape, layout)
        counts = window_counts(step, [extents[letter] for letter in letters], kernel, stride)
        y = graph.call(
            relax_name(step.op, step.rank),
            graph.astype(x, working),
            pool_size=kernel,
            strides=stride,
            padding=befores_then_afters(step.padding_pairs()),
            ceil_mode=step["ceil_mode"],
            layout=layout,
            **attributes,
            shape=shape_in_layout(extents | dict(zip(letters, counts, strict=True)), layout),
            dtype=working,
        )
        return graph.astype(y, x.dtype)

    return image_result(step, batched(graph, input.read(), layout, compute), input)


max_pool = avg_pool = _pool


def adaptive_avg_pool(step: Step, operands: Mapping[str, Any]) -> Tensor:
    input: Tensor = operands["input"]
    sizes = step["output_size"]

    def compute(x: Value) -> Value:
        name, shape = relax_name(step.op, len(sizes)), (*x.shape[:2], *sizes)
        return input.graph.call(name, x, output_size=sizes, shape=shape, dtype=x.dtype)

    return Tensor.fresh(
        input.graph, batched(input.graph, input.read(), plain_layout("NC", len(sizes)), compute)
    )


def adaptive_max_pool(step: Step, operands: Mapping[str, Any]) -> Tensor:
    raise Inexpressible("Relax has no adaptive max pool")


def _window(step: Step) -> tuple[Any, ...]:
    return step["kernel_size"], step.per_axis("dilation"), step.padding_pairs(), step.per_axis("stride")


def unfold(step: Step, operands: Mapping[str, Any]) -> Tensor:
    input, kernel = operands["input"], step["kernel_size"]
    *batch, channels = input.shape[: -step.rank]
    counts = window_counts(step, input.shape[-step.rank :], kernel, step.per_axis("stride"))
    shape = (*batch, channels * math.prod(kernel), math.prod(counts))
    value = input.graph.kernel("unfold", input.read(), *_window(step), shape=shape, dtype=input.dtype)
    return Tensor.fresh(input.graph, value)


def fold(step: Step, operands: Mapping[str, Any]) -> Tensor:
    input = operands["input"]
    graph = input.graph
    shape = (*input.shape[:-2], input.shape[-2] // math.prod(step["kernel_size"]), *step["output_size"])
    x = graph.astype(input.read(), "int32" if input.dtype == "bool" else input.dtype)
    # Unlike the step's own output_size, the operand may be a Value that spells symbolic extents.
    value = graph.kernel("fold", x, operands["output_size"], *_window(step), shape=shape, dtype=x.dtype)
    return Tensor.fresh(graph, graph.astype(value, input.dtype))
