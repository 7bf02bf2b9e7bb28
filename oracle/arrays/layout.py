"""Moving an array between layouts such as NCHW, NHWC and NCHW4c."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stridewise.case.layouts import Axis, parse_layout
from stridewise.oracle.arrays.accumulation import Array, DType, is_floating, narrow
from stridewise.oracle.arrays.arguments import Checks
from stridewise.oracle.errors import OWN, Rule
from stridewise.oracle.limits import check_size

Layout = tuple[Axis, ...]


class LayoutRule(Rule):
    TYPES = "LAYOUT-1", "input is a numeric array, and pad_value is a number that its dtype can hold", OWN
    SYNTAX = (
        "LAYOUT-2",
        "src and dst are strings of distinct capital letters, with at most one block such as 4c for each "
        "letter",
        OWN,
    )
    AXES = "LAYOUT-3", "src and dst have the same capital letters", OWN
    RANK = "LAYOUT-4", "input has one axis for each capital letter and each block of src", OWN
    BLOCK = "LAYOUT-5", "the extent of each block axis of input is the factor that src gives it", OWN


def layout_transform(input: ArrayLike, src: str, dst: str, pad_value: float = 0) -> Array:
    """Copy `input`, whose axes `src` names, into the layout `dst`.

        from NCHW to NCHW4c: result[n, c // 4, h, w, c % 4] = input[n, c, h, w]

    A last block that is not full is filled with `pad_value`. Removing a block keeps that padding, since
    the layout does not record the first extent.
    """
    array, source, target, fill = _check_layouts(input, src, dst, pad_value)
    names = [axis.name for axis in target if axis.factor is None]
    return _block(_unblock(array, source, names), names, target, fill)


def _unblock(array: Array, layout: Layout, names: list[str]) -> Array:
    """Merge each block into its axis, and put the axes in the order of `names`."""
    extents = dict.fromkeys(names, 1)
    for axis, extent in zip(layout, array.shape, strict=True):
        extents[axis.name] *= extent
    order = [layout.index(axis) for axis in _blocks_beside_their_axes(layout, names)]
    return array.transpose(order).reshape(list(extents.values()))


def _block(plain: Array, names: list[str], layout: Layout, fill: Array) -> Array:
    factors = dict.fromkeys(names, 1) | {axis.name: axis.factor for axis in layout if axis.factor}
    blocks = {name: -(-extent // factors[name]) for name, extent in zip(names, plain.shape, strict=True)}
    padded_shape = tuple(blocks[name] * factors[name] for name in names)
    axes = _blocks_beside_their_axes(layout, names)
    split_shape = [axis.factor or blocks[axis.name] for axis in axes]
    check_size(split_shape)
    padded = plain
    if padded_shape != plain.shape:
        padded = np.full(padded_shape, fill)
        padded[tuple(map(slice, plain.shape))] = plain
    return padded.reshape(split_shape).transpose([axes.index(axis) for axis in layout]).copy()


def _blocks_beside_their_axes(layout: Layout, names: list[str]) -> list[Axis]:
    return sorted(layout, key=lambda axis: (names.index(axis.name), axis.factor is not None))


def _check_layouts(input: Any, src: str, dst: str, pad_value: Any) -> tuple[Array, Layout, Layout, Array]:
    checks = Checks(LayoutRule.TYPES)
    array, fill = checks.array("input", input), checks.array("pad_value", pad_value)
    if array is not None and fill is not None:
        fill = _as_element(fill, array.dtype)
        if fill is None:
            checks.require(LayoutRule.TYPES, False, pad_value=pad_value, dtype=array.dtype)
    source, target = _parse(checks, "src", src), _parse(checks, "dst", dst)
    if source and target:
        same_axes = {axis.name for axis in source} == {axis.name for axis in target}
        checks.require(LayoutRule.AXES, same_axes, src=src, dst=dst)
    if source and array is not None:
        values = {"input_shape": array.shape, "src": src}
        if checks.require(LayoutRule.RANK, array.ndim == len(source), **values):
            whole_blocks = all(axis.factor in (None, n) for axis, n in zip(source, array.shape, strict=True))
            checks.require(LayoutRule.BLOCK, whole_blocks, **values)
    checks.finish()
    assert array is not None
    assert fill is not None
    return array, source, target, fill


def _parse(checks: Checks, name: str, text: str) -> Layout:
    try:
        return parse_layout(text)
    except ValueError:
        checks.require(LayoutRule.SYNTAX, False, **{name: repr(text)})
        return ()


@np.errstate(all="ignore")
def _as_element(value: Array, dtype: DType) -> Array | None:
    """`value` as a scalar of `dtype`. Floats may be rounded; integers must be held exactly."""
    if value.ndim or (value.dtype.kind == "c" and dtype.kind != "c"):
        return None
    element = narrow(value.reshape(1), dtype).reshape(())
    return element if is_floating(dtype) or dtype.kind == "c" or element.item() == value.item() else None


RULES: dict[str, type[Rule]] = {"layout_transform": LayoutRule}
