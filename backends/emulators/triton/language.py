"""Makes `triton.language` compute on NumPy arrays for the time of one launch."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton import JITFunction
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from stridewise.backends.emulators.triton.arithmetic import numpy_dtype
from stridewise.backends.emulators.triton.builder import CheckingBuilder
from stridewise.backends.emulators.triton.rewriting import rewritten
from stridewise.backends.emulators.triton.undefined import rearranged
from stridewise.backends.protocol import AdapterLimit


def _semantic() -> Any:
    return interpreter.interpreter_semantic


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


class Hooks:
    """Functions that give Python's `if`, `and`, `not`, calls and so on their meaning in a Triton kernel."""

    unwrapped = staticmethod(_unwrapped)  # a constexpr times a block gives a constexpr that holds a block

    @staticmethod
    def assigned(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(Hooks.assigned, value))
        return _semantic().to_tensor(value, False)

    @staticmethod
    def callee(function: Any) -> Any:
        function = _unwrapped(function)
        function = _replacements().get(id(function), function)
        if getattr(function, "__module__", None) == libdevice.__name__:  # it has only empty stubs
            function = getattr(cuda_libdevice, function.__name__)
        return partial(function, _semantic=_semantic()) if tl.core.is_builtin(function) else function

    @staticmethod
    def holds(condition: Any) -> bool:
        condition = condition.condition if isinstance(condition, tl.condition) else condition
        return bool(_scalar(condition) if isinstance(condition, tl.tensor) else condition)

    @staticmethod
    def negated(value: Any) -> Any:
        return _semantic().not_(value.to(tl.int1)) if isinstance(value, tl.tensor) else not value

    @staticmethod
    def joined(conjunction: bool, *operands: Callable[[], Any]) -> Any:
        """Evaluate a kernel's `and` or `or`. Tensors combine elementwise; other values act as in Python."""
        blocks = []
        for operand in operands:
            if isinstance(value := operand(), tl.tensor):
                blocks.append(value)
            elif bool(value) != conjunction:
                return value
        join = _semantic().logical_and if conjunction else _semantic().logical_or
        return functools.reduce(join, blocks) if blocks else value

    @staticmethod
    def asserted(condition: Any, message: str) -> None:
        tl.device_assert(condition, message)


def call(kernel: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Interpret a function that is decorated with `triton.jit`."""
    if kernel is tl.flip:
        return _flip(*arguments, **keywords)
    return rewritten(kernel.fn, jit_function(kernel).src, Hooks)(*arguments, **keywords)


def jit_function(kernel: Any) -> Any:
    """Return the kernel as a JITFunction, making one if it was decorated under TRITON_INTERPRET=1."""
    return kernel if isinstance(kernel, JITFunction) else _twin(kernel)


@functools.lru_cache(maxsize=1024)
def _twin(kernel: Any) -> Any:
    return JITFunction(kernel.fn, **kernel.kwargs)


def _scalar(value: Any) -> Any:
    if value.handle.data.size > 1:
        raise AdapterLimit("it cannot branch on a block, as in a combine function with an `if`")
    return _semantic().builder.decide(value.handle).item()


def _range(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
    """Replace `range` by one that yields tensors, so that `//` and `%` on them round as on a GPU."""
    given = (0, arg1) if arg2 is None else (arg1, arg2)
    limits = [_semantic().to_tensor(limit) for limit in (*given, 1 if step is None else step)]
    dtype = functools.reduce(_semantic().integer_promote_impl, [limit.dtype for limit in limits])
    return (_semantic().scalar_constant(count, dtype) for count in range(*limits))


def _flip(x: Any, dim: Any = None) -> Any:
    """Replace `tl.flip`, which works by XOR and so would make defined elements look undefined."""
    _semantic().builder.memory.history.exchange()
    return rearranged(x, partial(np.flip, axis=-1 if _unwrapped(dim) is None else int(dim)))


def _each(blocks: Any, rearrange: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [rearranged(block, lambda values: rearrange(values, *arguments)) for block in blocks]


def _as_list(blocks: Any) -> list[Any]:
    return [blocks] if isinstance(blocks, tl.tensor) else list(blocks)


def _reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    """Replace `tl.reduce` by a faster version that combines all adjacent pairs of elements at once."""
    _semantic().builder.memory.history.exchange()
    blocks, axis = _as_list(input), _unwrapped(axis)
    shape = blocks[0].handle.data.shape
    reduced = range(len(shape)) if axis is None else [axis % len(shape)]
    if axis is None:
        blocks, axis = _each(blocks, np.ravel), 0
    while (size := blocks[0].handle.data.shape[axis]) > 1:
        even, odd = (_each(blocks, np.take, np.arange(start, size, 2), axis) for start in (0, 1))
        blocks = _as_list(combine_fn(*even, *odd))
    kept = [1 if n in reduced else size for n, size in enumerate(shape) if keep_dims or n not in reduced]
    results = [rearranged(block, lambda values: values.reshape(kept or 1), not kept) for block in blocks]
    return results[0] if isinstance(input, tl.tensor) else tuple(results)


def _scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    """Replace `tl.associative_scan`: combine each element with those 1, 2, 4, ... places before it."""
    _semantic().builder.memory.history.exchange()
    blocks, axis = _as_list(input), int(axis)
    shape = blocks[0].handle.data.shape
    positions = np.flip(np.indices(shape)[axis], axis) if reverse else np.indices(shape)[axis]
    for distance in (1 << power for power in range(shape[axis].bit_length() - 1)):
        earlier = _each(blocks, np.roll, -distance if reverse else distance, axis)
        has_earlier = interpreter.TensorHandle(positions >= distance, tl.int1)
        condition = tl.tensor(has_earlier, tl.block_type(tl.int1, list(shape)))
        combined = _as_list(combine_fn(*earlier, *blocks))
        blocks = [tl.where(condition, new, old) for new, old in zip(combined, blocks, strict=True)]
    return blocks[0] if isinstance(input, tl.tensor) else tuple(blocks)


@functools.cache
def _patches() -> dict[tuple[Any, str], Any]:
    """Return a dict from (object, attribute name) in Triton to what replaces it during emulation."""
    patches: dict[tuple[Any, str], Any] = {}
    recorder = SimpleNamespace(set_attr=lambda owner, name, value: patches.update({(owner, name): value}))
    with mock.patch.object(interpreter, "_LangPatchScope", return_value=recorder):
        interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    for owner in (tl, tl.core):
        patches |= {(owner, "range"): _range, (owner, "reduce"): _reduce, (owner, "associative_scan"): _scan}
    return patches | {
        (tl.tensor, "reduce"): _reduce,
        (tl.tensor, "associative_scan"): _scan,
        (tl.tensor, "T"): property(lambda block: tl.trans(block)),
        # Triton's own code writes `if other` to ask whether there is one. Kernels go through `Hooks.holds`.
        (tl.tensor, "__bool__"): lambda value: True,
        (tl.tensor, "__index__"): lambda value: int(_scalar(value)),
        (JITFunction, "__call__"): call,
        (JITFunction, "__get__"): lambda kernel, on, _=None: kernel if on is None else MethodType(kernel, on),
        (interpreter.InterpretedFunction, "__call__"): call,
        (interpreter, "_get_np_dtype"): numpy_dtype,
    }


@functools.cache
def _replacements() -> dict[int, Any]:
    """Return a dict from `id(f)` to the emulator's version of f, for functions like `min` and `tl.reduce`."""
    patched = {id(getattr(tl, name)): value for (owner, name), value in _patches().items() if owner is tl}
    python = {range: _range, min: tl.core.builtin_min, max: tl.core.builtin_max, print: tl.device_print}
    return patched | {id(function): replacement for function, replacement in python.items()}


@contextmanager
def interpreting(builder: CheckingBuilder) -> Iterator[None]:
    """Patch `triton.language` to run on `builder` in this block, during which Triton cannot compile."""
    _replacements()  # it must see the language unpatched
    patches = _patches() | {(interpreter, "interpreter_semantic"): TritonSemantic(builder)}
    scope = interpreter._LangPatchScope()
    try:
        for (owner, name), value in patches.items():
            scope.set_attr(owner, name, value)
        with np.errstate(all="ignore"):
            yield
    finally:
        scope.restore()
