"""Where a tensor's elements lie in its buffer."""

import math
from typing import NamedTuple

from stridewise.oracle.model.geometry import CHANNELS_LAST_ORDER, Sizes, format_strides, strides_in_order
from stridewise.strategies.choices import Choices

_CHANNELS_LAST = {len(order): order for order in CHANNELS_LAST_ORDER.values()} | {3: (1, 2, 0)}
_KINDS = {
    "plain": 8,
    "offset": 2,
    "channels_last": 4,
    "permuted": 3,
    "gapped": 4,
    "broadcast": 2,
    "windowed": 1,
}


class Placement(NamedTuple):
    offset: int
    strides: Sizes
    buffer_size: int
    owns_storage: bool


def plain(shape: Sizes) -> Placement:
    return Placement(0, format_strides(shape), math.prod(shape), True)


def _order(choices: Choices, kind: str, rank: int) -> Sizes:
    if kind == "channels_last" and rank in _CHANNELS_LAST:
        return _CHANNELS_LAST[rank]
    shuffled = kind in ("permuted", "channels_last") or (kind != "offset" and choices.chance(30))
    return (choices.permutation(rank) if shuffled else tuple(range(rank)))[::-1]


def draw_placement(choices: Choices, shape: Sizes, *, writable: bool = False) -> Placement:
    """Unless it is to be `writable`, several elements may share an address."""
    kind = choices.weighted(_KINDS)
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
            parent[axis] = parent[axis] * steps[axis] + spare
    strides = tuple(s * step for s, step in zip(strides_in_order(tuple(parent), order), steps, strict=True))
    size = math.prod(parent)
    if kind == "windowed":
        strides = tuple(choices.integer(1, 4) for _ in shape)
        size = 1 + sum((extent - 1) * stride for extent, stride in zip(parent, strides, strict=True))
    if kind in ("channels_last", "permuted") and not choices.chance(25):
        return Placement(0, strides, math.prod(shape), True)
    offset = choices.pick((1, 2, 3, 5, 8, 17) if kind == "offset" else (0, 0, 1, 3, 8))
    return Placement(offset, strides, offset + size + choices.pick((0, 2)), False)
