"""Draws reductions, matrix products and custom operators. The tensor that they read must not be empty."""

from typing import Any

from stridewise.case import Ref
from stridewise.case.dtypes import FLOATS
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.ops import views
from stridewise.strategies.ops.copies import copy_of
from stridewise.strategies.ops.operands import expanded_operand, operand, operand_dtype


def _axis(build: ProgramBuilder, source: Ref) -> int:
    """Draw an axis to reduce. Models mostly take the last, and compilers have fast paths for it."""
    return build.dim(build.rank(source)) if build.chance(50) else -1


def reduced(build: ProgramBuilder, source: Ref) -> Ref:
    """Add a sum, amax or argmax of `source`, over one axis, two axes or all of them."""
    tensor = build.tensor(source)
    op = build.weighted({"sum": 4, "amax": 2, "argmax": 0 if tensor.dtype == "bool" else 3})
    arguments: dict[str, Any] = {}
    if tensor.rank and not build.chance(50 if op == "argmax" else 15):
        has_two = op != "argmax" and tensor.rank > 1 and build.chance(20)
        dim = views.two_dims(build, tensor.rank) if has_two else _axis(build, source)
        arguments = {"dim": dim, "keepdim": build.chance(30)}
    if op == "sum" and build.chance(10):
        arguments["dtype"] = operand_dtype(build, source, percent=100)
    return build.step(op, source, **arguments)


def normalized(build: ProgramBuilder, source: Ref) -> Ref:
    """Add to `source`, or subtract from it, its own sum or maximum along an axis, as a softmax does."""
    if not (build.rank(source) and build.computes_on(source)):
        return reduced(build, source)
    total = build.step(build.pick(("sum", "amax")), source, dim=_axis(build, source), keepdim=True)
    return build.step(build.pick(("sub", "add")), source, other=total)


def product(build: ProgramBuilder, source: Ref) -> Ref:
    """Add a matmul of `source` with a matrix, a vector, a batch of matrices or its own transpose."""
    tensor = build.tensor(source)
    if not tensor.rank or tensor.dtype not in FLOATS:  # a GPU has no product of integers
        return reduced(build, source)
    kind = build.weighted({"weight": 5, "matrix": 3, "vector": 1, "batch": 1, "own": 1, "first": 2})
    if kind == "own":
        other = build.step("transpose", source, dim0=-1, dim1=-min(tensor.rank, 2))
        return build.step("matmul", source, other=other)
    count, width = tensor.shape[-1], build.pick((2, 3, 4, 1, 8, 17))
    if kind == "first":
        return build.step("matmul", operand(build, (width, tensor.shape[-2:][0]), tensor.dtype), other=source)
    shapes: dict[str, Sizes] = {"weight": (width, count), "matrix": (count, width), "vector": (count,)}
    batch = tensor.shape[:-2] or (2,)
    shapes["batch"] = (*batch, count, width)
    other = operand(build, shapes[kind], tensor.dtype)
    return build.step("matmul", source, other=build.step("t", other) if kind == "weight" else other)


def custom_copy(build: ProgramBuilder, source: Ref) -> Ref:
    return build.step("custom_copy", source)


def custom_write(build: ProgramBuilder, target: Ref) -> None:
    """Write `target` by a custom operator, from a copy or another tensor, or one half from the other half."""
    if not build.rank(target):
        target = build.step("unsqueeze", target, dim=0)
    tensor = build.tensor(target)
    rows = tensor.shape[0]
    kind = build.weighted({"copy": 5, "other": 4, "half": 2 if rows > 1 else 0})
    if kind == "half":
        cuts = build.pick((views.halves(rows), views.evens_and_odds(rows)[::-1]))
        target, source = (views.along(build, target, 0, cut) for cut in cuts)
    elif kind == "copy":
        source = copy_of(build, target)
    else:
        source = expanded_operand(build, tensor.shape, tensor.dtype, target)
    build.step("custom_shift_", target, source=source)
