"""The array functions as the package exports them: given a Tensor, they are steps of a program."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from stridewise.case.dtypes import Array
from stridewise.case.operations import CONVOLUTIONS
from stridewise.oracle.arrays import convolution, layout, pooling, windows
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.tensors import Tensor, apply, tensor
from stridewise.oracle.strided.rules import (
    ViewRule,
)

_LAYOUTS = ("layout", "kernel_layout")
_PER_AXIS = ("kernel_size", "output_size", "stride", "dilation", "padding", "output_padding")


class ArrayFunction(Protocol):
    @overload
    def __call__(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, input: ArrayLike, *args: Any, **kwargs: Any) -> Array: ...


def _spatial_rank(op: str, arguments: dict[str, Any]) -> int:
    if op in CONVOLUTIONS:
        kernel_layout = arguments.get("kernel_layout")
        weight = arguments["weight"]
        axes = weight.ndim if hasattr(weight, "ndim") else np.ndim(weight)
        return min(max((sum(map(str.isupper, kernel_layout)) if kernel_layout else axes) - 2, 1), 3)
    sized = (arguments.get(name) for name in ("output_size", "kernel_size"))
    return next((len(value) for value in sized if isinstance(value, list | tuple)), 2)


def _step(op: str, arguments: dict[str, Any], rank: int | None = None) -> Tensor:
    """A Step spells out each axis, so that backends can read the rank off it."""
    arguments |= {k: v.tolist() for k, v in arguments.items() if k in _PER_AXIS and isinstance(v, np.ndarray)}
    rank = rank or _spatial_rank(op, arguments)
    if op in CONVOLUTIONS:
        arguments.setdefault("stride", 1)
    for name in ("input", "weight", "bias"):
        if isinstance(arguments.get(name), list | tuple):
            arguments[name] = np.asarray(arguments[name])
    for name in _PER_AXIS:
        value = arguments.get(name)
        if isinstance(value, list | tuple):
            # PyTorch repeats a single entry for convolutions and pools only.
            arguments[name] = tuple(value) * (rank if len(value) == 1 and "fold" not in op else 1)
        elif value is not None:
            arguments[name] = (value,) * rank
    result: Tensor = apply(op, arguments.pop("input"), **arguments)
    return result


def _on_tensors_too(function: Callable[..., Array]) -> ArrayFunction:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        layouts = {name: kwargs.pop(name) for name in _LAYOUTS if name in kwargs}
        on_tensors = any(isinstance(value, Tensor) for value in (*args, *kwargs.values()))
        if not on_tensors and not layouts:
            return function(*args, **kwargs)
        result = _step(function.__name__, {**signature.bind(*args, **kwargs).arguments, **layouts})
        return result if on_tensors else result.numpy()

    return call


unfold = _on_tensors_too(windows.unfold)
fold = _on_tensors_too(windows.fold)
conv = _on_tensors_too(convolution.conv)
conv_transpose = _on_tensors_too(convolution.conv_transpose)
max_pool = _on_tensors_too(pooling.max_pool)
avg_pool = _on_tensors_too(pooling.avg_pool)
layout_transform = _on_tensors_too(layout.layout_transform)


def zeros_like(input: Tensor) -> Tensor:
    """Zeros with the shape, dtype and stride order of `input`."""
    result: Tensor = apply("zeros_like", input)
    return result


def _relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else input.relu()


def _on_images(function: ArrayFunction) -> Callable[..., Tensor]:
    """PyTorch's unfold and fold are 2-D only."""

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        lengths = [len(value) for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)]
        ViewRule.RANK.require(set(lengths) <= {2}, lengths=lengths)
        return function(input, *args, **kwargs)

    return call


def _named_padding(padding: str, arguments: dict[str, Any], rank: int) -> Any:
    strided = np.any(np.asarray(arguments.get("stride", 1)) != 1)
    ViewRule.ARGUMENT_TYPE.require(padding == "valid" or (padding == "same" and not strided), padding=padding)
    dilation = np.broadcast_to(arguments.get("dilation", 1), rank).tolist()
    totals = [d * (k - 1) for d, k in zip(dilation, arguments["weight"].shape[2:], strict=True)]
    return 0 if padding == "valid" else tuple((n // 2, n - n // 2) if n % 2 else n // 2 for n in totals)


def _ranked_step(op: str, rank: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    """A call of F.conv2d, F.avg_pool1d and so on."""
    unused = (("return_indices", False), ("divisor_override", None))
    kwargs = {key: value for key, value in kwargs.items() if (key, value) not in unused}
    args = args[:6] if op == "avg_pool" and args[6:] == (None,) else args
    try:
        arguments = dict(inspect.signature(globals()[op]).bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise UnsupportedOperation(f"this call of {op}{rank}d is outside the model: {error}") from None
    lengths = [len(value) for name in _PER_AXIS if isinstance(value := arguments.get(name), list | tuple)]
    ViewRule.RANK.require(set(lengths) <= {0, 1, rank}, lengths=lengths)
    if op in CONVOLUTIONS:
        ViewRule.RANK.require(arguments["weight"].ndim == rank + 2, weight=tuple(arguments["weight"].shape))
    if op == "conv" and isinstance(padding := arguments.get("padding"), str):
        arguments["padding"] = _named_padding(padding, arguments, rank)
    return _step(op, arguments, rank)


_TORCH_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "unfold": _on_images(unfold),
    "fold": _on_images(fold),
    "relu": _relu,
    "zeros_like": zeros_like,
    "empty_like": zeros_like,
    "ones_like": lambda input: zeros_like(input).fill_(1),
    "full_like": lambda input, fill_value: zeros_like(input).fill_(fill_value),
}


def call_torch_function(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Answer `torch.relu(t)`, `F.unfold(t, 2)` and the like by name, without importing torch."""
    name = function.__name__
    if ranked := re.fullmatch(r"(conv|conv_transpose|max_pool|avg_pool)([123])d", name):
        return _ranked_step(ranked[1], int(ranked[2]), args, kwargs)
    if name in _TORCH_FUNCTIONS:
        return _TORCH_FUNCTIONS[name](*args, **kwargs)
    if not args or not hasattr(Tensor, name):
        raise UnsupportedOperation(f"torch.{name} is outside the model; docs/tensor.md lists what is inside")
    first, *rest = args
    if not isinstance(first, Tensor) and re.fullmatch(r"[a-z_]*[a-z]_|__setitem__|__i\w+__", name):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    return getattr(first if isinstance(first, Tensor) else tensor(first), name)(*rest, **kwargs)
