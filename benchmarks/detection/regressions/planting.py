"""Plants a fault in a framework that is already imported, and takes it out again."""

import functools
import inspect
import math
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from types import CodeType

import numpy as np

from stridewise import oracle, trace
from stridewise.case import Case


def ramp(*shape: int) -> oracle.Tensor:
    return oracle.tensor(np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape))


def on_ramps(program: Callable, *shapes: tuple[int, ...]) -> Case:
    return trace(program, *(ramp(*shape) for shape in shapes))


def _code_within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _code_within(constant)


@functools.cache
def _edited(code: CodeType, old: str, new: str) -> CodeType:
    """Return a function's code with `old` replaced by `new`. Its whole file is compiled, to keep scopes."""
    file_lines, _ = inspect.findsource(code)
    own_lines, first = inspect.getsourcelines(code)
    own = "".join(own_lines)
    if own.count(old) != 1:
        raise ValueError(f"{code.co_qualname} holds {old!r} {own.count(old)} times")
    file_lines = [*file_lines[: first - 1], own.replace(old, new), *file_lines[first - 1 + len(own_lines) :]]
    module = compile("".join(file_lines), code.co_filename, "exec", dont_inherit=True)
    place = (code.co_qualname, code.co_firstlineno)
    return next(inner for inner in _code_within(module) if (inner.co_qualname, inner.co_firstlineno) == place)


@dataclass(frozen=True)
class Edit:
    """A Patch that changes one expression in a Python function."""

    function: str  # written "package.module:name"
    old: str
    new: str

    @contextmanager
    def __call__(self) -> Iterator[None]:
        found = pkgutil.resolve_name(self.function)
        function = inspect.unwrap(getattr(found, "func", found))  # ONNX Script keeps its functions in objects
        original = function.__code__
        function.__code__ = _edited(original, self.old, self.new)
        try:
            yield
        finally:
            function.__code__ = original


@dataclass(frozen=True)
class KernelSlip:
    """A Patch for a kernel that is compiled C++, and so cannot be edited: one of its arguments is changed.

    The slip takes the kernel's place in the dispatcher, so a cure that calls that kernel meets it too.
    """

    op: str  # of ATen, such as "scatter.value"
    device: str  # its dispatch key
    argument: str
    value: str  # an expression over the arguments

    @contextmanager
    def __call__(self) -> Iterator[None]:
        import torch

        own = torch.library.get_kernel(f"aten::{self.op}", self.device)
        name, _, overload = self.op.partition(".")
        parameters = torch._C._get_schema(f"aten::{name}", overload).arguments

        def kernel(keys, *arguments, **keywords):
            named = {parameter.name: parameter.default_value for parameter in parameters}
            named.update(zip(list(named), arguments, strict=False), **keywords)
            named[self.argument] = eval(self.value, {"torch": torch, **named})
            positional = [named.pop(parameter.name) for parameter in parameters if not parameter.kwarg_only]
            return own.call_boxed(keys, *positional, **named)

        with torch.library._scoped_library("aten", "IMPL") as library:
            with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
                library.impl(self.op, kernel, self.device, with_keyset=True, allow_override=True)
            yield


@dataclass(frozen=True)
class Regression:
    """A fault to plant in a framework, with a witness: a Case that shows it. Calling it plants it."""

    id: str  # says what is wrong
    part: str  # of the compiler
    backend: str
    family: str  # whose search should find it
    function: str  # written "package.module:name"
    old: str
    new: str
    witness: Case = field(compare=False)  # it passes as the compiler is, and fails with the edit

    def __call__(self) -> AbstractContextManager[None]:
        return Edit(self.function, self.old, self.new)()
