"""Writes in Relax the operations that read or write elements chosen by lists, index tensors or masks.

Subscripts become take or scatter_nd, after the indexed axes have been merged into one.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from stridewise.backends.tvm.lowering import graph, strides
from stridewise.backends.tvm.lowering.graph import Expr, Inexpressible, Ints, Number, elementwise, scalar
from stridewise.backends.tvm.lowering.ops import copies, joins, masks, views
from stridewise.backends.tvm.lowering.ops.elementwise import Operand, add, as_value, mul
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.dtypes import Array
from stridewise.case.strides import format_strides

Index = Mutable | Array


def _is_mask(index: object) -> bool:
    return isinstance(index, Mutable) and index.dtype in ("bool", "uint8")


class _IndexedView:
    """A subscript with index arrays, such as x[:, i, j]. The arrays index the axes range(first, stop)."""

    def __init__(self, view: Mutable, by_axis: dict[int, Index]) -> None:
        if any(map(_is_mask, by_axis.values())):
            raise Inexpressible("the number of elements that a mask tensor selects depends on data")
        axes, self.indices = list(by_axis), list(by_axis.values())
        self.view, self.first = view, axes[0]
        if axes != list(range(axes[0], axes[-1] + 1)):
            # Indexed axes that are not adjacent go to the front, as in PyTorch's result.
            others = [axis for axis in range(view.ndim) if axis not in by_axis]
            self.view, self.first = views.permute(view, axes + others), 0
        self.stop = self.first + len(axes)
        self.index_shape = np.broadcast_shapes(*(index.shape for index in self.indices))
        self.shape = self.around(self.view.shape, self.index_shape)

    def around(self, values: Ints, middle: Ints) -> Ints:
        """Take a tuple with an item per axis, and replace the items of the indexed axes by `middle`."""
        return (*values[: self.first], *middle, *values[self.stop :])

    def merged(self) -> Expr:
        """Return the tensor's value, reshaped so that all its indexed axes become a single axis."""
        extent = math.prod(self.view.shape[self.first : self.stop])
        return self.view.read().reshape(self.around(self.view.shape, (extent,)))

    def linear_index(self) -> Expr:
        """Return one flat index for all the indexed axes: `i * n + j` for x[i, j] with n columns."""
        extents = self.view.shape[self.first : self.stop]
        known, terms = np.zeros(self.index_shape, np.int64), []
        for index, extent, scale in zip(self.indices, extents, format_strides(extents), strict=True):
            if isinstance(index, Mutable):
                term = elementwise("floor_mod", as_value(index, "int64"), scalar(extent, "int64"))
                terms.append(elementwise("multiply", term, scalar(scale, "int64")))
            else:
                known += index % extent * scale
        return reduce(partial(elementwise, "add"), terms, graph.positions(known))

    def result_strides(self) -> Ints:
        middle = self.index_shape
        operands = [self.around(self.view.strides, (0,) * len(middle))]
        for index in self.indices:
            own = index.strides if isinstance(index, Mutable) else format_strides(index.shape)
            moving = tuple(stride if n > 1 else 0 for n, stride in zip(index.shape, own, strict=True))
            operands.append(self.around((0,) * self.view.ndim, (0,) * (len(middle) - index.ndim) + moving))
        return strides.in_operand_order(self.shape, operands)


def _axes_consumed(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_mask(item) else 1


def split_index(input: Mutable, index: Sequence[Any]) -> tuple[Mutable, dict[int, Index]]:
    """Apply the integers and slices of a subscript, which PyTorch does before it applies index tensors.

    Returns the resulting view, and a dict from axes of that view to their index arrays and masks.
    """
    items: list[Any] = []
    for item in index:
        if isinstance(item, Mutable) and not item.ndim:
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
        if isinstance(item, Mutable | np.ndarray):
            by_axis[axis] = item
            basic += [slice(None)] * width
        else:
            basic.append(item)
        if item is ...:
            axis += input.ndim - sum(widths)
        elif not isinstance(item, int):
            axis += max(width, 1)
    return views.getitem(input, basic), by_axis


def index(input: Mutable, index: Sequence[Any]) -> Mutable:
    selection = _IndexedView(*split_index(input, index))
    if 0 in selection.shape:
        return fresh(graph.full(selection.shape, 0, input.dtype))
    x, where = selection.merged(), selection.linear_index()
    taken = x.call("take", where, axis=selection.first, shape=selection.shape)
    return fresh(taken, selection.result_strides())


def without_leading_ones(value: Operand) -> Operand:
    while isinstance(value, Mutable) and value.shape[:1] == (1,):
        value = views.squeeze(value, 0)
    return value


def _put_under_mask(view: Mutable, axis: int, mask: Mutable, value: Operand, accumulate: bool) -> None:
    trailing = view.ndim - axis - mask.ndim
    if isinstance(value, Mutable) and value.ndim > trailing:
        raise Inexpressible("which value goes where under a mask tensor depends on data")
    if accumulate:
        value = add(view, value)
    aligned = as_value(mask, "bool").reshape(mask.shape + (1,) * trailing)
    view.write(masks.masked_fill(view, fresh(aligned), value).read(), partly=True)


def put(view: Mutable, by_axis: dict[int, Index], value: Operand, accumulate: bool) -> None:
    """Do `view[index] = value`, or `+=` with `accumulate`. `by_axis` maps axes to their index arrays."""
    (axis, only), *others = by_axis.items()
    if not view.size:
        return
    if isinstance(only, Mutable) and _is_mask(only) and not others:
        _put_under_mask(view, axis, only, value, accumulate)
        return
    selection = _IndexedView(view, by_axis)
    if 0 in selection.shape:
        return
    # Adding bools means "or", which a sum in a wider type gives too.
    dtype = "int32" if accumulate and view.dtype == "bool" else view.dtype
    updates = as_value(value, view.dtype).astype(dtype).broadcast(selection.shape)
    view = selection.view
    # scatter_nd indexes leading axes.
    first, where, old = selection.first, selection.linear_index(), selection.merged()
    order, update_order = (
        [*range(first, first + width), *range(first), *range(first + width, x.ndim)]
        for x, width in ((old, 1), (updates, where.ndim))
    )
    old, updates = old.permute(order).astype(dtype), updates.permute(update_order)
    new = old.call("scatter_nd", where.reshape((*where.shape, 1)), updates, "add" if accumulate else "update")
    view.write(new.permute(np.argsort(order).tolist()).reshape(view.shape), partly=True)


def index_put_(input: Mutable, indices: Sequence[Mutable], values: Mutable, accumulate: bool) -> None:
    put(input, dict(enumerate(indices)), without_leading_ones(values), accumulate)


def _with_an_axis(x: Mutable) -> Mutable:
    """Turn a 0-d tensor into a vector of one element, as PyTorch's indexing operators do implicitly."""
    return x if x.ndim else views.unsqueeze(x, 0)


def gather(input: Mutable, dim: int, index: Mutable) -> Mutable:
    if not index.size:
        # PyTorch does not look at the rank of an empty index.
        return fresh(graph.full(index.shape, 0, input.dtype))
    x, where = _with_an_axis(input).read(), _with_an_axis(index).read()
    gathered = x.call("gather_elements", where, axis=dim, shape=where.shape)
    return fresh(gathered.reshape(index.shape))


def index_select(input: Mutable, dim: int, index: Mutable) -> Mutable:
    x, where = _with_an_axis(input).read(), _with_an_axis(index).read()
    taken = x.call("take", where, axis=dim, shape=joins.with_extent(x.shape, input.axis(dim), where.size))
    return fresh(taken if input.ndim else taken.reshape(()))


def scatter(input: Mutable, dim: int, index: Mutable, src: Operand, reduction: str = "update") -> Mutable:
    if not index.size:
        return copies.clone(input, "contiguous_format")
    where = _with_an_axis(index).read()
    if isinstance(src, Mutable):
        # Relax wants exactly one update for each index, and PyTorch ignores the rest.
        src = _with_an_axis(src)
        updates = views.cut(src, {a: range(n) for a, n in enumerate(where.shape) if n < src.shape[a]}).read()
    else:
        updates = graph.full(where.shape, src, input.dtype)
    # Adding bools means "or", which a sum in a wider type gives too.
    dtype = "int32" if reduction == "add" and input.dtype == "bool" else input.dtype
    x = as_value(_with_an_axis(input), dtype)
    new = x.call("scatter_elements", where, updates.astype(dtype), axis=dim, reduction=reduction)
    return fresh(new.astype(input.dtype).reshape(input.shape))


scatter_add = partial(scatter, reduction="add")


def _put_along(result: Mutable, dim: int, index: Mutable, value: Operand, accumulate: bool) -> Mutable:
    """Do `result[:, index] = value` (for `dim` 1), or `+=` with `accumulate`, and return `result`."""
    put(_with_an_axis(result), {result.axis(dim): _with_an_axis(index)}, value, accumulate)
    return result


def index_copy(input: Mutable, dim: int, index: Mutable, source: Mutable) -> Mutable:
    return _put_along(copies.clone(input, "contiguous_format"), dim, index, source, accumulate=False)


def index_add(input: Mutable, dim: int, index: Mutable, source: Mutable, alpha: Number) -> Mutable:
    scaled = source if alpha == 1 else mul(source, alpha)
    return _put_along(copies.clone(input, "contiguous_format"), dim, index, scaled, accumulate=True)


def index_fill(input: Mutable, dim: int, index: Mutable, value: Operand) -> Mutable:
    return _put_along(copies.clone(input, "preserve_format"), dim, index, value, accumulate=False)
