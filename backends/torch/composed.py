"""What a Case can say and torch.nn.functional cannot, composed from what it can."""

import math
from typing import Any

import torch
import torch.nn.functional as F

Tensor = Any
Ints = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def pad_sides(x: Tensor, padding: Pairs) -> Tensor:
    return F.pad(x, [amount for pair in reversed(padding) for amount in pair])


def crop_sides(x: Tensor, padding: Pairs) -> Tensor:
    for dim, (before, after) in enumerate(padding, -len(padding)):
        x = x.narrow(dim, before, x.shape[dim] - before - after)
    return x.contiguous()


def unfold_nd(x: Tensor, kernel_size: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    x = pad_sides(x, padding)
    if len(kernel_size) == 1:
        return F.unfold(x.unsqueeze(-2), (1, *kernel_size), (1, *dilation), 0, (1, *stride))
    if len(kernel_size) == 2:
        return F.unfold(x, kernel_size, dilation, 0, stride)
    lead = x.dim() - 3
    for axis in range(3):
        span = dilation[axis] * (kernel_size[axis] - 1) + 1
        x = x.unfold(lead + axis, span, stride[axis])[..., :: dilation[axis]]
    taps_first = x.permute(*range(lead), -3, -2, -1, -6, -5, -4).clone(memory_format=torch.contiguous_format)
    return taps_first.flatten(-3).flatten(-5, -2)


def fold_nd(
    x: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints, padding: Pairs, stride: Ints
) -> Tensor:
    size = [output_size[axis] + padding[axis][0] + padding[axis][1] for axis in range(len(padding))]
    if len(size) == 1:
        return crop_sides(
            F.fold(x, (1, *size), (1, *kernel_size), (1, *dilation), 0, (1, *stride)).squeeze(-2), padding
        )
    if len(size) == 2:
        return crop_sides(F.fold(x, size, kernel_size, dilation, 0, stride), padding)
    # Fold each depth tap's planes, then fold along the depth with a plane as one row.
    depth = (size[0] - dilation[0] * (kernel_size[0] - 1) - 1) // stride[0] + 1
    taps = math.prod(kernel_size[1:])
    x = x.unflatten(-1, (depth, x.shape[-1] // depth)).unflatten(-3, (x.shape[-2] // taps, taps))
    planes = F.fold(
        x.transpose(-3, -2).flatten(-4, -2), size[1:], kernel_size[1:], dilation[1:], 0, stride[1:]
    )
    rows = planes.unflatten(-3, (planes.shape[-3] // depth, depth)).flatten(-3)
    volume = F.fold(
        rows, (size[0], size[1] * size[2]), (kernel_size[0], 1), (dilation[0], 1), 0, (stride[0], 1)
    )
    return crop_sides(volume.unflatten(-1, size[1:]), padding)


def transform_layout(x: Tensor, src: list[str], dst: list[str], pad_value: float = 0) -> Tensor:
    """An axis is a capital such as "C", or a block such as "4c"."""
    names = [axis for axis in src if axis.isupper()]
    x = x.permute([src.index(axis) for name in names for axis in with_block(name, src)])
    for dim, name in enumerate(names):
        if len(with_block(name, src)) == 2:
            x = x.flatten(dim, dim + 1)
    for dim in reversed(range(len(names))):
        for block in with_block(names[dim], dst)[1:]:
            factor = int(block[:-1])
            if x.shape[dim] % factor:
                x = F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, -x.shape[dim] % factor], value=pad_value)
            x = x.unflatten(dim, (x.shape[dim] // factor, factor))
    order = [axis for name in names for axis in with_block(name, dst)]
    return x.permute([order.index(axis) for axis in dst]).clone(memory_format=torch.contiguous_format)


def with_block(name: str, layout: list[str]) -> list[str]:
    return [name] + [axis for axis in layout if axis[-1] == name.lower()]
