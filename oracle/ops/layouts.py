"""Implements channel_shuffle, and a helper to change layouts. The pixel shuffles are in arrays/layout.py."""

from stridewise.case.dtypes import Array
from stridewise.case.strides import format_strides, suggested_format
from stridewise.oracle.arrays.layout import layout_transform as transform_array
from stridewise.oracle.errors import Rule
from stridewise.oracle.ops import views
from stridewise.oracle.ops.gradient import Arguments, Gradient, require_gradient
from stridewise.oracle.strided.storage import Strided


class ShuffleRule(Rule):
    GROUPS = "JOIN-7", "channel_shuffle takes 3 axes or more, and a positive groups that divides the second"


def in_layout(values: Array, src: str | None, dst: str | None) -> Array:
    """Convert an array between two layouts, or return it unchanged if one of them is None."""
    return transform_array(values, src, dst) if src and dst else values


def channel_shuffle(input: Strided, groups: int) -> Strided:
    """Interleave `groups` groups of m channels each: result[n, c * groups + g] = input[n, g * m + c]."""
    valid = input.rank > 2 and groups > 0 and input.shape[1] % groups == 0
    ShuffleRule.GROUPS.require(valid, shape=input.shape, groups=groups)
    if not input.count:
        return input.alias()
    grouped = views.unflatten(input, 1, (groups, input.shape[1] // groups))
    values = grouped.array.swapaxes(1, 2).reshape(input.shape)
    strides = format_strides(input.shape, suggested_format(*input.geometry))
    return Strided.holding(values, strides).promised_if_row_major(input)


def _require_channels(arguments: Arguments) -> None:
    require_gradient(arguments["input"].shape[1], "autograd refuses a channel_shuffle of no channels")


GRADIENTS = {"channel_shuffle": Gradient(check=_require_channels)}
