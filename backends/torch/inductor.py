"""The backend `torch-inductor`, which builds the C++ kernels of many programs in one call of the compiler.

For a small kernel, g++ spends nearly all its time on Inductor's header file. So in a batch, each program is
stopped at its first kernel that is not built yet. Then all those kernels are built together, and the programs
are called again. Dynamo keeps the graphs that it compiled for them, so that work is not done twice.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import signature
from typing import Any, NamedTuple
from unittest import mock

from stridewise.backends.lazy import LazyModule, torch, torch_runtime
from stridewise.backends.protocol import Postponed
from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.compiled import CompileBackend
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.backends.torch.statements import Namespace, TorchStatements
from stridewise.case import Case
from stridewise.case.features import WARM_CACHE

codecache, async_compile = map(LazyModule, ("torch._inductor.codecache", "torch._inductor.async_compile"))
_INCLUDE = re.compile(r"^#include .*", re.MULTILINE)
# The library's one Python function takes the number of a kernel, and a tuple with that kernel's arguments.
_DISPATCH = """\
auto number = parse_arg<int64_t>(args, 0);
args = PyTuple_GET_ITEM(args, 1);
switch (number) {{{{ {} }}}}
Py_RETURN_NONE;"""


class _CppKernel(NamedTuple):
    argument_types: tuple[str, ...]
    source: str  # as Inductor wrote it; it defines the function `kernel`


def _build_library(kernels: Sequence[_CppKernel]) -> Callable[[int, tuple[Any, ...]], None]:
    """Compile the C++ kernels as one library. Return `call(n, arguments)`, which runs the n-th kernel."""
    # The headers are included first, so that a kernel's own #include does nothing inside its namespace.
    parts = list(dict.fromkeys(line for kernel in kernels for line in _INCLUDE.findall(kernel.source)))
    calls = []
    for number, (types, source) in enumerate(kernels):
        name = f"kernel{number}"
        parts += [f"namespace in_{name} {{", f"#define kernel {name}", source, "#undef kernel", "}"]
        arguments = (f"parse_arg<{kind.replace('const ', '')}>(args, {n})" for n, kind in enumerate(types))
        calls.append(f"case {number}: in_{name}::{name}({', '.join(arguments)}); break;")
    bindings = codecache.CppPythonBindingsCodeCache
    with mock.patch.object(bindings, "call_entry_function", _DISPATCH.format(" ".join(calls))):
        library: Callable[..., None] = bindings.load_pybinding(["int64_t", "void*"], "\n".join(parts))
    return library


def _build_alone_and_call(kernel: _CppKernel, arguments: tuple[Any, ...]) -> None:
    codecache.CppPythonBindingsCodeCache.load_pybinding(*kernel)(*arguments)


class _BatchKernels:
    """Collects the C++ kernels of a batch, and compiles them together when `build_waiting` is called."""

    def __init__(self) -> None:
        self._built: dict[_CppKernel, Callable[[tuple[Any, ...]], None] | None] = {}

    def add(self, argument_types: Sequence[str], source: str) -> Callable[..., None]:
        """Queue a C++ kernel. Return a function that calls it, or raises Postponed if it is not built."""
        kernel = _CppKernel(tuple(argument_types), source)
        self._built.setdefault(kernel, None)

        def call(*arguments: Any) -> None:
            built = self._built[kernel]
            if built is None:
                raise Postponed
            if len(arguments) != len(argument_types):  # as Inductor's bindings do
                raise RuntimeError(f"requires {len(argument_types)} args")
            built(arguments)

        return call

    def _build(self, kernels: Sequence[_CppKernel]) -> None:
        """Compile the kernels together, or on an error each half apart. A bad kernel raises when called."""
        try:
            library = _build_library(kernels)
        except (torch._inductor.exc.CppCompileError, ImportError):
            if len(kernels) == 1:
                self._built[kernels[0]] = partial(_build_alone_and_call, kernels[0])
                return
            self._build(kernels[: len(kernels) // 2])
            self._build(kernels[len(kernels) // 2 :])
        else:
            self._built.update({kernel: partial(library, number) for number, kernel in enumerate(kernels)})

    def build_waiting(self) -> None:
        with without_bookkeeping():
            self._build([kernel for kernel, built in self._built.items() if built is None])


class InductorBackend(CompileBackend):
    """Runs Cases through `torch.compile` with Inductor on the CPU, and can build their C++ in batches."""

    batch_size = 48
    fills = 1  # other data would need the programs to run one by one

    def __init__(self) -> None:
        super().__init__("inductor")
        self.examples = 100
        self.features |= {"fusion"}
        # Inductor leaves a conv-transpose itself to eager's kernel, so few of its bugs are in that family.
        self.family_weights = {"windows": 0.9, "conv_transpose": 0.6, "layout": 2.6, "aliasing": 3.19}
        # Half of these programs meet known defects, most of them in the stages that `torch-aot-eager` also
        # tests. Explaining one such failure costs as much as ten programs that pass.
        self.property_weights = {
            "aliasing/shared_inputs": 0.4,
            "aliasing/successive_calls": 0.4,
            "aliasing/odd_views": 0.6,
        }
        # A joined program that fails is wasted, and many programs of `aliasing` meet a known defect.
        self.joined = {"windows": 0.5, "conv_transpose": 0.5, "layout": 0.25, "aliasing": 0.1}
        # In a batch: the definitions of each program, and Dynamo's counts of its graphs and graph breaks.
        self._defined: dict[str, tuple[TorchStatements, Namespace, Counter[str], Counter[str]]] | None = None

    def warm_up(self) -> None:
        super().warm_up()
        if not torch.accelerator.current_accelerator():
            codecache.CacheBase.get_system()  # for the keys of its caches; it reads all of Triton's files

    def can_wait(self, case: Case) -> bool:
        # Another version of PyTorch may say more about a kernel than `_BatchKernels.add` understands.
        parameters = list(signature(async_compile.AsyncCompile.cpp_pybinding).parameters)
        fits = parameters == ["self", "argtypes", "source_code"]
        return fits and not case.options.get(WARM_CACHE)  # its build resets Dynamo, and so undoes the others

    @contextmanager
    def batch(self) -> Iterator[Callable[[], None]]:
        torch_runtime.reset_compiler()
        kernels, self._defined = _BatchKernels(), {}
        try:
            with mock.patch.object(async_compile.AsyncCompile, "cpp_pybinding", staticmethod(kernels.add)):
                yield kernels.build_waiting
        finally:
            self._defined = None
            # Otherwise a program that is run again alone would get the batch's kernels.
            codecache.PyCodeCache.cache_clear()

    def define(self, case: Case) -> Any:
        """Write the Case as torch code and execute its definitions. Return the code and the globals.

        In a batch, Cases that differ only in data share one function, so that Dynamo compiles it only once.
        """
        if self._defined is None:
            return super().define(case)
        if case.structure not in self._defined:
            statements, namespace = TorchSourceBackend.define(self, case)
            # Dynamo makes sizes dynamic if it has seen others in a function of the same name and file.
            program = namespace["program"]
            program.__code__ = program.__code__.replace(co_filename=f"<program {len(self._defined)}>")
            self._defined[case.structure] = statements, namespace, Counter(), Counter()
        counters = torch._dynamo.utils.counters
        statements, namespace, counters["stats"], counters["graph_break"] = self._defined[case.structure]
        return statements, namespace
