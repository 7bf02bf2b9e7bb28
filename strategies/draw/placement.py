"""Draws a placement, which says where a tensor's elements lie in its buffer: its offset and its strides."""

import math
from typing import NamedTuple

from stridewise.case.strides import CHANNELS_LAST_ORDER, Sizes, format_strides, reach, strides_in_order
from stridewise.strategies.draw.choices import Choices

_CHANNELS_LAST = {len(order): order for order in CHANNELS_LAST_ORDER.values()} | {3: (1, 2, 0)}
_KINDS = {"plain": 7, "offset": 3, "channels_last": 4, "permuted": 3, "gapped": 6}
_KINDS |= {"broadcast": 2, "windowed": 1}  # these repeat addresses


class InputPlacement(NamedTuple):
    offset: int
    strides: Sizes
    buffer_size: int
    owns_storage: bool


def plain(shape: Sizes) -> InputPlacement:
    """Return the placement of a contiguous tensor that fills its buffer."""
    return InputPlacement(0, format_strides(shape), math.prod(shape), True)


def _order(choices: Choices, kind: str, rank: int) -> Sizes:
    """Draw the order of the axes in memory, from the innermost outwards."""
    if kind == "permuted":
        kind = choices.pick(("transposed", "column-major", "permuted", "permuted"))
    elif kind not in ("offset", "channels_last"):
        kind = choices.weighted({"row-major": 6, "channels_last": 2, "permuted": 2})
    if kind == "channels_last" and rank in _CHANNELS_LAST:
        return _CHANNELS_LAST[rank]
    axes = tuple(range(rank))
    if kind in ("permuted", "channels_last"):
        return choices.permutation(rank)[::-1]
    if kind == "transposed":
        return (*axes[-2:], *axes[:-2][::-1])
    return axes if kind == "column-major" else axes[::-1]


def draw_placement(
    choices: Choices, shape: Sizes, *, writable: bool = False, kind: str | None = None
) -> InputPlacement:
    """Draw an offset and strides. Unless the tensor is `writable`, elements may share an address."""
    placement = _place(choices, shape, kind or choices.weighted(_KINDS), writable)
    if 1 not in shape or 0 in shape or not choices.chance(20):
        return placement
    # Arbitrary strides on axes of size 1 mislead a kernel that infers a memory format from them.
    pairs = zip(shape, placement.strides, strict=True)
    strides = tuple(choices.pick((s, 1, 2, placement.buffer_size)) if n == 1 else s for n, s in pairs)
    return placement._replace(strides=strides, owns_storage=False)


def _place(choices: Choices, shape: Sizes, kind: str, writable: bool) -> InputPlacement:
    if kind == "plain":
        return plain(shape)
    if writable and kind in ("broadcast", "windowed"):
        kind = "gapped"
    order = _order(choices, kind, len(shape))
    # The tensor is cut from a dense parent, which is wider than it on the gapped axes.
    parent, steps = [max(extent, 1) for extent in shape], [1] * len(shape)
    if kind in ("gapped", "broadcast") and shape:
        for axis in {choices.pick(order) for _ in range(choices.pick((1, 1, 2, 3)))}:
            steps[axis] = 0 if kind == "broadcast" else choices.pick((2, 1, 1, 2, 3))
            spare = choices.pick((0, 1, 2)) + (steps[axis] == 1) if steps[axis] else 1
            if steps[axis] == 1 and axis == order[0] and choices.chance(25):  # rows padded to whole vectors
                spare = 4 - parent[axis] % 4
            parent[axis] = parent[axis] * steps[axis] + spare
    strides = tuple(s * step for s, step in zip(strides_in_order(tuple(parent), order), steps, strict=True))
    size = math.prod(parent)
    if kind == "windowed":
        strides = tuple(choices.integer(1, 4) for _ in shape)
        size = reach(tuple(parent), strides)
    if kind in ("channels_last", "permuted") and not choices.chance(25):
        return InputPlacement(0, strides, math.prod(shape), True)
    offset = choices.pick((1, 2, 3, 4, 5, 8, 16, 17) if kind == "offset" else (0, 0, 1, 3, 8))
    return InputPlacement(offset, strides, offset + size + choices.pick((0, 2)), False)
