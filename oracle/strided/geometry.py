"""The shapes and strides that PyTorch gives to results.

Strides match PyTorch's even on axes of size 0 and 1, because its checks for overlap compare those too.
"""

import math
from collections.abc import Sequence

import numpy as np

from stridewise.case.strides import Geometry, Sizes, format_strides, is_contiguous, is_dense, strides_in_order
from stridewise.oracle.errors import DOCUMENTED, Rule


class ShapeRule(Rule):
    """The validity rules that many operations share for their axes and shapes."""

    DIM = "VIEW-1", "a dim lies in [-rank, rank), where a 0-d tensor counts as rank 1"
    DISTINCT_DIMS = "VIEW-2", "no dim is named twice"
    RANK = "VIEW-3", "the tensor has a rank that the operation takes"
    ELEMENT_COUNT = (
        "VIEW-7",
        "a new shape has the same number of elements, and at most one unambiguous -1",
        DOCUMENTED,
    )
    BROADCAST = "ELEMENT-1", "operand shapes broadcast together", DOCUMENTED
    FITS_DESTINATION = "WRITE-1", "the operands of a write broadcast to the destination's shape", DOCUMENTED
    NO_NEGATIVE_SIZE = "CREATE-1", "no size of a new or resized tensor is negative"


def wrap_dim(dim: int, rank: int) -> int:
    span = max(rank, 1)
    ShapeRule.DIM.require(-span <= dim < span, dim=dim, rank=rank)
    return dim % span


def wrap_dims(dims: int | Sequence[int], rank: int) -> Sizes:
    dims = (dims,) if isinstance(dims, int) else dims
    wrapped = tuple(wrap_dim(dim, rank) for dim in dims)
    ShapeRule.DISTINCT_DIMS.require(len(set(wrapped)) == len(wrapped), dims=tuple(dims))
    return wrapped


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeRule.BROADCAST.error(shapes=shapes) from None


def require_fit(destination: Sizes, source: Sizes) -> None:
    """Raise InvalidArgument unless the shape `source` broadcasts to the shape `destination`."""
    pairs = zip(destination[::-1], source[::-1], strict=False)
    fits = len(source) <= len(destination) and all(extent in (1, wanted) for wanted, extent in pairs)
    ShapeRule.FITS_DESTINATION.require(fits, destination=destination, source=source)


def _axis_order(shape: Sizes, operand_strides: Sequence[Sizes]) -> list[int]:
    """Return the axes from smallest to largest stride. If operands disagree, the earlier operand decides."""

    def compare(first: int, second: int) -> int:
        for strides in operand_strides:
            if strides[first] == 0 or strides[second] == 0:
                continue
            if strides[first] != strides[second]:
                return strides[first] - strides[second]
            if shape[first] > shape[second]:
                return 1
        return 0

    # The comparison is not transitive, so the result depends on this being an insertion sort.
    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):
        moving = start
        for earlier in reversed(range(start)):
            verdict = compare(order[earlier], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
    return order


def preserved_strides(shape: Sizes, strides: Sizes) -> Sizes:
    """Return the strides that `clone` gives the copy of a tensor with this shape and these strides."""
    if is_dense(shape, strides):
        return strides
    return strides_in_order(shape, _axis_order(shape, [strides]), skip_empty=True)


def elementwise_strides(shape: Sizes, operands: Sequence[Geometry]) -> Sizes:
    """Return the strides of an element-wise result, given the shape and strides of each operand."""
    if all(operand_shape == shape for operand_shape, _ in operands):
        for memory_format in ("contiguous_format", "channels_last"):
            if all(is_contiguous(shape, strides, memory_format) for _, strides in operands):
                return format_strides(shape, memory_format)
        if is_dense(*operands[0]) and len(set(operands)) == 1:
            return operands[0][1]

    def broadcast(operand_shape: Sizes, strides: Sizes) -> Sizes:
        added = len(shape) - len(operand_shape)
        kept = zip(operand_shape, shape[added:], strides, strict=True)
        return (0,) * added + tuple(stride if had == has else 0 for had, has, stride in kept)

    order = _axis_order(shape, [broadcast(*operand) for operand in operands])
    return strides_in_order(shape, order, skip_empty=order == sorted(order, reverse=True))


def resolve_shape(requested: Sizes, count: int) -> Sizes:
    known = math.prod(extent for extent in requested if extent != -1)
    shape = tuple(count // known if extent == -1 and known else extent for extent in requested)
    valid = requested.count(-1) <= 1 and min(shape, default=0) >= 0 and math.prod(shape) == count
    ShapeRule.ELEMENT_COUNT.require(valid, shape=requested, elements=count)
    return shape


def view_strides(shape: Sizes, strides: Sizes, new_shape: Sizes) -> Sizes | None:
    """Return the strides with which a tensor can be viewed as `new_shape`, or None if a copy is needed."""
    if not shape:
        return (1,) * len(new_shape)
    if 0 in shape:
        return strides if shape == new_shape else format_strides(new_shape)
    # A run is a stretch of axes that steps through memory evenly: (element count, unit stride).
    runs = [(shape[-1], strides[-1])]
    for extent, stride in zip(shape[-2::-1], strides[-2::-1], strict=True):
        count, unit = runs[-1]
        if extent == 1 or stride == count * unit:
            runs[-1] = (count * extent, unit)
        else:
            runs.append((extent, stride))
    remaining = list(new_shape)
    result = []
    for count, unit in runs:
        covered = 1
        while remaining and (covered < count or remaining[-1] == 1):
            result.append(covered * unit)
            covered *= remaining.pop()
        if covered != count:
            return None
    return tuple(reversed(result))
