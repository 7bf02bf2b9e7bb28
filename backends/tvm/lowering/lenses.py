"""Expresses views, and writes through them, with Relax's immutable values.

A *lens* is one view operation, such as a slice. `get` computes the view from its parent tensor, and `put`
computes the parent as it is after a write to the view.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stridewise.backends.tvm.lowering.graph import Expr, call_kernel, elementwise, positions, scalar
from stridewise.case.dtypes import Array, numpy_dtype


class Lens(NamedTuple):
    """One view operation, such as a slice, and its argument. The function `get` applies it to a tensor."""

    kind: Literal["reshape", "permute", "slice", "bitcast", "expand", "windows", "take", "empty"]
    argument: Any


def is_one_to_one(chain: Sequence[Lens]) -> bool:
    """Is it certain that this chain of view operations repeats no element, as an expand would?"""
    return all(lens.kind in ("reshape", "permute", "slice", "bitcast") for lens in chain)


def get(parent: Expr, lens: Lens) -> Expr:
    match lens:
        case "reshape", shape:
            return parent.reshape(shape)
        case "permute", axes:
            # Not Expr.permute: TVM should get the operator that the program asked for, even if nothing moves.
            return parent.call("permute_dims", list(axes), shape=[parent.shape[axis] for axis in axes])
        case "slice", cuts:
            return _slice(parent, cuts)
        case "bitcast", dtype:
            return _bitcast(parent, dtype)
        case "expand", shape:
            return parent.broadcast(shape)
        case "windows", (shape, axis, size, step):
            return call_kernel("sliding_windows", parent, axis, size, step, shape=shape, dtype=parent.dtype)
        case "take", addresses:
            return _take(parent, addresses)
    empty: Expr = lens.argument  # a view without elements reads nothing from its parent
    return empty


def put(parent: Expr, chain: Sequence[Lens], new: Expr) -> Expr:
    """Return `parent` with `new` written into the view that the operations in `chain` make of `parent`."""
    if not chain:
        return new
    first, *rest = chain
    if rest:
        new = put(get(parent, first), rest, new)
    match first:
        case "permute", axes:
            return new.permute(np.argsort(axes).tolist())
        case "slice", cuts:
            (axis, kept), *others = cuts.items()
            if others:  # slice_scatter takes one axis at a time
                new = put(_slice(parent, {axis: kept}), [Lens("slice", dict(others))], new)
            return parent.call("slice_scatter", new, kept.start, kept.stop, kept.step, axis=axis)
        case "bitcast", _:
            return _bitcast(new, parent.dtype)
    return new.reshape(parent.shape)


def _slice(x: Expr, cuts: Mapping[int, range]) -> Expr:
    shape = [len(cuts[axis]) if axis in cuts else extent for axis, extent in enumerate(x.shape)]
    bounds = zip(*((kept.start, kept.stop, kept.step) for kept in cuts.values()), strict=True)
    return x.call("strided_slice", list(cuts), *map(list, bounds), shape=shape)


def _bitcast(x: Expr, dtype: str) -> Expr:
    if x.dtype == dtype:
        return x
    old, new = numpy_dtype(x.dtype).itemsize, numpy_dtype(dtype).itemsize
    shape = x.shape if old == new else (*x.shape[:-1], x.shape[-1] * old // new)
    return call_kernel("bitcast", x, dtype, shape=shape, dtype=dtype)


def _take(flat: Expr, addresses: Array) -> Expr:
    return flat.call("take", positions(addresses), axis=0, shape=addresses.shape)


def scatter(flat: Expr, addresses: Array, new: Expr, *, changes_win: bool) -> Expr:
    """Return the vector `flat` with the elements of `new` written at `addresses`.

    If several elements of `new` have one address, the first is stored. With `changes_win`, one that differs
    from the old value at that address is stored instead.
    """
    addresses, new = addresses.ravel(), new.reshape((new.size,))
    distinct, first = np.unique(addresses, return_index=True)
    if distinct.size == addresses.size:
        return flat.call("scatter_elements", positions(addresses), new)
    if not changes_win:
        return flat.call("scatter_elements", positions(distinct), _take(new, first))
    # The elements that change nothing go to a spare place at the end, which is then cut off.
    old, bits = _take(flat, addresses), f"int{8 * numpy_dtype(new.dtype).itemsize}"
    changed = elementwise("not_equal", _bitcast(new, bits), _bitcast(old, bits), dtype="bool")
    index = elementwise("where", changed, positions(addresses), scalar(flat.size, "int64"))
    longer = flat.call("nn.pad", [0, 1], shape=(flat.size + 1,))
    return _slice(longer.call("scatter_elements", index, new), {0: range(flat.size)})
