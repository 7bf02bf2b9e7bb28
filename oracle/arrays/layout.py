"""Moving an array between layouts such as NCHW, NHWC and NCHW4c, or between channels and pixels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stridewise.case.layouts import Axis, parse_layout
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.accumulation import Array, DType, is_floating, round_to
from stridewise.oracle.arrays.arguments import Checks
from stridewise.oracle.errors import DOCUMENTED, OWN, Rule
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
    """Copy `input` from the layout `src` into the layout `dst`, such as "NCHW", "NHWC" or "NCHW4c".

        from NCHW to NCHW4c: result[n, c // 4, h, w, c % 4] = input[n, c, h, w]

    "4c" cuts the axis C into blocks of 4, and a last block that is not full is padded with `pad_value`.
    Converting back keeps that padding, since a layout does not record the original extent.
    """
    array, source, target, fill = _check_layouts(input, src, dst, pad_value)
    names = [axis.name for axis in target if axis.factor is None]
    return _block(_unblock(array, source, names), names, target, fill)


def _unblock(array: Array, layout: Layout, names: list[str]) -> Array:
    """Merge each block axis, such as the 4c of NCHW4c, into its main axis, and order the axes by `names`."""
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
    """Return `value` as a scalar of `dtype`, or None if it does not fit. Only floats may be rounded."""
    if value.ndim or (value.dtype.kind == "c" and dtype.kind != "c"):
        return None
    element = round_to(value.reshape(1), dtype).reshape(())
    return element if is_floating(dtype) or dtype.kind == "c" or element.item() == value.item() else None


class ShuffleRule(Rule):
    TYPES = "SHUFFLE-1", "input is a numeric array, and the factor is an integer"
    RANK = "SHUFFLE-2", "input has the shape (*batch, C, H, W)", DOCUMENTED
    FACTOR = "SHUFFLE-3", "the factor is at least 1"
    CHANNELS = "SHUFFLE-4", "for pixel_shuffle, the square of the factor divides C", DOCUMENTED
    PIXELS = "SHUFFLE-5", "for pixel_unshuffle, the factor divides H and W", DOCUMENTED


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Array:
    """Rearrange (*batch, C * r * r, H, W) into (*batch, C, H * r, W * r), where r is the factor.

        result[..., c, h * r + i, w * r + j] = input[..., (c, i, j), h, w]

    There may be any number of batch axes.
    """
    image, r = _check_shuffle(input, "upscale_factor", upscale_factor)
    *batch, channels, height, width = image.shape
    ShuffleRule.CHANNELS.require(channels % (r * r) == 0, channels=channels, upscale_factor=r)
    shape = (*batch, channels // (r * r), height * r, width * r)
    return _regroup(image, (shape[-3], r, r, height, width), (0, 3, 1, 4, 2), shape)


def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Array:
    """Rearrange (*batch, C, H * r, W * r) into (*batch, C * r * r, H, W), where r is the factor.

        result[..., (c, i, j), h, w] = input[..., c, h * r + i, w * r + j]

    It is the inverse of `pixel_shuffle`.
    """
    image, r = _check_shuffle(input, "downscale_factor", downscale_factor)
    *batch, channels, height, width = image.shape
    ShuffleRule.PIXELS.require(height % r == width % r == 0, input_shape=image.shape, downscale_factor=r)
    shape = (*batch, channels * r * r, height // r, width // r)
    return _regroup(image, (channels, height // r, r, width // r, r), (0, 2, 4, 1, 3), shape)


def _regroup(image: Array, split: Sizes, order: Sizes, shape: Sizes) -> Array:
    """Split the last three axes into the five sizes `split`, permute those by `order`, reshape to `shape`."""
    check_size(shape)
    if not image.size:
        return np.empty(shape, image.dtype)
    return image.reshape(-1, *split).transpose(0, *(1 + axis for axis in order)).copy().reshape(shape)


def _check_shuffle(input: object, name: str, value: object) -> tuple[Array, int]:
    checks = Checks(ShuffleRule.TYPES)
    image, factor = checks.array("input", input), checks.integer(name, value)
    if image is not None:
        checks.require(ShuffleRule.RANK, image.ndim >= 3, input_shape=image.shape)
    if factor is not None:
        checks.require(ShuffleRule.FACTOR, factor >= 1, **{name: factor})
    checks.finish()
    assert image is not None
    assert factor is not None
    return image, factor
