"""Reading and writing through square brackets and `index_put_`: by integers, slices, lists and masks."""

from typing import Any, NamedTuple

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.strides import Geometry, Sizes
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import masks, views, writes
from stridewise.oracle.ops.views import ViewRule
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import ShapeRule, broadcast_shapes, elementwise_strides, require_fit
from stridewise.oracle.strided.promotion import Operand, checked_scalar
from stridewise.oracle.strided.storage import Strided

Index = tuple[Any, ...]
_MASKS = ("bool", "uint8")  # PyTorch still takes uint8 as a mask, though it is deprecated

_NOTHING_SELECTED = UndefinedCall("a position is out of range, but the selection is empty")
_SCALAR_FALSE = UndefinedCall(
    "index_put_ gets a 0-d False beside other indices: the CPU's kernel writes as if it were True"
)


class IndexRule(Rule):
    INDEX_COUNT = "INDEX-1", "an index addresses no more axes than the tensor has"
    INDEX_TYPE = "INDEX-2", "an index tensor is a mask (bool or uint8), int32 or int64"
    MASK_SHAPE = "INDEX-3", "an index mask has the shape of the axes that it covers"
    VALUES_DTYPE = "WRITE-3", "values put through an index tensor have the destination's dtype", DOCUMENTED


def _as_tensor(item: Any) -> Any:
    if not isinstance(item, tuple):
        return item
    positions = np.array(item)
    return Strided.holding(positions if positions.dtype == bool else positions.astype(np.int64))


def _axes_taken(item: Any) -> int:
    if isinstance(item, Strided):
        IndexRule.INDEX_TYPE.require(item.dtype in (*_MASKS, "int32", "int64"), dtype=item.dtype)
        return item.rank if item.dtype in _MASKS else 1
    return 0 if item is None or item is ... else 1


def _apply_basic(input: Strided, index: Index) -> tuple[Strided, dict[int, Strided]]:
    """Apply the integers, slices, None and `...` in `index`. Return that view, and the index tensors.

    The index tensors that remain to be applied come in a dict, keyed by the view's axis at which each starts.
    As in PyTorch, integers are applied before lists, so `b[0, :, [0, 1]]` has another shape than in NumPy.
    """
    items = [_as_tensor(item) for item in index]
    spare = input.rank - sum(map(_axes_taken, items))
    IndexRule.INDEX_COUNT.require(spare >= 0 and index.count(...) <= 1, shape=input.shape, items=len(index))
    result, dim, tensors = input.alias(), 0, {}
    for item in items:
        if item is ...:
            dim += spare
        elif item is None:
            result = views.unsqueeze(result, dim)
            dim += 1
        elif isinstance(item, slice):
            result = views.slice_along(result, dim, item)
            dim += 1
        elif not isinstance(item, Strided):
            result = views.select(result, dim, item)
        elif item.rank:
            tensors[dim] = item
            dim += _axes_taken(item)
        elif item.dtype in _MASKS:
            result = views.unsqueeze(result, dim)
            tensors[dim] = Strided.holding(np.zeros(1 if item.array else 0, np.int64))
            dim += 1
        else:
            result = views.select(result, dim, int(item.array))
    return result, tensors


class _PickedElements(NamedTuple):
    """Describes what indexing by tensors selects. The NumPy index `key` picks that from `source`."""

    source: Strided
    key: tuple[Any, ...]
    shape: Sizes
    operands: list[Geometry]  # what the result's strides are derived from


def _select(input: Strided, tensors: dict[int, Strided]) -> _PickedElements:
    by_axis: dict[int, Strided] = {}
    for dim, tensor in tensors.items():
        if tensor.dtype not in _MASKS:
            by_axis[dim] = tensor
            continue
        covered = input.shape[dim : dim + tensor.rank]
        IndexRule.MASK_SHAPE.require(tensor.shape == covered, mask=tensor.shape, axes=covered)
        by_axis |= {dim + n: Strided.holding(column) for n, column in enumerate(np.nonzero(tensor.array))}
    picked = broadcast_shapes(*(tensor.shape for tensor in by_axis.values()))
    positions = [views.expand(tensor, picked) for tensor in by_axis.values()]
    axes = list(by_axis)
    first, last = axes[0], axes[0] + len(axes)
    if axes[-1] != last - 1:  # separated indices put their axes in front
        input = views.permute(input, (*axes, *(dim for dim in range(input.rank) if dim not in axes)))
        first, last = 0, len(axes)
    shape = (*input.shape[:first], *picked, *input.shape[last:])
    check_size(shape)
    key: list[Array] = []
    for size, tensor in zip(input.shape[first:last], positions, strict=True):
        outside = tensor.array[(tensor.array < -size) | (tensor.array >= size)]
        _NOTHING_SELECTED.raise_if(outside.size and size and 0 in shape)
        ViewRule.POSITION.require(not outside.size, position=outside[:1].tolist(), size=size)
        key.append(tensor.array.copy())
    aligned = (*(1,) * first, *picked, *(1,) * (input.rank - last))
    operands = [(shape, (*input.strides[:first], *(0,) * len(picked), *input.strides[last:]))]
    operands += [views.reshape(tensor, aligned).geometry for tensor in positions]
    return _PickedElements(input, (*(slice(None),) * first, *key), shape, operands)


def getitem(input: Strided, index: Index) -> Strided:
    base, tensors = _apply_basic(input, index)
    if not tensors:
        return base
    source, key, shape, operands = _select(base, tensors)
    return Strided.holding(source.array[key], elementwise_strides(shape, operands), [input])


index = getitem  # square brackets are two operations: `getitem` makes a view, and `index` a copy


def _without_leading_ones(value: Strided) -> Strided:
    kept = next((dim for dim, extent in enumerate(value.shape) if extent != 1), value.rank)
    return views.view(value, value.shape[kept:]) if kept else value


def _put(input: Strided, tensors: dict[int, Strided], values: Strided, accumulate: bool) -> None:
    destination, key, shape, _ = _select(input, tensors)
    (dim, mask), *others = tensors.items()
    if mask.dtype in _MASKS and not others and values.count == 1 and not accumulate:
        trailing = (1,) * (input.rank - dim - mask.rank)
        masks.masked_fill_(input, views.view(mask, (*mask.shape, *trailing)), views.view(values, ()))
        return
    require_fit(shape, values.shape)
    IndexRule.VALUES_DTYPE.require(values.dtype == input.dtype, values=values.dtype, destination=input.dtype)
    for source in (values, *tensors.values()):
        overlap.refuse_any_overlap(input, source)
    store = writes.add_at if accumulate else writes.assign_at
    store(destination, key, values, *tensors.values())


def index_put_(input: Strided, indices: tuple[Strided, ...], values: Strided, accumulate: bool) -> None:
    """Do `input[indices] = values`, or `+=` if `accumulate`. A lone 0-d mask selects all or no elements."""
    tensors, scalar_masks, dim = {}, [], 0
    for tensor in indices:
        if axes := _axes_taken(tensor):
            tensors[dim] = tensor
            dim += axes
        else:
            scalar_masks.append(tensor)
    fits = indices and max(dim, len(indices)) <= input.rank
    IndexRule.INDEX_COUNT.require(fits, shape=input.shape, items=len(indices))
    if not tensors:
        is_fill = len(indices) == 1 and values.count == 1 and not accumulate
        ShapeRule.RANK.require(is_fill, mask=(), values=values.shape)
        masks.masked_fill_(input, indices[0], views.view(values, ()))
    elif all(mask.array for mask in scalar_masks):
        _put(input, tensors, values, accumulate)
    else:
        raise _SCALAR_FALSE.error()


def setitem(input: Strided, index: Index, value: Operand) -> None:
    source = value
    if not isinstance(source, Strided):
        source = Strided.holding(checked_scalar(source, input.dtype, alone=True))
    base, tensors = _apply_basic(input, index)
    if tensors:
        destination = input if overlap.same_view(base, input) else base
        _put(destination, tensors, _without_leading_ones(source), accumulate=False)
    elif base.shape == source.shape:
        writes.copy_(base, source)
    elif source.rank == 0:
        writes.fill_(base, source)
    else:
        # Take a view even if the shape stays: it changes strides of size-1 axes, which overlap checks read.
        source = views.view(source, _without_leading_ones(source).shape)
        require_fit(base.shape, source.shape)
        writes.copy_(base, views.expand(source, base.shape))
