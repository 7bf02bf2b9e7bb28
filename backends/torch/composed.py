"""Operations that torch.nn.functional lacks, and two custom operators. Scripts quote them."""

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


def unfold_1d(x: Tensor, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    return F.unfold(pad_sides(x, padding).unsqueeze(-2), (1, *kernel), (1, *dilation), 0, (1, *stride))


def unfold_2d(x: Tensor, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    return F.unfold(pad_sides(x, padding), kernel, dilation, 0, stride)


def unfold_3d(x: Tensor, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    x, lead = pad_sides(x, padding), x.dim() - 3
    for axis in range(3):
        span = dilation[axis] * (kernel[axis] - 1) + 1
        x = x.unfold(lead + axis, span, stride[axis])[..., :: dilation[axis]]
    taps_first = x.permute(*range(lead), -3, -2, -1, -6, -5, -4).clone(memory_format=torch.contiguous_format)
    return taps_first.flatten(-3).flatten(-5, -2)


def fold_1d(x: Tensor, size: Ints, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    row = F.fold(x, (1, size[0] + sum(padding[0])), (1, *kernel), (1, *dilation), 0, (1, *stride))
    return crop_sides(row.squeeze(-2), padding)


def fold_2d(x: Tensor, size: Ints, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    padded = [size[axis] + sum(padding[axis]) for axis in range(2)]
    return crop_sides(F.fold(x, padded, kernel, dilation, 0, stride), padding)


def fold_3d(x: Tensor, size: Ints, kernel: Ints, dilation: Ints, padding: Pairs, stride: Ints) -> Tensor:
    """Compute a 3-D fold as two 2-D ones: first over height and width, and then along the depth."""
    depth, *plane = [size[axis] + sum(padding[axis]) for axis in range(3)]
    windows = (depth - dilation[0] * (kernel[0] - 1) - 1) // stride[0] + 1
    taps = kernel[1] * kernel[2]
    x = x.unflatten(-1, (windows, x.shape[-1] // windows)).unflatten(-3, (x.shape[-2] // taps, taps))
    planes = F.fold(x.transpose(-3, -2).flatten(-4, -2), plane, kernel[1:], dilation[1:], 0, stride[1:])
    rows = planes.unflatten(-3, (planes.shape[-3] // windows, windows)).flatten(-3)
    volume = F.fold(rows, (depth, plane[0] * plane[1]), (kernel[0], 1), (dilation[0], 1), 0, (stride[0], 1))
    return crop_sides(volume.unflatten(-1, plane), padding)


def split_block(x: Tensor, dim: int, factor: int, pad_value: float) -> Tensor:
    if x.shape[dim] % factor:
        x = F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, -x.shape[dim] % factor], value=pad_value)
    return x.unflatten(dim, (x.shape[dim] // factor, factor))


def operator_name(name: str) -> str:
    """Prefix a custom operator's name with this module's, so that a script's copy does not clash with it."""
    return __name__.replace(".", "_").strip("_") + "::" + name


def with_contiguous_result(operator: Any) -> Any:
    operator.register_fake(lambda x: x.new_empty(x.shape))
    return operator


@with_contiguous_result
@torch.library.custom_op(  # type: ignore[untyped-decorator]
    operator_name("copy"), mutates_args=(), schema="(Tensor x) -> Tensor"
)
def custom_copy(x: Tensor) -> Tensor:
    return x.new_empty(x.shape).copy_(x)


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    operator_name("shift_"), mutates_args=["x"], schema="(Tensor(a!) x, Tensor source) -> ()"
)
def custom_shift_(x: Tensor, source: Tensor) -> None:
    """Set x[..., i] = source[..., i - 1] in a loop, which goes wrong if a compiler lets the two alias."""
    for i in range(1, x.shape[-1]):
        x[..., i] = source[..., i - 1].clone()
