"""Element types, by the names that NumPy, PyTorch and TVM share."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")

_BY_NAME = {name: np.dtype(name) for name in DTYPES if name != "bfloat16"}
_name_of = cache(np.dtype.__str__)  # NumPy takes microseconds to spell a name


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return _BY_NAME[name]
    import ml_dtypes  # it takes several times as long to import as NumPy, so only bfloat16 pays for it

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def float_limits(name: str) -> Any:
    """Return what np.finfo does for this dtype, but also for bfloat16."""
    if name != "bfloat16":
        return np.finfo(name)
    import ml_dtypes

    return ml_dtypes.finfo(ml_dtypes.bfloat16)


def dtype_name(dtype: Any) -> str:
    """Return the name of a dtype that is given as a string, or as NumPy's or PyTorch's object."""
    if isinstance(dtype, np.dtype):
        name = _name_of(dtype)
    else:
        name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise ValueError(f"unknown dtype {name!r}; the dtypes are {', '.join(DTYPES)}")
    return name


def largest_exact_integer(name: str) -> int:
    """Return the largest integer up to which the dtype can hold every integer exactly."""
    if name in FLOATS:
        return 1 << (int(float_limits(name).nmant) + 1)
    return 1 if name == "bool" else int(np.iinfo(name).max)
