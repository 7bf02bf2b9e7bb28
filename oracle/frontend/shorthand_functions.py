"""Implements functions of PyTorch, such as `hstack` and `meshgrid`, by combining the oracle's operations.

Their first argument, `cls`, is the class oracle.Tensor, which cannot be imported here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.oracle.frontend.calling import CallRule, apply, apply_as_called, loose_sizes, new_tensor
from stridewise.oracle.frontend.creating import arange
from stridewise.oracle.frontend.shorthands import out_of_scope
from stridewise.oracle.frontend.step_log import Handle
from stridewise.oracle.strided.geometry import ShapeRule, broadcast_shapes


def as_oracle_tensor(cls: type[Handle], value: Any) -> Any:
    """Return the value as an oracle tensor, copying it if it is an array or a torch tensor."""
    return value if isinstance(value, cls) else new_tensor(cls, value)


def _with_rank(rank: int, tensor: Any) -> Any:
    """Add axes of size 1 until the tensor has this rank: in front, except that a third axis goes last."""
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(-1 if tensor.ndim == 2 else 0)
    return tensor


def _at_least(rank: int, cls: type[Handle], *tensors: Any) -> Any:
    results = tuple(_with_rank(rank, tensor) for tensor in loose_sizes(tensors))
    return results[0] if len(tensors) == 1 and not isinstance(tensors[0], list | tuple) else results


_cat = partial(apply_as_called, "cat")


def _hstack(cls: type[Handle], tensors: Any) -> Any:
    parts = [_with_rank(1, tensor) for tensor in tensors]
    return _cat(cls, parts, 1 if parts and parts[0].ndim > 1 else 0)


def _vstack(cls: type[Handle], tensors: Any) -> Any:
    return _cat(cls, [_with_rank(2, tensor) for tensor in tensors], 0)


def _dstack(cls: type[Handle], tensors: Any) -> Any:
    return _cat(cls, [_with_rank(3, tensor) for tensor in tensors], 2)


def _column_stack(cls: type[Handle], tensors: Any) -> Any:
    return _cat(cls, [t if t.ndim > 1 else t.reshape(t.numel(), 1) for t in tensors], 1)


def _broadcast_tensors(cls: type[Handle], *tensors: Any) -> tuple[Any, ...]:
    shape = broadcast_shapes(*(tuple(tensor.shape) for tensor in tensors))
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


def _meshgrid(cls: type[Handle], *tensors: Any, indexing: str | None = None) -> tuple[Any, ...]:
    lines = list(loose_sizes(tensors))
    CallRule.ARGUMENT_TYPE.require(indexing in (None, "ij", "xy"), indexing=indexing)
    ShapeRule.RANK.require(all(line.ndim < 2 for line in lines), ranks=[line.ndim for line in lines])
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if axis == own else 1 for axis in range(len(lines))] for own in axes]
    return _broadcast_tensors(cls, *(line.view(shape) for line, shape in zip(lines, shapes, strict=True)))


def _repeat_interleave(cls: type[Handle], input: Any = None, *args: Any, **kwargs: Any) -> Any:
    if input is None or not (args or "repeats" in kwargs):  # the counts alone: their positions are repeated
        counts = kwargs.pop("repeats", input)
        return arange(cls, len(counts), dtype=counts.dtype).repeat_interleave(counts, **kwargs)
    return as_oracle_tensor(cls, input).repeat_interleave(*args, **kwargs)


def _constant_pad_nd(cls: type[Handle], input: Any, pad: Any, value: Any = 0) -> Any:
    return apply(cls, "pad", input=input, pad=pad, value=value)


def _as_tensor(cls: type[Handle], data: Any, dtype: Any = None, device: Any = None) -> Any:
    if not isinstance(data, cls):
        out_of_scope("as_tensor of anything but a tensor")()
    return as_oracle_tensor(cls, data).to(device, dtype)


def _embedding(cls: type[Handle], input: Any, weight: Any, *, max_norm: Any, **for_gradients: Any) -> Any:
    if max_norm is not None:
        out_of_scope("embedding with a max_norm")()
    rows = apply(cls, "index_select", input=weight, dim=0, index=input.reshape(-1))
    return rows.view(*input.shape, *weight.shape[1:])


def _interpolate(
    cls: type[Handle], input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **_: Any
) -> Any:
    extents = input.shape[2:]
    ShapeRule.RANK.require(1 <= len(extents) <= 3 and all(extents), shape=tuple(input.shape))
    CallRule.ARGUMENT_TYPE.require((size is None) != (scale_factor is None), size=size, scale=scale_factor)
    given = scale_factor if size is None else size
    factors = list(given) if isinstance(given, list | tuple) else [given] * len(extents)
    ShapeRule.RANK.require(len(factors) == len(extents), shape=tuple(input.shape), given=given)
    if size is not None:
        factors = [wanted / extent for wanted, extent in zip(factors, extents, strict=True)]
    if mode not in ("nearest", "nearest-exact") or any(factor < 1 or factor % 1 for factor in factors):
        out_of_scope("interpolate, unless it is to the nearest element and by whole factors,")()
    for dim, factor in enumerate(factors, 2):
        input = input.repeat_interleave(int(factor), dim)
    return input


SHORTHAND_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"atleast_{rank}d": partial(_at_least, rank) for rank in (1, 2, 3)},
    "concat": _cat,
    "concatenate": _cat,
    "native_channel_shuffle": partial(apply_as_called, "channel_shuffle"),
    "hstack": _hstack,
    "vstack": _vstack,
    "row_stack": _vstack,
    "dstack": _dstack,
    "column_stack": _column_stack,
    "broadcast_tensors": _broadcast_tensors,
    "meshgrid": _meshgrid,
    "repeat_interleave": _repeat_interleave,
    "constant_pad_nd": _constant_pad_nd,
    "embedding": _embedding,
    "interpolate": _interpolate,
    "as_tensor": _as_tensor,
}
