"""Writes in Relax the operations that only copy elements, to another dtype, order or place."""

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Expr, Inexpressible, Ints, elementwise
from stridewise.backends.tvm.lowering.ops import creation, joins, views
from stridewise.backends.tvm.lowering.ops.elementwise import as_value
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.strides import is_contiguous, suggested_format


def clone(input: Mutable, memory_format: str) -> Mutable:
    return to(input, None, memory_format, copy=True)


def contiguous(input: Mutable, memory_format: str) -> Mutable:
    wanted = "contiguous_format" if memory_format == "preserve_format" else memory_format
    return input if is_contiguous(input.shape, input.strides, wanted) else clone(input, wanted)


def to(input: Mutable, dtype: str | None, memory_format: str, copy: bool) -> Mutable:
    keeps_format = memory_format in ("preserve_format", suggested_format(input.shape, input.strides))
    if dtype in (None, input.dtype) and keeps_format and not copy:
        return input
    return fresh(as_value(input, dtype or input.dtype), strides.of_copy(input, memory_format))


def flip(input: Mutable, dims: Ints) -> Mutable:
    value = input.read()
    for dim in dims if input.ndim else ():
        value = value.call("flip", dim)
    return fresh(value, strides.of_copy(input))


def roll(input: Mutable, shifts: int | Ints, dims: int | Ints | None) -> Mutable:
    """Write roll by cutting each axis in two and swapping the parts, since Relax has no such operator."""
    if dims is None or dims == ():
        flat = views.reshape(contiguous(input, "contiguous_format"), (input.size,))
        return views.reshape(roll(flat, shifts, 0), input.shape)
    if not input.size:
        return clone(input, "preserve_format")
    for shift, dim in zip(views.as_tuple(shifts), views.as_tuple(dims), strict=True):
        extent = input.shape[dim]
        start = -shift % extent
        tail = views.narrow(input, dim, start, extent - start)
        head = views.narrow(input, dim, 0, start)
        value = joins.cat(tail, [head], dim).read() if start else input.read()
        input = fresh(value, strides.of_joined(input.shape, [tail, head]))
    return input


def repeat(input: Mutable, repeats: Ints) -> Mutable:
    extents = (1,) * (len(repeats) - input.ndim) + input.shape
    shape = [n * times for n, times in zip(extents, repeats, strict=True)]
    return fresh(input.read().call("tile", list(repeats), shape=shape))


def _repeated_positions(repeats: Mutable, extent: int, total: int) -> Expr:
    """List each position below `extent` as often as `repeats` says, which makes `total` positions in all."""
    ends = as_value(repeats, "int64").broadcast((extent,)).call("cumsum", axis=0)
    places = creation.arange(repeats, 0, total, 1, "int64").read().reshape((total, 1))
    passed = elementwise("less_equal", ends, places, dtype="bool").astype("int64")
    return passed.call("sum", axis=1, shape=(total,))


def repeat_interleave(
    input: Mutable, repeats: int | Mutable, dim: int | None, output_size: int | None
) -> Mutable:
    x = input.read()
    extents, axis = ((input.size,), 0) if dim is None else (input.shape, input.axis(dim))
    if not isinstance(repeats, Mutable):
        shape = joins.with_extent(extents, axis, extents[axis] * repeats)
        if not input.ndim:
            x = x.reshape(extents)  # Relax's repeat needs an axis
        return fresh(x.call("repeat", repeats, axis=dim, shape=shape))
    if output_size is None:
        raise Inexpressible("without output_size, the size of repeat_interleave's result depends on data")
    x = x.reshape(extents)
    index = _repeated_positions(repeats, extents[axis], output_size)
    return fresh(x.call("take", index, axis=axis, shape=joins.with_extent(extents, axis, output_size)))


def dropout(input: Mutable, p: float, training: bool) -> Mutable:
    return input
