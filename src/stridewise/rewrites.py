"""Drop-in `unfold` and `fold` for PyTorch, made of operations that XLA lowers.

torch_xla runs `im2col` and `col2im` on the CPU. These use only padding, slices, stacks, reshapes and sums,
and so do their gradients. Nothing is multiplied, so an inf or a NaN stays where it is.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

__all__ = ["Fold", "Unfold", "fold", "unfold"]

Size2d = int | Sequence[int]

_INTEGER_TYPES = (int, Integral, torch.SymInt, Tensor)
_HALF_DTYPES = (torch.float16, torch.bfloat16)
_DTYPES = (*_HALF_DTYPES, torch.float32, torch.float64, torch.complex64, torch.complex128, torch.bool)
# Columns have the shape (..., C, kernel height, kernel width, windows down, windows across). An axis of
# taps is always added or removed just after the channels.
_HEIGHT, _WIDTH = -2, -1


class _WindowAxis(NamedTuple):
    """How windows slide along one spatial axis of the image.

    Kernel element (or *tap*) `k` of window `w` lies on element `w * stride + k * dilation` of the padded
    axis.
    """

    dim: int
    extent: int
    padding: int
    kernel: int
    dilation: int
    stride: int
    windows: int
    # Fields rather than properties, which Dynamo cannot trace on a NamedTuple in PyTorch 2.9.
    padded: int
    is_tiled: bool  # The windows lie side by side, so that a reshape separates them.


def unfold(
    input: Tensor, kernel_size: Size2d, dilation: Size2d = 1, padding: Size2d = 0, stride: Size2d = 1
) -> Tensor:
    """Do as `torch.nn.functional.unfold`: turn (N, C, H, W) into (N, C * kernel area, windows)."""
    _check_input("unfold", input, unbatched_rank=3)
    height, width = _axes(input.shape[-2:], kernel_size, dilation, padding, stride)
    *batch, channels = input.shape[:-2]
    columns = input
    for axis in (width, height):
        columns = _pad(columns, axis.dim, axis.padding, axis.padding)
        columns = _split_windows(columns, axis, taps_dim=len(batch) + 1)
    if height.is_tiled and width.is_tiled:
        # Nothing need have been copied so far, and the result must not alias the input.
        columns = columns.clone(memory_format=torch.contiguous_format)
    rows = channels * height.kernel * width.kernel
    return columns.reshape(*batch, rows, height.windows * width.windows).contiguous()


def fold(
    input: Tensor,
    output_size: Size2d,
    kernel_size: Size2d,
    dilation: Size2d = 1,
    padding: Size2d = 0,
    stride: Size2d = 1,
) -> Tensor:
    """`torch.nn.functional.fold`: sum the columns of (N, C * kernel area, windows) into (N, C, H, W)."""
    _check_input("fold", input, unbatched_rank=2)
    height, width = _axes(_pair("output_size", output_size, 1), kernel_size, dilation, padding, stride)
    *batch, rows, windows = input.shape
    area = height.kernel * width.kernel
    if rows % area:
        raise RuntimeError(f"fold expects a multiple of the kernel's {area} elements as rows, got {rows}")
    if windows != height.windows * width.windows:
        raise RuntimeError(f"fold expects {height.windows} * {width.windows} windows, got {windows}")
    image = input.reshape(*batch, rows // area, height.kernel, width.kernel, height.windows, width.windows)
    if input.dtype in _HALF_DTYPES and not (height.is_tiled and width.is_tiled):
        image = image.float()
    for axis in (height, width):
        image = _merge_windows(image, axis, taps_dim=len(batch) + 1)
        image = _slice(image, axis.dim, axis.padding, axis.extent, 1)
    # Every sum starts at zero, as in PyTorch. This also makes a copy where nothing else did.
    return (image + image.new_zeros(())).to(input.dtype).contiguous()


# torch.fx then records one call, as it does for PyTorch's, instead of tracing the checks of shapes.
torch.fx.wrap("unfold")
torch.fx.wrap("fold")


class Unfold(torch.nn.Unfold):  # type: ignore[misc]
    """`torch.nn.Unfold`, computed by `unfold`."""

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(torch.nn.Fold):  # type: ignore[misc]
    """`torch.nn.Fold`, computed by `fold`."""

    def forward(self, input: Tensor) -> Tensor:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


def _split_windows(image: Tensor, axis: _WindowAxis, taps_dim: int) -> Tensor:
    """Replace one axis of a padded image by an axis of windows, and add an axis of taps at `taps_dim`."""
    dim, kernel, dilation, stride, windows = axis.dim, axis.kernel, axis.dilation, axis.stride, axis.windows
    if axis.is_tiled:
        split = _slice(image, dim, 0, windows * kernel, 1).unflatten(dim, (windows, kernel))
        return split.movedim(dim, taps_dim)
    # One slice for each tap or one for each window: whichever makes the smaller graph.
    if kernel <= windows:
        by_tap = [_slice(image, dim, k * dilation, windows, stride) for k in range(kernel)]
        return torch.stack(by_tap, taps_dim)
    by_window = [_slice(image, dim, w * stride, kernel, dilation) for w in range(windows)]
    return torch.stack(by_window, taps_dim).transpose(taps_dim, dim)


def _merge_windows(columns: Tensor, axis: _WindowAxis, taps_dim: int) -> Tensor:
    """Sum the taps of all windows into one axis of a padded image: the adjoint of `_split_windows`."""
    dim, kernel, dilation, stride, windows = axis.dim, axis.kernel, axis.dilation, axis.stride, axis.windows
    if axis.is_tiled:
        joined = columns.movedim(taps_dim, dim).flatten(dim - 1, dim)
        return _pad(joined, dim, 0, axis.padded - windows * kernel)
    if kernel > windows:
        # The sum is symmetric in taps and windows, so it loops over whichever are fewer.
        columns, dilation, stride = columns.transpose(taps_dim, dim), stride, dilation
    spread = _spread(columns, dim, stride)
    room = axis.padded - spread.shape[dim]
    terms = (
        _pad(tap, dim, k * dilation, room - k * dilation) for k, tap in enumerate(spread.unbind(taps_dim))
    )
    return functools.reduce(operator.add, terms)


def _slice(tensor: Tensor, dim: int, start: int, count: int, step: int) -> Tensor:
    if count == tensor.shape[dim]:
        return tensor
    return tensor[..., start : start + (count - 1) * step + 1 : step, *[slice(None)] * (-dim - 1)]


def _pad(tensor: Tensor, dim: int, before: int, after: int) -> Tensor:
    if before == after == 0:
        return tensor
    return torch.nn.functional.pad(tensor, (0, 0) * (-dim - 1) + (before, after))


def _spread(tensor: Tensor, dim: int, step: int) -> Tensor:
    """Insert `step - 1` zeros between neighbouring elements along `dim`."""
    count = tensor.shape[dim]
    if step == 1 or count == 1:
        return tensor
    spaced = _pad(tensor.unsqueeze(dim), dim, 0, step - 1).flatten(dim - 1, dim)
    return _slice(spaced, dim, 0, (count - 1) * step + 1, 1)


def _check_input(name: str, input: Tensor, unbatched_rank: int) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name} expects a Tensor, got {type(input).__name__}")
    if input.dim() - unbatched_rank not in (0, 1) or 0 in input.shape[-unbatched_rank:]:
        raise RuntimeError(
            f"{name} expects {unbatched_rank} non-empty dimensions after an optional batch, "
            f"got the shape {tuple(input.shape)}"
        )
    if input.dtype not in _DTYPES:
        raise NotImplementedError(f"{name} is not implemented for {input.dtype}")


def _pair(name: str, value: Any, least: int) -> tuple[int, ...]:
    entries = tuple(value) if isinstance(value, Iterable) else (value, value)
    if any(isinstance(entry, bool) or not isinstance(entry, _INTEGER_TYPES) for entry in entries):
        raise TypeError(f"{name} must be an int or a pair of ints, got {value!r}")
    pair = tuple(operator.index(entry) for entry in entries)
    if len(pair) != 2 or min(pair) < least:
        raise RuntimeError(f"{name} must be an int or a pair of ints, at least {least}, got {value!r}")
    return pair


def _axes(
    extents: Sequence[int], kernel_size: Size2d, dilation: Size2d, padding: Size2d, stride: Size2d
) -> list[_WindowAxis]:
    pairs = (
        _pair("kernel_size", kernel_size, 1),
        _pair("dilation", dilation, 1),
        _pair("padding", padding, 0),
        _pair("stride", stride, 1),
    )
    axes = []
    for dim, extent, k, d, p, s in zip((_HEIGHT, _WIDTH), extents, *pairs, strict=True):
        windows = (extent + 2 * p - d * (k - 1) - 1) // s + 1
        if windows < 1:
            raise RuntimeError(
                f"kernel_size={kernel_size} with dilation={dilation} does not fit into the size "
                f"{tuple(extents)} with padding={padding}"
            )
        # With one tap the dilation is unused, and with one window the stride. Pick ones that allow a reshape.
        d, s = d if k > 1 else 1, s if windows > 1 else k
        axes.append(_WindowAxis(dim, extent, p, k, d, s, windows, extent + 2 * p, is_tiled=s == k and d == 1))
    return axes
