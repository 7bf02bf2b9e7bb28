"""Cures for the known defects of ONNX Runtime's kernels, and the conditions of those defects."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.onnxruntime.defects.overriding import described, for_every_axis, onnx_ir, translating
from stridewise.backends.patches import Original
from stridewise.backends.predicates import events_of, history
from stridewise.case import Case

_MAX_POOLS = [f"aten.max_pool{rank}d.default" for rank in (1, 2, 3)]
_MASKING = ("where", "masked_fill", "masked_scatter")

# Both tables follow ONNX Runtime's registry of CPU kernels for opset 20. With the first two dtypes, even Pad
# and Where are missing. The second names the steps whose translations need an operator that a dtype lacks.
_RARELY_SUPPORTED = ("bfloat16", "int16")
_WITHOUT_KERNEL = {
    "float64": ("conv", "conv_transpose", "avg_pool", "adaptive_avg_pool", "fold"),
    "float16": ("scatter_add", "index_add", "index_put", "tensor_unfold"),
    "int64": ("fold", "pixel_shuffle", "relu"),
    "int32": ("fold", "pixel_shuffle"),
    "int8": ("fold", "tril", "triu"),
    "uint8": ("fold", "tril", "triu"),
    "bool": ("fold", "pixel_shuffle", *_MASKING, "setitem", "index_put", "tensor_unfold"),
}


@translating("aten.convolution.default")
def pad_the_output_afterwards(translate: Original, op: Any, x: Any, weight: Any, *arguments: Any) -> Any:
    """Exports a conv-transpose with output_padding >= stride as an unpadded one, then pads and crops that."""
    rank = len(weight.shape) - 2
    bias, stride, padding, dilation, transposed, output_padding, groups = for_every_axis(arguments, rank)
    if not transposed or all(extra < step for extra, step in zip(output_padding, stride, strict=True)):
        return translate(x, weight, *arguments)
    zeros, axes = [0] * rank, list(range(-rank, 0))
    whole = translate(x, weight, None, stride, zeros, dilation, transposed, zeros, groups)
    longer = op.Pad(whole, [*zeros, *output_padding], None, axes)
    result = op.Pad(longer, [-amount for amount in padding] * 2, None, axes)
    return result if bias is None else op.Add(result, op.Unsqueeze(bias, axes))


def _with_negative_zeros(op: Any, chosen: Any, condition: Any, x: Any, y: Any) -> Any:
    """Negate each 0.0 that Where(condition, x, y) has returned in place of a -0.0."""
    dtypes = [operand.dtype for operand in (x, y) if hasattr(operand, "dtype")]  # a number has no dtype
    if not any(dtype.is_floating_point() for dtype in dtypes):
        return chosen

    def is_zero(tensor: Any, sign: int) -> Any:
        wide = op.Cast(tensor, to=onnx_ir.DataType.DOUBLE)
        is_signed = op.Equal(op.Reciprocal(wide), op.CastLike(sign * math.inf, wide))
        return op.And(is_signed, op.Not(op.Cast(wide, to=onnx_ir.DataType.BOOL)))

    # Either operand can come first, since ONNX Runtime swaps them to spare the negation of a condition.
    is_due = op.Or(op.And(condition, is_zero(x, -1)), op.And(op.Not(condition), is_zero(y, -1)))
    signs = op.Where(op.And(is_due, is_zero(chosen, 1)), -1.0, 1.0)
    return op.Mul(chosen, op.CastLike(signs, chosen))


@contextmanager
def restore_negative_zeros() -> Iterator[None]:
    """Negates each 0.0 that where or masked_fill returns in place of a -0.0."""

    @translating("aten.where.self", "aten.where.ScalarSelf", "aten.where.ScalarOther")
    def in_where(translate: Original, op: Any, condition: Any, x: Any, y: Any) -> Any:
        return _with_negative_zeros(op, translate(condition, x, y), condition, x, y)

    @translating("aten.masked_fill.Scalar", "aten.masked_fill.Tensor")
    def in_masked_fill(translate: Original, op: Any, x: Any, mask: Any, value: Any) -> Any:
        return _with_negative_zeros(op, translate(x, mask, value), mask, value, x)

    with in_where(), in_masked_fill():
        yield


@translating(*_MAX_POOLS)
def restore_pooled_nans(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Makes an exported max pool return NaN for each window that holds a NaN."""
    maxima = translate(x, *window)
    if not x.dtype.is_floating_point():
        return maxima
    is_nan = described(op.Cast(op.IsNaN(x), to=x.dtype.FLOAT), x.dtype.FLOAT, x.shape)
    return op.Where(op.Greater(translate(is_nan, *window), 0.0), op.CastLike(math.nan, maxima), maxima)


@translating(*_MAX_POOLS)
def restore_pooled_infinities(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Makes an exported max pool return -inf for each window that holds only -inf."""
    maxima = translate(x, *window)
    if not x.dtype.is_floating_point():
        return maxima
    lowest = op.CastLike(-math.inf, x)
    is_other = described(op.Cast(op.Not(op.Equal(x, lowest)), to=x.dtype.FLOAT), x.dtype.FLOAT, x.shape)
    return op.Where(op.Less(translate(is_other, *window), 1.0), lowest, maxima)


def needs_a_missing_kernel(case: Case) -> bool:
    for event in history(case):
        op = event.step.op.removesuffix("_out").removesuffix("_")
        if any(x.dtype in _RARELY_SUPPORTED for x in (*event.operands.values(), *event.results)):
            return True
        if any(op in _WITHOUT_KERNEL.get(x.dtype, ()) for x in (event.input, *event.results)):
            return True
    return any(view.dtype in _RARELY_SUPPORTED for view in case.inputs)


def repeats_what_it_crops(case: Case) -> bool:
    """Does a pad reflect or replicate, at one end of an axis, an element that it crops from the other?"""
    for event in events_of(case, "pad"):
        mode, amounts = event.step["mode"], event.step["pad"]
        if mode in ("reflect", "replicate"):
            for extent, *ends in zip(reversed(event.input.shape), amounts[::2], amounts[1::2], strict=False):
                needed = max(ends) + 1 if mode == "reflect" else 1
                if extent + min(ends) < needed:
                    return True
    return False
