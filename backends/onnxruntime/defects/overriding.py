"""Helps cures to change how torch.onnx.export translates a PyTorch operator to ONNX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stridewise.backends.lazy import LazyModule
from stridewise.backends.patches import Original, Patch, wrapping

onnx_ir, onnxscript = map(LazyModule, ("onnx_ir", "onnxscript"))


def described(value: Any, dtype: Any, shape: Any) -> Any:
    """Set the dtype and shape of a new value in an ONNX graph, as the exporter may read them. Return it."""
    value.dtype, value.shape = dtype, shape
    return value


def cast(op: Any, x: Any, dtype: Any) -> Any:
    return described(op.Cast(x, to=dtype), dtype, x.shape)


def for_every_axis(arguments: Sequence[Any], rank: int) -> list[Any]:
    """Repeat each one-element list among a convolution's or pool's arguments `rank` times, as torch does."""
    return [[*each] * rank if isinstance(each, Sequence) and len(each) == 1 else each for each in arguments]


def translating(*operators: str) -> Callable[[Original], Patch]:
    """Return a decorator that makes a patch under which a function translates these operators to ONNX.

    The operators are PyTorch's, named like "aten.copy.default". The function gets the original translation,
    an object `op` that adds ONNX nodes, as in `op.Abs(x)`, and the arguments of the PyTorch operator.
    """

    def decorate(translation: Original) -> Patch:
        @wrapping("torch.onnx._internal.exporter._dispatching:dispatch")
        @functools.wraps(translation)
        def dispatch(original: Original, node: Any, registry: Any) -> Any:
            found, message = original(node, registry)
            if str(node.target) in operators:
                return functools.partial(translation, found, onnxscript.opset18), message
            return found, message

        return dispatch

    return decorate
