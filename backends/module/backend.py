"""The base class for a backend whose tool takes a torch module: an exporter, a tracer or a compiler."""

import hashlib
import linecache
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for
from stridewise.backends.models import ModelCompiler
from stridewise.backends.module.quoting import method_as_function
from stridewise.backends.poison import with_poisoned_heap
from stridewise.backends.protocol import AdapterLimit, Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_advice
from stridewise.backends.reproducer import OneDraft, Reproducer
from stridewise.backends.torch import script, source
from stridewise.backends.torch.base import ONE_THREAD, missing_kernel, script_buffers
from stridewise.backends.torch.names import with_free_names
from stridewise.case import Case, numpy_dtype
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait
from stridewise.case.printing import function_source, tuple_items

_PROGRAM_PREFIX = "stridewise_program_"


def _import_program(text: str) -> ModuleType:
    """Make a Python module of this text, in place of the last one.

    Tools find it as they would one on disk: torch.jit.script reads its source, and pickle imports it.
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
    except Exception as error:  # ours, so it must not pass for the tool's refusal
        raise AdapterLimit(f"cannot write the case as torch code: {error!r}") from error
    return module


def _writes(case: Case) -> bool:
    return any(step.operation.in_place for step in case.steps)


def _new_inputs(case: Case) -> tuple[Any, ...]:
    """A contiguous tensor for each buffer."""
    import torch

    from stridewise.backends.torch.runtime import new_base

    parts = zip(script_buffers(case), case.buffers, source.flat_shapes(case), strict=True)
    return tuple(new_base(flat, getattr(torch, buffer.dtype), "cpu", shape) for flat, buffer, shape in parts)


def _to_array(result: Any) -> Array:
    """A copy of a torch tensor or a NumPy array, in its own dtype."""
    import torch

    if isinstance(result, np.ndarray | np.generic):
        return np.array(result)
    if not isinstance(result, torch.Tensor):
        raise AdapterLimit(
            "the callable that `compile` returns must give torch tensors or NumPy arrays, "
            f"not {type(result).__name__}"
        )
    tensor = result.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy()).view(numpy_dtype("bfloat16"))
    return np.array(tensor.numpy())


class ModuleBackend(Backend):
    """Runs Cases through a tool that takes a torch module. A subclass writes only `compile`.

    The module takes one contiguous tensor for each of the Case's buffers, and cuts strided and overlapping
    inputs from them itself. It returns a tuple: the outputs, and if it writes, each argument as it left it.
    """

    fills = 3
    # The tool's top-level modules. A worker imports them once, and reports give their versions.
    packages: Sequence[str] = ()
    # True if the callable must write to its arguments as the module does. They are then not returned.
    writes_to_inputs: bool = False

    @abstractmethod
    def compile(self, module: Any, example_inputs: tuple[Any, ...]) -> Callable[..., Any]:
        """A callable that takes tensors like the examples, and gives what the module would.

        It is called with other data than the examples hold.
        It may give torch tensors or NumPy arrays, in a tuple or a list, or alone if there is only one.
        """

    def model_compiler(self) -> ModelCompiler:
        return _ToolOnModel(self)

    def quoted_compile(self) -> tuple[str, str] | None:
        """What a script must define, and the expression that then stands for `compile`.

        It quotes `compile` if that stands alone, and else imports this class. None if it can do neither.
        """
        own = type(self)
        if definition := method_as_function(own.compile, "compile_module"):
            return definition, "compile_module"
        if own.__module__ != "__main__" and own.__qualname__.isidentifier():
            return f"from {own.__module__} import {own.__name__}", f"{own.__name__}().compile"
        return None

    def _script_parts(self, examples: str, arguments: str) -> tuple[list[str], list[str]] | None:
        """What a script must define, and its statements that compile `Program` and leave the `outputs`."""
        if not (quoted := self.quoted_compile()):
            return None
        definition, function = quoted
        return [definition], [
            f"outputs = {function}(Program().eval(), {examples})({arguments})",
            "outputs = outputs if isinstance(outputs, tuple | list) else [outputs]",
        ]

    def _returns_buffers(self, case: Case) -> bool:
        return not self.writes_to_inputs and _writes(case)

    def _module_source(self, case: Case) -> list[str]:
        """The functions that the program needs, and then the class `Program`."""
        *helpers, program = script.with_helpers(source.flat_program_source(case, self._returns_buffers(case)))
        return [*helpers, script.as_module(program)]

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
        import torch

        torch.set_num_threads(1)
        modules = {name: import_module(name) for name in ("torch", *self.packages)}
        return Environment("cpu", {name: str(getattr(m, "__version__", "?")) for name, m in modules.items()})

    def build_key(self, case: Case) -> str:
        return case.structure

    def build(self, case: Case) -> Any:
        text = "\n\n\n".join([source.imports_source(case), *self._module_source(with_free_names(case))])
        compiled: object = self.compile(_import_program(f"{text}\n").Program().eval(), _new_inputs(case))
        if not callable(compiled):
            raise AdapterLimit(f"`compile` must return a callable, not {type(compiled).__name__}")
        return compiled

    def run(self, program: Any, case: Case) -> Observation:
        inputs = _new_inputs(case)
        returned = with_poisoned_heap(program, *inputs)
        results = list(map(_to_array, returned if isinstance(returned, tuple | list) else [returned]))
        if self._returns_buffers(case):
            outputs, buffers = results[: len(case.outputs)], results[len(case.outputs) :]
        else:
            outputs, buffers = results, list(map(_to_array, inputs))
        return Observation(outputs, [buffer.reshape(-1) for buffer in buffers])

    def reproducer(self, case: Case) -> Reproducer | None:
        return self.reproducer_with_example(case, None)

    def reproducer_with_example(self, case: Case, example: Case | None) -> Reproducer | None:
        case = with_free_names(case)
        names = source.flat_names(case)
        # A tracer runs the module on the examples, and so would write to the inputs too early.
        examples = [f"{name}.clone()" for name in names] if _writes(case) else names
        parts = self._script_parts("_examples" if example else f"({tuple_items(examples)})", ", ".join(names))
        if parts is None:
            return None
        definitions, call = parts
        inputs = [*([ONE_THREAD] if case.has(Trait.CONVOLUTION) else []), *script.flat_inputs(case)]
        if example:
            inputs.append(f"_examples = ({tuple_items(script.flat_tensors(example))})")
        if self._returns_buffers(case):
            names = [f"outputs[{len(case.outputs) + number}]" for number in range(len(names))]
        setup = [*self._module_source(case), *definitions, "\n".join(inputs)]
        return OneDraft(script.torch_draft(case, setup, call, [f"{name}.flatten()" for name in names]), "")


class _ToolOnModel(ModelCompiler):
    """Hands a whole model to the `compile` of a ModuleBackend."""

    module, function = "torch.models", "with_the_tool"
    may_hide_state = True

    def __init__(self, backend: ModuleBackend) -> None:
        self._backend = backend
        self.has_gradients = "gradients" in backend.features

    def compile(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Any:
        from stridewise.backends.torch.models import on_flat_tensors

        return on_flat_tensors(self._backend.compile, model, args, kwargs)

    def definitions(self) -> list[str] | None:
        if not (quoted := self._backend.quoted_compile()):
            return None
        call = f"return on_flat_tensors({quoted[1]}, model, args, kwargs)"
        own = function_source(self.function, ["model", "args", "kwargs"], [call])
        return [quoted[0], *helpers_for(own, self.module), own]
