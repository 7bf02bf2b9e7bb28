"""Lowers the operations that read or write the elements which lists, index tensors or masks choose.

Subscripts become take or scatter_nd, after the indexed axes have been merged into one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import (
    Inexpressible,
    Ints,
    Number,
    Value,
    positions,
    scalar,
)
from stridewise.backends.tvm.lowering.ops import copies, elementwise, masks, views
from stridewise.backends.tvm.lowering.ops.elementwise import Operand, as_value
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case.dtypes import Array
from stridewise.case.strides import format_strides

Index = Tensor | Array


def _is_mask(index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype in ("bool", "uint8")


@dataclass(frozen=True)
class _Selection:
    """The elements of `view` that `indices` pick. These index consecutive axes, starting at axis `first`."""

    view: Tensor
    first: int
    indices: Sequence[Index]

    @property
    def stop(self) -> int:
        return self.first + len(self.indices)

    @property
    def index_shape(self) -> Ints:
        return np.broadcast_shapes(*(index.shape for index in self.indices))

    def around(self, values: Ints, middle: Ints) -> Ints:
        """Return `values`, one for each axis of the view, with `middle` in place of the indexed axes."""
        return (*values[: self.first], *middle, *values[self.stop :])

    @property
    def shape(self) -> Ints:
        return self.around(self.view.shape, self.index_shape)

    def merged(self) -> Value:
        """Read the view, with its indexed axes merged into one."""
        x = self.view.read()
        extent = math.prod(x.shape[self.first : self.stop])
        return self.view.graph.reshape(x, self.around(x.shape, (extent,)))

    def linear_index(self) -> Value:
        """Combine the index arrays into one, which picks the same elements once their axes are merged."""
        graph, extents = self.view.graph, self.view.shape[self.first : self.stop]
        known, terms = np.zeros(self.index_shape, np.int64), []
        for index, extent, scale in zip(self.indices, extents, format_strides(extents), strict=True):
            if isinstance(index, Tensor):
                term = graph.elementwise(
                    "floor_mod", as_value(graph, index, "int64"), scalar(extent, "int64")
                )
                terms.append(graph.elementwise("multiply", term, scalar(scale, "int64")))
            else:
                known += index % extent * scale
        total = positions(known)
        for term in terms:
            total = graph.elementwise("add", total, term)
        return total

    def take(self) -> Value:
        view, arguments = self.view, (self.merged(), self.linear_index())
        return view.graph.call("take", *arguments, axis=self.first, shape=self.shape, dtype=view.dtype)

    def result_strides(self) -> Ints:
        middle = self.index_shape
        operands = [self.around(self.view.strides, (0,) * len(middle))]
        for index in self.indices:
            own = index.strides if isinstance(index, Tensor) else format_strides(index.shape)
            moving = tuple(stride if n > 1 else 0 for n, stride in zip(index.shape, own, strict=True))
            operands.append(self.around((0,) * self.view.ndim, (0,) * (len(middle) - index.ndim) + moving))
        return strides.in_operand_order(self.shape, operands)


def _axes_consumed(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_mask(item) else 1


def split_index(input: Tensor, index: Sequence[Any]) -> tuple[Tensor, dict[int, Index]]:
    """Apply the integers and slices of a subscript, which PyTorch does before it applies index tensors.

    Returns the resulting view, and a dict from axes of that view to their index arrays and masks.
    """
    items: list[Any] = []
    for item in index:
        if isinstance(item, Tensor) and not item.ndim:
            raise Inexpressible("an index tensor without axes makes a view whose offset depends on data")
        if isinstance(item, tuple):
            array = np.array(item)
            items += np.nonzero(array) if array.dtype == bool else [array.astype(np.int64)]
        else:
            items.append(item)
    widths = [_axes_consumed(item) for item in items]
    basic: list[Any] = []
    by_axis, axis = {}, 0
    for item, width in zip(items, widths, strict=True):
        if isinstance(item, Tensor | np.ndarray):
            by_axis[axis] = item
            basic += [slice(None)] * width
        else:
            basic.append(item)
        if item is ...:
            axis += input.ndim - sum(widths)
        elif not isinstance(item, int):
            axis += max(width, 1)
    return views.getitem(input, basic), by_axis


def _select(view: Tensor, by_axis: dict[int, Index]) -> _Selection:
    if any(map(_is_mask, by_axis.values())):
        raise Inexpressible("the number of elements that a mask tensor selects depends on data")
    axes = list(by_axis)
    if axes == list(range(axes[0], axes[-1] + 1)):
        return _Selection(view, axes[0], list(by_axis.values()))
    # Indexed axes that are not adjacent go to the front, as in PyTorch's result.
    others = [axis for axis in range(view.ndim) if axis not in by_axis]
    return _Selection(views.permute(view, axes + others), 0, list(by_axis.values()))


def index(input: Tensor, index: Sequence[Any]) -> Tensor:
    selection, graph = _select(*split_index(input, index)), input.graph
    if 0 in selection.shape:
        return Tensor.fresh(graph, graph.full(selection.shape, 0, input.dtype))
    return Tensor.fresh(graph, selection.take(), selection.result_strides())


def without_leading_ones(value: Operand) -> Operand:
    while isinstance(value, Tensor) and value.shape[:1] == (1,):
        value = views.squeeze(value, 0)
    return value


def _put_under_mask(view: Tensor, axis: int, mask: Tensor, value: Operand, accumulate: bool) -> None:
    graph, trailing = view.graph, view.ndim - axis - mask.ndim
    if isinstance(value, Tensor) and value.ndim > trailing:
        raise Inexpressible("which value goes where under a mask tensor depends on data")
    if accumulate:
        value = elementwise.add(view, value)
    aligned = graph.reshape(as_value(graph, mask, "bool"), mask.shape + (1,) * trailing)
    view.write(masks.masked_fill(view, Tensor.fresh(graph, aligned), value).read(), partly=True)


def put(view: Tensor, by_axis: dict[int, Index], value: Operand, accumulate: bool) -> None:
    """Assigns or adds `value` at the positions that `by_axis` lists for some axes of the view."""
    (axis, only), *others = by_axis.items()
    if not view.size:
        return
    if isinstance(only, Tensor) and _is_mask(only) and not others:
        _put_under_mask(view, axis, only, value, accumulate)
        return
    selection, graph = _select(view, by_axis), view.graph
    if 0 in selection.shape:
        return
    # Adding bools means "or", which a sum in a wider type gives too.
    dtype = "int32" if accumulate and view.dtype == "bool" else view.dtype
    updates = graph.broadcast(graph.astype(as_value(graph, value, view.dtype), dtype), selection.shape)
    view = selection.view
    # scatter_nd indexes leading axes.
    first, where, old = selection.first, selection.linear_index(), selection.merged()
    order, update_order = (
        [*range(first, first + width), *range(first), *range(first + width, x.ndim)]
        for x, width in ((old, 1), (updates, where.ndim))
    )
    old, updates = graph.astype(graph.permute(old, order), dtype), graph.permute(updates, update_order)
    arguments = (old, graph.reshape(where, (*where.shape, 1)), updates, "add" if accumulate else "update")
    new = graph.call("scatter_nd", *arguments, shape=old.shape, dtype=dtype)
    view.write(graph.reshape(graph.permute(new, np.argsort(order).tolist()), view.shape), partly=True)


def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool) -> None:
    put(input, dict(enumerate(indices)), without_leading_ones(values), accumulate)


def _with_an_axis(x: Tensor) -> Tensor:
    """Turn a 0-d tensor into a vector of one element, as PyTorch's indexing operators do implicitly."""
    return x if x.ndim else views.unsqueeze(x, 0)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    graph = input.graph
    if not index.size:
        # PyTorch does not look at the rank of an empty index.
        return Tensor.fresh(graph, graph.full(index.shape, 0, input.dtype))
    x, where = _with_an_axis(input).read(), _with_an_axis(index).read()
    gathered = graph.call("gather_elements", x, where, axis=dim, shape=where.shape, dtype=x.dtype)
    return Tensor.fresh(graph, graph.reshape(gathered, index.shape))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    graph, x, where = input.graph, _with_an_axis(input).read(), _with_an_axis(index).read()
    shape = list(x.shape)
    shape[dim] = where.size
    taken = graph.call("take", x, where, axis=dim, shape=shape, dtype=x.dtype)
    return Tensor.fresh(graph, taken if input.ndim else graph.reshape(taken, ()))


def _scatter_elements(input: Tensor, dim: int, index: Tensor, src: Operand, reduction: str) -> Tensor:
    if not index.size:
        return copies.clone(input, "contiguous_format")
    graph, where = input.graph, _with_an_axis(index).read()
    if isinstance(src, Tensor):
        # Relax wants exactly one update for each index, and PyTorch ignores the rest.
        src = _with_an_axis(src)
        updates = views.cut(src, {a: range(n) for a, n in enumerate(where.shape) if n < src.shape[a]}).read()
    else:
        updates = graph.full(where.shape, src, input.dtype)
    # Adding bools means "or", which a sum in a wider type gives too.
    dtype = "int32" if reduction == "add" and input.dtype == "bool" else input.dtype
    x, updates = as_value(graph, _with_an_axis(input), dtype), graph.astype(updates, dtype)
    new = graph.call(
        "scatter_elements", x, where, updates, axis=dim, reduction=reduction, shape=x.shape, dtype=dtype
    )
    return Tensor.fresh(graph, graph.reshape(graph.astype(new, input.dtype), input.shape))


def scatter(input: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    return _scatter_elements(input, dim, index, src, "update")


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter_elements(input, dim, index, src, "add")


def _put_along(
    result: Tensor, dim: int, index: Tensor, value: Operand, *, accumulate: bool = False
) -> Tensor:
    """Write or add `value` at the positions `index` along the axis `dim` of `result`. Return `result`."""
    put(_with_an_axis(result), {result.axis(dim): _with_an_axis(index)}, value, accumulate)
    return result


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _put_along(copies.clone(input, "contiguous_format"), dim, index, source)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> Tensor:
    scaled = source if alpha == 1 else elementwise.mul(source, alpha)
    return _put_along(copies.clone(input, "contiguous_format"), dim, index, scaled, accumulate=True)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return _put_along(copies.clone(input, "preserve_format"), dim, index, value)
