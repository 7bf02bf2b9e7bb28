"""The base class for a backend whose tool takes a torch module: an exporter, a tracer or a compiler."""

import hashlib
import linecache
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for
from stridewise.backends.lazy import torch, torch_runtime
from stridewise.backends.models import Args, Keywords, ModelCompiler
from stridewise.backends.module.quoting import method_as_function
from stridewise.backends.protocol import AdapterLimit, Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_advice
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.torch import source
from stridewise.backends.torch.base import ONE_THREAD, missing_kernel
from stridewise.backends.torch.models import on_flat_tensors
from stridewise.backends.torch.names import with_free_names
from stridewise.backends.torch.statements import TorchStatements, flat_inputs
from stridewise.case import Case
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait
from stridewise.case.printing import function_source, tuple_items

_PROGRAM_PREFIX = "stridewise_program_"


def _import_program(text: str) -> ModuleType:
    """Import this source text as a new Python module, and unload the module that the last call made.

    The module acts like one on disk: torch.jit.script can read its source, and pickle can import it.
    """
    for old in [name for name in sys.modules if name.startswith(_PROGRAM_PREFIX)]:
        linecache.cache.pop(f"{old}.py", None)
        del sys.modules[old]
    name = _PROGRAM_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:16]  # Dynamo keeps modules by name
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file = f"{name}.py"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    try:
        exec(compile(text, file, "exec"), vars(module))
    except Exception as error:  # a bug of the adapter must not look like the tool's refusal
        raise AdapterLimit(f"cannot write the case as torch code: {error!r}") from error
    return module


def _writes(case: Case) -> bool:
    return any(step.operation.in_place for step in case.steps)


def _to_array(result: Any) -> Array:
    """Copy one result of a user's tool, which must be a torch tensor or a NumPy array, into an array."""
    if isinstance(result, np.ndarray | np.generic):
        return np.array(result)
    if not isinstance(result, torch.Tensor):
        raise AdapterLimit(
            "the callable that `compile` returns must give torch tensors or NumPy arrays, "
            f"not {type(result).__name__}"
        )
    array: Array = torch_runtime.to_array(result)
    return array


class ModuleBackend(Backend):
    """Runs Cases through a tool that takes a torch module. A subclass writes only `compile`.

    The module takes one contiguous tensor for each of the Case's buffers, and makes the inputs as views of
    them. It returns a tuple of the outputs, followed by its arguments if the program writes in place.
    """

    fills = 3
    # The tool's top-level modules. A worker imports them once, and reports give their versions.
    packages: Sequence[str] = ()
    # True if the callable must write to its arguments as the module does. They are then not returned.
    writes_to_inputs: bool = False

    @abstractmethod
    def compile(self, module: Any, example_inputs: tuple[Any, ...]) -> Callable[..., Any]:
        """Compile the module, and return a callable that takes tensors shaped like `example_inputs`.

        The callable is called with other data than the examples hold, and must return what the module would:
        torch tensors or NumPy arrays, in a tuple or a list, or alone if there is only one.
        """

    def model_compiler(self) -> ModelCompiler:
        return _ToolOnModel(self)

    def quoted_compile(self) -> str | None:
        """Write source code that gives a script the function `compile_module`, equal to `self.compile`.

        The code is a copy of the method if that uses neither `self` nor any globals but modules. Otherwise it
        imports this class. Returns None if the class cannot be imported either.
        """
        own = type(self)
        if definition := method_as_function(own.compile, "compile_module"):
            return definition
        if own.__module__ != "__main__" and own.__qualname__.isidentifier():
            return f"from {own.__module__} import {own.__name__}\ncompile_module = {own.__name__}().compile"
        return None

    def _returns_buffers(self, case: Case) -> bool:
        return not self.writes_to_inputs and _writes(case)

    def _statements(self, case: Case) -> TorchStatements:
        case = with_free_names(case)
        names, inputs = source.flat_names(case), flat_inputs(case)
        # A tracer runs the module on the examples, and so would write to the inputs too early.
        examples = [f"{name}.clone()" for name in names] if _writes(case) else names
        if self._returns_buffers(case):
            returned = range(len(case.outputs), len(case.outputs) + len(names))
            inputs = replace(inputs, buffers=[f"outputs[{position}].flatten()" for position in returned])
        return TorchStatements(
            definitions=[source.as_module(source.flat_program_source(case, self._returns_buffers(case)))],
            inputs=inputs,
            compiling=[f"compiled = compile_module(Program().eval(), ({tuple_items(examples)}))"],
            call=[
                f"outputs = compiled({', '.join(names)})",
                "outputs = outputs if isinstance(outputs, tuple | list) else [outputs]",
            ],
        )

    def unsupported(self, case: Case) -> str | None:
        return missing_kernel(case) if case.steps else "a program without steps has nothing to compile"

    def preload(self) -> None:
        if not find_spec("torch"):
            raise BackendUnavailable(f"{self.name} needs PyTorch; {install_advice(['torch'])}")
        for package in ("torch", *self.packages):
            try:
                import_module(package)
            except ImportError as error:
                raise BackendUnavailable(f"{self.name} cannot import {package}: {error}") from error

    def start(self) -> Environment:
        torch.set_num_threads(1)
        modules = {name: import_module(name) for name in ("torch", *self.packages)}
        return Environment("cpu", {name: str(getattr(m, "__version__", "?")) for name, m in modules.items()})

    def build_key(self, case: Case) -> str:
        return case.structure

    def build(self, case: Case) -> Any:
        statements = self._statements(case)
        module = _import_program(source.module_file(*statements.definitions))
        compiled = statements.build({"Program": module.Program, "compile_module": self.compile}, case)
        if not callable(compiled):
            raise AdapterLimit(f"`compile` must return a callable, not {type(compiled).__name__}")
        return compiled

    def run(self, program: Any, case: Case) -> Observation:
        statements = self._statements(case)
        scope = statements.run({"compiled": program}, case)
        outputs = list(map(_to_array, scope["outputs"]))
        if self._returns_buffers(case):  # a tool may return too few, which the comparison reports
            count = len(case.outputs)
            return Observation(outputs[:count], [buffer.reshape(-1) for buffer in outputs[count:]])
        return Observation(outputs, [_to_array(eval(buffer, scope)) for buffer in statements.inputs.buffers])

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer | None:
        if not (definition := self.quoted_compile()):
            return None
        statements = self._statements(case)
        statements = replace(statements, definitions=[*statements.definitions, definition])
        return statements.script_parts(case, example, [ONE_THREAD] if case.has(Trait.CONVOLUTION) else [])


class _ToolOnModel(ModelCompiler):
    """Lets `check_model` compile a user's whole model with the `compile` method of a ModuleBackend."""

    module, function = "torch.models", "with_the_tool"
    may_hide_state = takes_only_tensors = True

    def __init__(self, backend: ModuleBackend) -> None:
        self._backend = backend
        self.has_gradients = "gradients" in backend.features

    def compile(self, model: Any, args: Args, kwargs: Keywords, options: Keywords) -> Any:
        return on_flat_tensors(self._backend.compile, model, args, kwargs)

    def definitions(self) -> list[str] | None:
        if not (quoted := self._backend.quoted_compile()):
            return None
        call = "return on_flat_tensors(compile_module, model, args, kwargs)"
        own = function_source(self.function, ["model", "args", "kwargs"], [call])
        return [quoted, *helpers_for(own, self.module), own]
