"""Element types, by the names that NumPy, PyTorch and TVM share."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")

_BY_NAME = {name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    return _BY_NAME[name]


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string, or as NumPy's or PyTorch's object."""
    if isinstance(dtype, np.dtype):
        name = _NAMES.get(dtype) or str(dtype)
    else:
        name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _BY_NAME:
        raise ValueError(f"unknown dtype {name!r}; the dtypes are {', '.join(DTYPES)}")
    return name


def largest_exact_integer(name: str) -> int:
    """The dtype holds every integer from 0 up to this one."""
    if name in FLOATS:
        return 1 << (int(ml_dtypes.finfo(_BY_NAME[name]).nmant) + 1)
    return 1 if name == "bool" else int(np.iinfo(name).max)
