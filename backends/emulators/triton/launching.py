"""Intercepts launches of Triton kernels, and runs each kernel on the CPU, one grid position at a time."""

import copy
import itertools
import math
import operator
import os
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.runtime import Autotuner, driver, interpreter
from triton.runtime.jit import mangle_type

from stridewise.backends.emulators.triton import language
from stridewise.backends.emulators.triton.arithmetic import numpy_dtype
from stridewise.backends.emulators.triton.builder import CheckingBuilder
from stridewise.backends.emulators.triton.compiling import TARGET, bind, require_compiles
from stridewise.backends.emulators.triton.faults import Launch, place_of
from stridewise.backends.emulators.triton.memory import CheckedMemory, TensorArgument
from stridewise.backends.protocol import AdapterLimit, Fault

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_tune = Autotuner.run


class _Partial:
    """A stand-in for a GPU object, such as the driver. Reading a missing attribute raises AdapterLimit."""

    def __init__(self, description: str, **attributes: Any) -> None:
        vars(self).update(attributes, _description=description)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise AdapterLimit(f"the Triton emulator has no `{name}` of {self._description}")


_DRIVER = _Partial(
    "the driver",
    get_current_target=lambda: TARGET,
    get_current_device=lambda: 0,
    get_current_stream=lambda device=None: 0,
    get_active_torch_device=lambda: __import__("torch").device("cpu"),
)


@contextmanager
def emulated(whole_storage: bool = False) -> Iterator[list[Launch]]:
    """Run each Triton kernel that is launched in this block in the emulator, and yield the launches.

    A pointer may reach from the first to the last element of its tensor, or with `whole_storage`, all of the
    tensor's storage. A launch may have the keyword `signature`, with types for scalars such as {"n": "i64"}.
    """
    launches: list[Launch] = []

    def run(kernel: Any, /, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        for hook in kernel.pre_run_hooks:
            hook(*arguments, **keywords)
        bound, types = _specialize(kernel, arguments, keywords)
        if not warmup:
            sizes = (*map(operator.index, grid(bound) if callable(grid) else grid), 1, 1)[:3]
            launches.append(_describe(kernel, sizes, bound))
            _run(kernel, launches[-1], bound, types, whole_storage)
        return _Partial("a compiled kernel")

    with (
        mock.patch.object(triton.JITFunction, "run", run),
        mock.patch.object(interpreter.InterpretedFunction, "run", run),
        mock.patch.object(Autotuner, "run", _autotune),
        mock.patch.object(driver, "_active", _DRIVER),
    ):
        yield launches


def _specialize(kernel: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Return a launch's arguments by name and their Triton types. Raise if the kernel does not compile."""
    jitted = language.jit_function(kernel)
    forced = {} if "signature" in jitted.arg_names else keywords.pop("signature", {})
    bound, specialization, options = bind(jitted, arguments, keywords)
    for position, (name, value) in enumerate(bound.items()):
        if name in forced and isinstance(value, int | float):
            specialization[position] = (forced[name], value if forced[name] == "constexpr" else None)
    if isinstance(tl.sum, triton.JITFunction) and jitted is kernel:  # not so under TRITON_INTERPRET=1
        require_compiles(kernel, bound, specialization, options)
    return bound, [kind for kind, _ in specialization]


def _shown(value: Any) -> str:
    if hasattr(value, "data_ptr") and hasattr(value, "shape"):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))})"
    return str(value) if isinstance(value, int | float | str | None) else type(value).__name__


def _describe(kernel: Any, grid: tuple[int, ...], bound: dict[str, Any]) -> Launch:
    constants = {p.name: bound[p.name] for p in language.jit_function(kernel).params if p.is_constexpr}
    others = {name: _shown(value) for name, value in bound.items() if name not in constants}
    return Launch(kernel.fn.__name__, grid, constants, others)


def _tensor(name: str, value: Any, whole_storage: bool) -> TensorArgument:
    value = interpreter._unwrap_tensor(value)
    if str(getattr(value, "device", None)) != "cpu":
        raise AdapterLimit(f"it takes torch tensors on the CPU, which {name} is not")
    start = address = value.data_ptr()
    last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    size = (last + 1) * value.element_size() if value.numel() else 0
    if whole_storage and value.numel():
        start, size = value.untyped_storage().data_ptr(), value.untyped_storage().nbytes()
    return TensorArgument(name, address, start, start + size, value.element_size())


def _run(kernel: Any, launch: Launch, bound: dict[str, Any], types: list[Any], whole_storage: bool) -> None:
    if not all(0 <= size <= most for size, most in zip(launch.grid, _LARGEST_GRID, strict=True)):
        raise Fault("invalid launch", f"a GPU takes a grid of at most {_LARGEST_GRID}, and refuses {launch}")
    tensors: list[TensorArgument] = []

    def converted(name: str, value: Any, kind: Any) -> Any:
        if isinstance(kind, tuple):
            parts = (converted(f"{name}[{n}]", *pair) for n, pair in enumerate(zip(value, kind, strict=True)))
            return interpreter._tuple_create(value, parts)
        if kind == "constexpr":
            return language.Hooks.unwrapped(value)
        if kind.startswith("tensordesc"):
            descriptor = interpreter._implicit_cvt(value)
            descriptor.handle.base = converted(name, value.base, mangle_type(value.base)).handle
            return descriptor
        if kind.startswith("*"):
            tensors.append(_tensor(name, value, whole_storage))
            value = tensors[-1].pointer(len(tensors))
        dtype = tl.str_to_ty(kind, None)
        return tl.tensor(interpreter.TensorHandle(np.array([value]).astype(numpy_dtype(dtype)), dtype), dtype)

    builder = CheckingBuilder()
    with _gaps_as_limits(launch), language.interpreting(builder):
        arguments = dict(zip(bound, map(converted, bound, bound.values(), types), strict=True))
        builder.memory = CheckedMemory(launch, tensors)
        builder.set_grid_dim(*launch.grid)
        for z, y, x in itertools.product(*map(range, reversed(launch.grid))):
            builder.set_grid_idx(x, y, z)
            builder.memory.begin_program((x, y, z))
            language.call(kernel, **arguments)


@contextmanager
def _gaps_as_limits(launch: Launch) -> Iterator[None]:
    """Turn any exception but a Fault into AdapterLimit, which blames the emulator and not the kernel."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        _, file, line = place_of((), frame)
        where = f" at line {line} of {os.path.basename(file)}" if line else ""
        cause = error if isinstance(error, AdapterLimit) else repr(error)
        raise AdapterLimit(f"the Triton emulator cannot run {launch.kernel}{where}: {cause}") from error


def _autotune(tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Run Triton's autotuner without timing: a hash of the arguments' shapes and scalars picks the winner.

    Any configuration could be the fastest on some GPU. As on a GPU, the winner has a trial run first.
    A copy of the tuner is used, so that the choice is not cached.
    """
    trial = copy.copy(tuner)
    tried: list[Any] = []
    choice = zlib.crc32(_shown((*arguments, *keywords.values())).encode())

    def rotated(options: Any) -> list[Any]:
        configurations = list(Autotuner.prune_configs(trial, options))
        start = choice % len(configurations)
        return configurations[start:] + configurations[:start]

    def time(launch: Any, **_: Any) -> list[float]:
        """Replace the autotuner's timer: the first configuration that compiles takes 0, others inf."""
        if tried:
            return [math.inf] * 3
        tried.append(launch())
        return [0.0] * 3

    vars(trial).update(cache={}, cache_results=False, prune_configs=rotated, do_bench=time)
    result = _tune(trial, *arguments, **keywords)
    tuner.best_config = trial.best_config
    return result
