"""Lowers the operations that copy elements without computing, to another dtype, order or place."""

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Inexpressible, Ints, Value
from stridewise.backends.tvm.lowering.ops import creation, joins, views
from stridewise.backends.tvm.lowering.ops.elementwise import as_value
from stridewise.backends.tvm.lowering.ops.joins import with_extent
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case.strides import is_contiguous, suggested_format


def clone(input: Tensor, memory_format: str) -> Tensor:
    return to(input, None, memory_format, copy=True)


def contiguous(input: Tensor, memory_format: str) -> Tensor:
    wanted = "contiguous_format" if memory_format == "preserve_format" else memory_format
    return input if is_contiguous(input.shape, input.strides, wanted) else clone(input, wanted)


def to(input: Tensor, dtype: str | None, memory_format: str, copy: bool) -> Tensor:
    keeps_format = memory_format in ("preserve_format", suggested_format(input.shape, input.strides))
    if dtype in (None, input.dtype) and keeps_format and not copy:
        return input
    value = input.graph.astype(input.read(), dtype or input.dtype)
    return Tensor.fresh(input.graph, value, strides.of_copy(input, memory_format))


def flip(input: Tensor, dims: Ints) -> Tensor:
    value = input.read()
    if input.ndim:
        for dim in dims:
            value = input.graph.call("flip", value, dim, shape=input.shape, dtype=input.dtype)
    return Tensor.fresh(input.graph, value, strides.of_copy(input))


def _as_tuple(numbers: int | Ints) -> Ints:
    return (numbers,) if isinstance(numbers, int) else numbers


def roll(input: Tensor, shifts: int | Ints, dims: int | Ints | None) -> Tensor:
    """Write roll by cutting each axis in two and swapping the parts, since Relax has no such operator."""
    if dims is None or dims == ():
        flat = views.reshape(contiguous(input, "contiguous_format"), (input.size,))
        return views.reshape(roll(flat, shifts, 0), input.shape)
    if not input.size:
        return clone(input, "preserve_format")
    for shift, dim in zip(_as_tuple(shifts), _as_tuple(dims), strict=True):
        extent = input.shape[dim]
        start = -shift % extent
        tail, head = views.narrow(input, dim, start, extent - start), views.narrow(input, dim, 0, start)
        value = joins.concatenate([tail, head], dim).read() if start else input.read()
        input = Tensor.fresh(input.graph, value, strides.of_joined(input.shape, [tail, head]))
    return input


def repeat(input: Tensor, repeats: Ints) -> Tensor:
    extents = (1,) * (len(repeats) - input.ndim) + input.shape
    shape = [n * times for n, times in zip(extents, repeats, strict=True)]
    tiled = input.graph.call("tile", input.read(), list(repeats), shape=shape, dtype=input.dtype)
    return Tensor.fresh(input.graph, tiled)


def _repeated_positions(repeats: Tensor, extent: int, total: int) -> Value:
    """List each position below `extent` as often as `repeats` says, which makes `total` positions in all."""
    graph = repeats.graph
    counts = graph.broadcast(as_value(graph, repeats, "int64"), (extent,))
    ends = graph.call("cumsum", counts, axis=0, shape=counts.shape, dtype="int64")
    places = graph.reshape(creation.arange(repeats, 0, total, 1, "int64").read(), (total, 1))
    passed = graph.astype(graph.elementwise("less_equal", ends, places, dtype="bool"), "int64")
    return graph.call("sum", passed, axis=1, shape=(total,), dtype="int64")


def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None, output_size: int | None
) -> Tensor:
    graph, x = input.graph, input.read()
    extents, axis = ((input.size,), 0) if dim is None else (input.shape, input.axis(dim))
    if not isinstance(repeats, Tensor):
        shape = with_extent(extents, axis, extents[axis] * repeats)
        if not input.ndim:
            x = graph.reshape(x, extents)  # Relax's repeat needs an axis
        return Tensor.fresh(graph, graph.call("repeat", x, repeats, axis=dim, shape=shape, dtype=x.dtype))
    if output_size is None:
        raise Inexpressible("without output_size, the size of repeat_interleave's result depends on data")
    arguments = (graph.reshape(x, extents), _repeated_positions(repeats, extents[axis], output_size))
    shape = with_extent(extents, axis, output_size)
    return Tensor.fresh(graph, graph.call("take", *arguments, axis=axis, shape=shape, dtype=x.dtype))


def dropout(input: Tensor, p: float, training: bool) -> Tensor:
    return input
