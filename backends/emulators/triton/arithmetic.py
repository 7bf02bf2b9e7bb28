"""Mends the arithmetic of Triton's interpreter where it differs from a GPU's, or is missing."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _get_np_dtype

from stridewise.backends.emulators.triton.undefined import marked, marks
from stridewise.backends.protocol import AdapterLimit

_AS_IN_NUMPY = (
    "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "hypot fmod copysign nextafter ldexp isnan isinf isfinite signbit"
)
# The functions of libdevice by their names in C, without the letter for the type.
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("fdivide", "fdiv_rn", "ddiv_rn"), np.divide),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    "llabs": np.abs,
    "finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]),
    "fma": lambda x, y, z: x.astype(np.float64) * y + z,
}


@functools.cache
def _scalar_dtype(name: str) -> Any:
    return np.dtype(ml_dtypes.bfloat16) if name == "bf16" else _get_np_dtype(tl.dtype(name))


def numpy_dtype(kind: Any) -> Any:
    """Return the NumPy dtype for a Triton type. Unlike in Triton's interpreter, bfloat16 is a float."""
    return np.dtype(np.uint64) if kind.scalar.is_ptr() else _scalar_dtype(kind.scalar.name)


class Arithmetic(InterpreterBuilder):  # type: ignore[misc]
    """The operations of Triton's interpreter, with wrong ones corrected and missing ones added."""

    def __init__(self) -> None:
        super().__init__()
        # Without `debug`, tl.device_assert is dropped. Which precisions exist is for the compiler to say.
        self.options: Any = replace(
            self.options,
            debug=True,
            sanitize_overflow=False,
            allowed_dot_input_precisions=(*self.options.allowed_dot_input_precisions, "bf16x3", "bf16x6"),
        )

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value], ml_dtypes.bfloat16), tl.bfloat16)

    def get_all_ones_value(self, kind: Any) -> Any:
        return TensorHandle(~np.zeros(1, numpy_dtype(kind)), kind.scalar)

    def cast_impl(self, source: Any, kind: Any) -> Any:
        if source.dtype.scalar.is_fp8() or kind.scalar.is_fp8():
            raise AdapterLimit("it does not convert 8-bit floats")
        return TensorHandle(source.data.astype(numpy_dtype(kind)), kind.scalar)

    def create_fp_to_fp(self, source: Any, kind: Any, rounding: Any) -> Any:
        if rounding == ir.ROUNDING_MODE.RTZ:
            raise AdapterLimit("it does not round toward zero")
        return self.cast_impl(source, kind)

    def binary_op(self, left: Any, right: Any, operation: Any) -> Any:
        if left.data.dtype == bool and operation in (np.add, np.subtract):
            operation = np.bitwise_xor  # integers of one bit wrap around
        values = operation(left.data, right.data)
        kind = tl.int1 if values.dtype == bool else left.dtype.scalar
        return TensorHandle(values.astype(numpy_dtype(kind), copy=False), kind)

    def create_minnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(self, value: Any, low: Any, high: Any, nans: Any) -> Any:
        least, most = (np.fmin, np.fmax) if nans == ir.PROPAGATE_NAN.NONE else (np.minimum, np.maximum)
        return self.binary_op(self.binary_op(value, low, most), high, least)

    def create_histogram(self, values: Any, bins: int, mask: Any) -> Any:
        counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
        return TensorHandle(np.bincount(values.data[counted], minlength=bins).astype(np.int32), tl.int32)

    def create_gather(self, source: Any, indices: Any, axis: int) -> Any:
        taken = np.where(marks(indices), 0, indices.data)
        result = TensorHandle(np.take_along_axis(source.data, taken, axis), source.dtype.scalar)
        return marked(result, np.maximum(np.take_along_axis(marks(source), taken, axis), marks(indices)))

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], kind: Any, pure: bool
    ) -> Any:
        name = symbol.removeprefix("__nv_").removeprefix("fast_")
        function = _LIBDEVICE.get(name) or (name[-1] in "fd" and _LIBDEVICE.get(name[:-1]))
        if not function:
            raise AdapterLimit(f"it does not have the function {symbol} of libdevice")
        values = function(*(operand.data for operand in operands)).astype(numpy_dtype(kind))
        undefined = np.max([marks(operand) for operand in operands], axis=0)
        return marked(TensorHandle(values, kind.scalar), undefined)
