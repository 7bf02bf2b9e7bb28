"""Implements the functions of PyTorch that are not also tensor methods, such as `zeros` and `hstack`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.calling import CallRule, loose_sizes, modelled_options, plain, scope_error
from stridewise.oracle.frontend.step_log import active_log
from stridewise.oracle.frontend.tensors import Tensor, apply, apply_as_called, tensor
from stridewise.oracle.strided.geometry import ShapeRule, broadcast_shapes
from stridewise.oracle.strided.promotion import dtype_of, result_dtype


def create(op: str, /, **arguments: Any) -> Any:
    """Run an operation that makes a tensor from numbers alone, such as arange.

    Its step needs an `input` only for the device, and gets the traced function's first input or a dummy.
    """
    log = active_log.get()
    if log and not log.inputs:
        raise UnsupportedOperation(
            "a new tensor needs an input of the traced function to take its device from"
        )
    lender = log.handle_of(log.inputs[0].name) if log else tensor(0)
    return apply(op, input=lender, **modelled_options(arguments))


def _full(size: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    dtype = dtype or dtype_of(plain(fill_value))
    return create("new_full", shape=size, fill_value=fill_value, dtype=dtype, **options)


def _filled(value: int, *sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _full(loose_sizes(sizes) if size is None else size, value, dtype or "float32", **options)


def _arange(start: Any = None, end: Any = None, step: Any = 1, **options: Any) -> Any:
    if end is None:
        start, end = 0, start
    if end is None:
        raise TypeError("arange() takes (end), or (start, end, step)")
    return create("arange", start=0 if start is None else start, end=end, step=step, **options)


def _eye(n: int, m: int | None = None, dtype: Any = None, **options: Any) -> Any:
    return create("eye", n=n, m=n if m is None else m, dtype=dtype or "float32", **options)


def _full_like(input: Any, fill_value: Any, **options: Any) -> Any:
    return apply_as_called("full_like", input, fill_value, **options)


def _zeros_like(input: Any, **options: Any) -> Any:
    return _full_like(input, 0, **options) if modelled_options(options) else apply("zeros_like", input=input)


def _where(condition: Any, input: Any = None, other: Any = None, self: Any = None) -> Any:
    input = self if input is None else input  # PyTorch calls this argument `self` if it is a number
    if input is None or other is None:
        raise scope_error("where without values")
    if isinstance(input, int | float):
        input = _full((), input, result_dtype(input, plain(other)))
    return apply("where", input=input, condition=condition, other=other)


def _relu(input: Any, inplace: bool = False) -> Any:
    return apply("relu_" if inplace else "relu", input=input)


def _dropout(input: Any, p: float = 0.5, training: bool = True, **options: bool) -> Any:
    """Run either F.dropout, whose flag is called `training`, or torch.dropout, which calls it `train`."""
    return apply("dropout", input=input, p=p, training=options.get("train", training))


def as_oracle_tensor(value: Any) -> Any:
    """Return the value as an oracle tensor, copying it if it is an array or a torch tensor."""
    return value if isinstance(value, Tensor) else tensor(value)


def _with_rank(rank: int, tensor: Any) -> Any:
    """Add axes of size 1 until the tensor has this rank: in front, except that a third axis goes last."""
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(-1 if tensor.ndim == 2 else 0)
    return tensor


def _at_least(rank: int, *tensors: Any) -> Any:
    results = tuple(_with_rank(rank, tensor) for tensor in loose_sizes(tensors))
    return results[0] if len(tensors) == 1 and not isinstance(tensors[0], list | tuple) else results


_cat = partial(apply_as_called, "cat")


def _hstack(tensors: Any) -> Any:
    parts = [_with_rank(1, tensor) for tensor in tensors]
    return _cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


def _vstack(tensors: Any) -> Any:
    return _cat([_with_rank(2, tensor) for tensor in tensors], 0)


def _dstack(tensors: Any) -> Any:
    return _cat([_with_rank(3, tensor) for tensor in tensors], 2)


def _column_stack(tensors: Any) -> Any:
    return _cat([t if t.ndim > 1 else t.reshape(t.numel(), 1) for t in tensors], 1)


def _broadcast_tensors(*tensors: Any) -> tuple[Any, ...]:
    shape = broadcast_shapes(*(tuple(tensor.shape) for tensor in tensors))
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


def _meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Any, ...]:
    lines = list(loose_sizes(tensors))
    CallRule.ARGUMENT_TYPE.require(indexing in (None, "ij", "xy"), indexing=indexing)
    ShapeRule.RANK.require(all(line.ndim < 2 for line in lines), ranks=[line.ndim for line in lines])
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    views = []
    for line, own_axis in zip(lines, axes, strict=True):
        views.append(line.view([-1 if axis == own_axis else 1 for axis in range(len(lines))]))
    return _broadcast_tensors(*views)


def _repeat_interleave(input: Any = None, *args: Any, **kwargs: Any) -> Any:
    if input is None or not (args or "repeats" in kwargs):  # given only counts, repeat 0, 1, 2, ...
        counts = kwargs.pop("repeats", input)
        return _arange(len(counts), dtype=counts.dtype).repeat_interleave(counts, **kwargs)
    return as_oracle_tensor(input).repeat_interleave(*args, **kwargs)


def _constant_pad_nd(input: Any, pad: Any, value: Any = 0) -> Any:
    return apply("pad", input=input, pad=pad, value=value)


def _torch_as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    if not isinstance(data, Tensor):
        raise scope_error("as_tensor of anything but a tensor")
    return data.to(device, dtype)


def _embedding(input: Any, weight: Any, *, max_norm: Any, **for_gradients: Any) -> Any:
    if max_norm is not None:
        raise scope_error("embedding with a max_norm")
    rows = apply("index_select", input=weight, dim=0, index=input.reshape(-1))
    return rows.view(*input.shape, *weight.shape[1:])


def _interpolate(
    input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **_: Any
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
        raise scope_error("interpolate, unless it is to the nearest element and by whole factors,")
    for dim, factor in enumerate(factors, 2):
        input = input.repeat_interleave(int(factor), dim)
    return input


# An empty tensor may hold anything, and here holds zeros.
CREATIONS: dict[str, Callable[..., Any]] = {
    "zeros": partial(_filled, 0),
    "empty": partial(_filled, 0),
    "ones": partial(_filled, 1),
    "full": _full,
    "arange": _arange,
    "eye": _eye,
    "zeros_like": _zeros_like,
    "empty_like": _zeros_like,
    "ones_like": lambda input, **options: _full_like(input, 1, **options),
    "full_like": _full_like,
}
SPELLINGS: dict[str, Callable[..., Any]] = {
    **CREATIONS,
    "where": _where,
    "relu": _relu,
    "dropout": _dropout,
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
    "as_tensor": _torch_as_tensor,
}
