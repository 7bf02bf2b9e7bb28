"""Writes padding in Relax, in all its modes. A negative amount crops."""

from collections.abc import Sequence

from stridewise.backends.tvm.lowering.graph import Ints, Number, element
from stridewise.backends.tvm.lowering.ops import copies, views
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.strides import format_strides, suggested_format


def _cropped(input: Mutable, edges: Sequence[tuple[int, int]]) -> Mutable:
    """Return a view of the input without the elements that negative padding removes."""
    cuts = {
        axis: range(max(-before, 0), input.shape[axis] + min(after, 0))
        for axis, (before, after) in enumerate(edges)
        if min(before, after) < 0
    }
    return views.cut(input, cuts)


def pad(input: Mutable, pad: Ints, mode: str, value: Number | None) -> Mutable:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    edges = [(0, 0)] * (input.ndim - len(pairs)) + pairs[::-1]
    shape = tuple(before + n + after for n, (before, after) in zip(input.shape, edges, strict=True))
    if mode == "constant" and max(pad, default=0) <= 0:
        return copies.clone(_cropped(input, edges), "preserve_format")
    keeps_format = mode == "constant" or (mode != "circular" and input.ndim == len(pairs) + 2)
    memory_format = suggested_format(input.shape, input.strides) if keeps_format else "contiguous_format"
    if mode == "circular":
        # PyTorch wraps around what is left after cropping. Relax would wrap around the whole axis.
        input = _cropped(input, edges)
        edges = [(max(before, 0), max(after, 0)) for before, after in edges]
    widths = [width for edge in edges for width in edge]
    fill = 0.0 if value is None else float(element(value, input.dtype))
    padded = input.read().call("nn.pad", widths, mode, fill, shape=shape)
    return fresh(padded, format_strides(shape, memory_format))
