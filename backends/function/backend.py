"""The backend that runs one-step Cases on a user's function, called like the same operation in PyTorch."""

import math
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, inputs_by_role
from stridewise.backends.function.emulation import EMULATOR_IMPORT, TritonEmulation, in_emulator
from stridewise.backends.function.importing import binding_source, import_roots, pickled
from stridewise.backends.function.margins import MemoryFault, as_bits
from stridewise.backends.function.script import jax_script_parts, numpy_script_parts, torch_script_parts
from stridewise.backends.protocol import Backend, BackendUnavailable, Environment, Fault, Observation
from stridewise.backends.registry import install_advice
from stridewise.backends.reproducer import HowItFailed, Reproducer, ScriptParts
from stridewise.backends.torch.device import start_device
from stridewise.case import Case, Input, numpy_dtype
from stridewise.case.arguments import Role, refs_in
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import function_source

Arrays = str | tuple[Kernel, Kernel]
# The option of a Case that changes the keywords of `call_fenced`, to find the cause of a failure.
MEMORY_OPTION = "kernel_memory"

_HELPER_MODULES = ("function.calls", "function.margins", "poison")
_MEMORY_SYMPTOMS = ("out-of-bounds read", "out-of-bounds write", "unwritten", "uninitialized read")
_OWN_CHECKS = ("as_result", "require_unmoved")


@dataclass(frozen=True)
class _Reproducer(Reproducer):
    """Chooses a failure's script: `short`, which only calls the user's function, or the full `script`.

    Only the full one detects stray memory accesses, an unfilled `out`, a wrong result type or new strides.
    """

    short: ScriptParts
    script: str

    def parts_for(self, failure: HowItFailed) -> ScriptParts | str:
        if failure.by_emulator:  # an emulator sees its faults without margins
            report = 'sys.exit(f"MISMATCH: {fault.symptom}: {fault}\\n{fault.evidence}")'
            call = [f"    {line}" for line in self.short.call]
            imports = {**self.short.imports, "Fault": "from stridewise.backends import Fault"}
            call = ["try:", *call, "except Fault as fault:", f"    {report}"]
            return replace(self.short, imports=imports, call=call)
        needs_margins = failure.symptom in _MEMORY_SYMPTOMS or failure.located
        return self.script if needs_margins or failure.origin in _OWN_CHECKS else self.short


def _in_own_dtype(array: Array, dtype: str) -> Array:
    """If `dtype` is bfloat16, convert an array that holds such values as float32 back to bfloat16."""
    return np.asarray(as_bits(array, dtype)).view(numpy_dtype(dtype)) if dtype == "bfloat16" else array


def _needs_x64(case: Case) -> bool:
    """Does the Case use a 64-bit dtype, other than for indices, so that it needs JAX's `x64` mode?

    Only such Cases turn `x64` on, since that mode also changes JAX's default dtypes.
    """
    (step,) = case.steps
    selectors = [step[name] for name in step.operation.arguments_with(Role.SELECTOR)]
    indices = {ref.name for selector in selectors for ref in refs_in(selector)}
    dtypes = [view.dtype for view in case.inputs if view.name not in indices]
    return any(str(dtype).endswith("64") for dtype in (*dtypes, step.arguments.get("dtype")))


def buffer_names(case: Case) -> list[str]:
    """Name each buffer for messages, after the function's arguments that lie on it."""
    inputs = inputs_by_role(case)
    names = ([view.name for view in inputs if view.buffer == n] for n in range(len(case.buffers)))
    return [", ".join(own) or f"buffer{number}" for number, own in enumerate(names)]


class FunctionBackend(Backend):
    """The backend that runs each Case by calling a user's function, and checks the memory around its inputs.

    `arrays` names the kind of array that the function takes, and `gradients` says how to get its gradients,
    as in `check`. If given, `out(case)` describes a tensor that the function must fill with its result.
    """

    fixed: Sequence[str] = ()  # arguments that have just one value, so the function need not take them
    # Set by `check` where a crash does no harm: whether buffers touch guard pages, and what they stay
    # aligned to, in bytes, when their end does.
    guard_pages = False
    alignment = 1
    # Set by a worker. A Case can take several calls of the user's functions, and each has the whole timeout.
    before_call: Callable[[], None] | None = None

    def __init__(
        self,
        function: Kernel,
        arrays: Arrays,
        gradients: bool | Kernel = False,
        out: Callable[[Case], Input] | None = None,
    ) -> None:
        is_pair = isinstance(arrays, Sequence) and len(arrays) == 2 and all(map(callable, arrays))
        library, _, device = arrays.partition(":") if isinstance(arrays, str) else ("", "", "")
        has_devices = library in ("torch", "jax")
        if not callable(function):
            raise TypeError(f"the kernel must be callable, not {type(function).__name__}")
        if not (is_pair or has_devices or arrays == "numpy"):
            choices = '"numpy", "torch", "torch:DEVICE", "jax", "jax:DEVICE" or (wrap, unwrap)'
            raise ValueError(f"arrays must be {choices}; got {arrays!r}")
        if gradients is True and not has_devices:
            raise ValueError(
                "gradients=True needs torch's autograd or JAX; pass the backward function instead"
            )
        if gradients is True and out:
            raise ValueError("autograd cannot follow a write to `out`; pass the backward function instead")
        if library == "jax" and out:
            raise ValueError("JAX's arrays cannot be changed, so no function can write to `out`")
        if has_devices and not find_spec(library):
            raise BackendUnavailable(f"{library} is not installed; {install_advice((library,))}")
        self.name = getattr(function, "__name__", type(function).__name__)
        self.library, self.device = library, device or "cpu"  # the library is "" for (wrap, unwrap)
        self.features = frozenset({"gradients"} if gradients else ())
        self.transforms_convolutions = self.device != "cpu"
        self.out, self.triton = out, TritonEmulation()
        self.functions: dict[str, Any] = {"kernel": function}
        if callable(gradients):
            self.functions["kernel_backward"] = gradients
        if is_pair:
            self.functions |= {"wrap": arrays[0], "unwrap": arrays[1]}
        self.import_roots = [root for each in self.functions.values() for root in import_roots(each)]

    def __getstate__(self) -> bytes:
        try:
            return pickled({name: value for name, value in vars(self).items() if name != "callers"})
        except Exception as error:
            raise TypeError(
                f"{self.name} cannot be sent to a worker process ({error}); define it at the top level "
                "of a module that can be imported, or leave out isolate and workers"
            ) from error

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @cached_property
    def callers(self) -> dict[str, Caller]:
        callers = {"kernel": Caller("kernel", self.functions["kernel"], self.fixed)}
        if backward := self.functions.get("kernel_backward"):
            callers["kernel_backward"] = Caller("kernel_backward", backward, self.fixed, callers["kernel"])
        return callers

    def preload(self) -> None:
        import_module(self.library or "numpy")
        if self.library == "torch" and self.features:  # autograd would import it anew in each worker
            import_module("torch.fx.experimental.symbolic_shapes")

    def start(self) -> Environment:
        if self.library != "jax":
            return start_device(self.device) if self.library == "torch" else Environment()
        jax = import_module("jax")
        try:
            jax.devices(self.device)
        except RuntimeError as error:
            raise BackendUnavailable(f"JAX cannot use the device {self.device}: {error}") from None
        return Environment(self.device, {"jax": jax.__version__})

    def _call_lines(self, case: Case) -> list[str]:
        """Write statements that call the user's functions, and leave the list of results in `outputs`."""
        (step,) = case.steps
        forward = self.callers["kernel"].source(case, out=bool(self.out))
        operands = [view.name for view in inputs_by_role(case)[: len(step.operands)]]
        if step.operation.in_place:
            return [forward, "outputs = []"]
        if step.has(Trait.SEVERAL_RESULTS):
            return [f"outputs = list({forward})"]
        if case.upstream and "kernel_backward" not in self.callers:
            names = ", ".join(operands)
            if self.library == "jax":
                return [
                    f"output, pull_back = jax.vjp(lambda {names}: {forward}, {names})",
                    "outputs = [output, *pull_back(grad_output)]",
                ]
            return [
                f"[{names}] = leaves = [tensor.detach().requires_grad_() for tensor in [{names}]]",
                f"output = {forward}",
                "outputs = [output, *torch.autograd.grad(output, leaves, grad_output)]",
            ]
        lines = [forward, "outputs = [out]"] if self.out else [f"outputs = [{forward}]"]
        if not case.upstream:
            return lines
        return [
            f"gradients = {self.callers['kernel_backward'].source(case)}",
            "gradients = gradients if isinstance(gradients, list | tuple) else [gradients]",
            *lines,
            f"outputs += gradients[:{len(operands)}]",
        ]

    def _run_source(self, case: Case) -> str:
        """Write a function `run(buffers)` that calls the user's function with poison around each buffer."""
        inputs, names = inputs_by_role(case), buffer_names(case)
        dtypes = [buffer.dtype for buffer in case.buffers]
        results, lines = list(case.output_names), []
        if self.out:
            out = self.out(case)
            inputs.append(out)
            names.append("out")
            dtypes.append(out.dtype)
            results[0] = "out"
            dtype = "buffers[0].dtype" if out.dtype == dtypes[0] else repr(out.dtype)
            lines.append(f"buffers = [*buffers, np.zeros({math.prod(out.shape)}, {dtype})]")
        if self.library == "torch":
            caller, extra = "call_on_torch", repr(self.device)
        elif self.library == "jax":
            caller, extra = "call_on_jax", f"{self.device!r}, {_needs_x64(case)}"
        else:
            caller = "call_on_arrays"
            extra = "as_numpy, as_numpy" if self.library else "wrap, unwrap"
        memory: dict[str, Any] = {"out": bool(self.out), "finite": case.has(Trait.MAXIMUM)}
        if self.guard_pages:
            memory |= {"guards": ("start", "end"), "alignment": self.alignment}
        memory.update(case.options.get(MEMORY_OPTION, ()))
        call = function_source("call", (v.name for v in inputs), [*self._call_lines(case), "return outputs"])
        lines += [
            *call.splitlines(),
            f"views = {[(view.buffer, view.offset, view.shape, view.strides) for view in inputs]}"
            "  # buffer, offset, shape, strides",
            f"contents = list(zip({names}, buffers, {dtypes}))",
            f"observe = lambda fenced: with_poisoned_heap({caller}, call, fenced, views, {extra})",
            f"observed = call_fenced(observe, contents, {results}, **{memory})",
        ]
        # A view may be returned as a copy, and a layout transform's input may have the right layout already.
        if case.steps[0].operation.kind is Kind.VIEW or case.steps[0].op == "layout_transform":
            lines.append('observed["storages"] = None')
        return function_source("run", ["buffers"], [*lines, "return observed"])

    def _call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        if self.before_call:
            self.before_call()
        return self.functions[name](*arguments, **keywords)

    def run(self, program: None, case: Case) -> Observation:
        namespace = public_names(*_HELPER_MODULES)
        namespace["jax"] = sys.modules.get("jax")  # the call for gradients uses it
        namespace |= {name: partial(self._call, name) for name in self.functions}
        exec(self._run_source(case), namespace)
        run = partial(namespace["run"], [buffer.array() for buffer in case.buffers])
        try:
            with np.errstate(all="ignore"):  # inf and NaN are in the data on purpose
                observed = self.triton.call(run) if self.device == "cpu" else run()
        except MemoryFault as fault:
            raise Fault(*fault.args) from None
        except Fault as fault:  # only an emulator raises one within the user's function
            fault.by_emulator = True
            raise
        outputs = map(_in_own_dtype, observed["outputs"], observed["dtypes"])
        buffers = map(_in_own_dtype, observed["buffers"], (buffer.dtype for buffer in case.buffers))
        return Observation(list(outputs), list(buffers), storages=observed["storages"])

    def script(self, case: Case) -> str:
        heading, *indented = self._run_source(case).splitlines()
        body = [line.removeprefix("    ") for line in indented]
        if self.library != "torch" and case.inputs[0].dtype == "bfloat16":
            cast = "buffers = [b.astype(ml_dtypes.bfloat16) if b.dtype == 'float32' else b for b in buffers]"
            body = ["import ml_dtypes", cast, *body]
        if self.triton.used:
            body = in_emulator(body)
        handler = ["    except MemoryFault as fault:", "        sys.exit('MISMATCH: %s: %s' % fault.args)"]
        run = "\n".join([heading, "    try:", *(f"        {line}" for line in body), *handler])
        opening = "\n".join([f"import sys, {self.library or 'numpy'}", *self._bindings()])
        return "\n\n\n".join([opening, run, *helpers_for(run, *_HELPER_MODULES)])

    def _bindings(self) -> list[str]:
        """Write a script's imports of the user's functions, as `kernel`, `kernel_backward` and so on."""
        lines = (line for name, function in self.functions.items() for line in binding_source(name, function))
        return [*dict.fromkeys(lines), *([EMULATOR_IMPORT] if self.triton.used else [])]

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer | None:
        if "wrap" in self.functions:
            return None  # only `script` follows what a conversion does to the inputs
        out = self.out(case) if self.out else None
        opening, call = "\n".join(self._bindings()), self._call_lines(case)
        if self.triton.used:
            call = in_emulator(call)
        if self.library == "torch":
            short = torch_script_parts(case, opening, call, out, self.device)
        elif self.library == "jax":
            short = jax_script_parts(case, opening, call, self.device, _needs_x64(case))
        else:
            short = numpy_script_parts(case, opening, call, out)
        return _Reproducer(short, self.script(case))
