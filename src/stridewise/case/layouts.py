"""Parses layout strings, such as NCHW and OIHW4i4o."""

import re
from typing import NamedTuple

_AXIS = re.compile(r"([A-Z])|([1-9][0-9]*)([a-z])")


class Axis(NamedTuple):
    """One axis of a layout string. `C` is Axis("C", None), and its inner block `4c` is Axis("C", 4)."""

    name: str
    factor: int | None


def plain_layout(leading: str, rank: int) -> str:
    """Return PyTorch's order of axes, such as NCHW for the leading axes "NC" and two spatial ones."""
    return leading + "DHW"[-rank:]


def parse_layout(text: str) -> tuple[Axis, ...]:
    if not isinstance(text, str) or not text or _AXIS.sub("", text):
        raise ValueError(f"{text!r} is not a layout: expected capitals and blocks such as 4c")
    axes = tuple(
        Axis(primal, None) if primal else Axis(block.upper(), int(factor))
        for primal, factor, block in _AXIS.findall(text)
    )
    primals = [axis.name for axis in axes if axis.factor is None]
    blocks = [axis.name for axis in axes if axis.factor is not None]
    if len(set(primals)) < len(primals) or len(set(blocks)) < len(blocks):
        raise ValueError(f"layout {text!r} names an axis twice")
    if not set(blocks) <= set(primals):
        raise ValueError(f"layout {text!r} has a block without its capital letter")
    return axes
