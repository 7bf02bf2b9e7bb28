"""Checks a CUDA launch's arguments against the kernel's parameters, and packs them for the C++ runtime."""

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.case import numpy_dtype

from .runtime import Parameter

_SPACING = 1 << 44  # between the device addresses that stand for the buffers


class HostBuffer(ctypes.Structure):
    """Describes the memory of an array passed to a kernel: its real address, and the one the kernel sees."""

    _fields_ = (
        ("device_address", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("writable", ctypes.c_bool),
    )


@dataclass(frozen=True)
class LaunchArguments:
    """The arguments of one kernel launch, in the form that the emulator's C++ runtime takes."""

    values: list[bytes]  # the bytes of each argument; those of a pointer are its address on the device
    buffers: list[HostBuffer]  # the memory behind the pointers; arrays that overlap share one buffer
    owners: list[str]  # the name of each buffer's first array


def launch_sizes(grid: Any, block: Any, shared_mem: int) -> list[int]:
    """Return the three sizes of the grid, the three of the block, and the bytes of shared memory."""
    sizes: list[Any] = []
    for name, extents in {"grid": grid, "block": block}.items():
        extents = extents if isinstance(extents, tuple | list) else (extents,)
        if not 1 <= len(extents) <= 3 or not all(isinstance(extent, int | np.integer) for extent in extents):
            raise TypeError(f"{name} must be a tuple of 1 to 3 integers, not {extents!r}")
        sizes += (*extents, 1, 1)[:3]
    if not isinstance(shared_mem, int | np.integer) or shared_mem < 0:
        raise ValueError(f"shared_mem must be a number of bytes, not {shared_mem!r}")
    return [max(-(1 << 62), min(operator.index(size), 1 << 62)) for size in (*sizes, shared_mem)]


def lay_out(args: Sequence[Any], parameters: Sequence[Parameter], names: Sequence[str]) -> LaunchArguments:
    """Pack a launch's arguments for the emulator. Raise TypeError or ValueError if one does not fit."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}")
    if len(args) != len(parameters):
        raise TypeError(f"the kernel takes {len(parameters)} arguments ({', '.join(names)}), not {len(args)}")
    values, arrays = [], []
    for position, (argument, parameter, name) in enumerate(zip(args, parameters, names, strict=True)):
        values.append(bytes(8) if parameter.is_pointer else _by_value(argument, parameter, name))
        if parameter.is_pointer and argument is not None:
            _check_array(argument, parameter.dtype.decode(), name)
            arrays.append((argument.ctypes.data, position, argument))
    laid_out = LaunchArguments(values, [], [])
    # An empty array overlaps nothing, so those come last.
    for start, position, array in sorted(arrays, key=lambda entry: (not entry[2].size, *entry[:2])):
        buffers = laid_out.buffers
        if not (buffers and array.size and start < buffers[-1].data + buffers[-1].size):
            buffers.append(HostBuffer(_SPACING * (len(buffers) + 1), start))
            laid_out.owners.append(names[position])
        buffer = buffers[-1]
        buffer.size = max(buffer.size, start + array.nbytes - buffer.data)
        buffer.writable |= array.flags.writeable
        values[position] = np.uint64(buffer.device_address + start - buffer.data).tobytes()
    return laid_out


def _check_array(array: Any, dtype: str, name: str) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} is a pointer, and needs a NumPy array or None, not {type(array).__name__}")
    if not _has_dtype(array, dtype):
        raise TypeError(f"{name} points at {dtype or 'plain data'}, but the array has dtype {array.dtype}")
    if not array.flags.c_contiguous:
        raise ValueError(
            f"the array for {name} is not C-contiguous, and a kernel gets only its address; "
            "use np.ascontiguousarray, or contiguous=True in stridewise.check"
        )


def _has_dtype(value: Any, dtype: str) -> bool:
    """Tell whether a NumPy value has this dtype. The dtype "", as of a struct, accepts any plain data."""
    return bool(value.dtype.isnative and not value.dtype.hasobject and dtype in ("", value.dtype.name))


def _by_value(value: Any, parameter: Parameter, name: str) -> bytes:
    dtype = parameter.dtype.decode()
    is_whole = type(value) is int and "int" in dtype
    if is_whole and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(f"{name} has type {dtype}, which cannot hold {value}")
    if is_whole or (type(value) in (int, float) and "float" in dtype) or (type(value) is bool and dtype):
        value = np.array(value, numpy_dtype(dtype) if dtype == "bfloat16" else dtype)
    if isinstance(value, np.ndarray | np.generic):
        if value.nbytes == parameter.size and _has_dtype(value, "" if value.dtype.names else dtype):
            return value.tobytes()
        given = f"{value.nbytes} bytes of {value.dtype}"
    else:
        given = f"a Python {type(value).__name__}"
    raise TypeError(
        f"{name} is passed by value as {parameter.size} bytes of {dtype or 'NumPy data'}, not {given}"
    )
