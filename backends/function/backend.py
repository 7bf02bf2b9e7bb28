"""Runs one-step Cases on a function with the signature of its torch.nn.functional twin."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.importing import binding_source
from stridewise.backends.function.script import call_lines, function_draft
from stridewise.backends.protocol import Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_advice
from stridewise.backends.reproducer import OneDraft, Reproducer
from stridewise.backends.torch.base import script_buffers, to_observation
from stridewise.backends.torch.device import start_device
from stridewise.case import Case, Input, Step
from stridewise.case.operations import Trait
from stridewise.case.printing import function_source, is_default, literal

Arrays = str | tuple[Kernel, Kernel]
_TENSORS = ("input", "weight", "bias")
_LAYOUTS = ("layout", "kernel_layout")
_LEADING = {"kernel": (), "kernel_backward": ("grad_output",)}  # the tensors that come before the operands


def attribute_names(step: Step) -> list[str]:
    """The arguments that are passed by keyword: all but the tensors and the layout strings."""
    return [name for name in step.operation.signature if name not in _TENSORS + _LAYOUTS]


def _operand_roles(step: Step) -> tuple[str, ...]:
    return _TENSORS[: len(step.operands)]


def _inputs_by_role(case: Case) -> list[Input]:
    """The operands, then any upstream gradient. The Case's own names could repeat, or hide a function's."""
    (step,) = case.steps
    names = dict(zip(_operand_roles(step), step.operands, strict=True))
    if case.upstream:
        names["grad_output"] = case.upstream
    return [replace(case.input(name), name=role) for role, name in names.items()]


def takes(function: Kernel, *positional: object, **keywords: object) -> bool:
    """Does the function's signature have room for these arguments?"""
    try:
        inspect.signature(function).bind_partial(*positional, **keywords)
    except ValueError:  # a built-in without a signature
        return True
    except TypeError:
        return False
    return True


def takes_bias(function: Kernel, step: Step, leading: int = 0) -> bool:
    """Is there room for a tensor after the weight, which is not the place of an attribute?"""
    attributes = {name: 0 for name in attribute_names(step) if takes(function, **{name: 0})}
    return takes(function, *range(leading + 3), **attributes)


class FunctionBackend(Backend):
    """`arrays` and `gradients` are the arguments of `stridewise.check`."""

    def __init__(self, function: Kernel, arrays: Arrays, gradients: bool | Kernel = False) -> None:
        is_pair = isinstance(arrays, Sequence) and len(arrays) == 2 and all(map(callable, arrays))
        on_torch = isinstance(arrays, str) and arrays.partition(":")[0] == "torch"
        if not callable(function):
            raise TypeError(f"the kernel must be callable, not {type(function).__name__}")
        if not (is_pair or on_torch or arrays == "numpy"):
            raise ValueError(
                f'arrays must be "numpy", "torch", "torch:DEVICE" or (wrap, unwrap); got {arrays!r}'
            )
        if gradients is True and not on_torch:
            raise ValueError(
                "gradients=True needs torch's autograd; with other arrays, pass the backward function"
            )
        if on_torch and not find_spec("torch"):
            raise BackendUnavailable(f"torch is not installed; {install_advice(('torch',))}")
        self.name = getattr(function, "__name__", type(function).__name__)
        self.device = (str(arrays).partition(":")[2] or "cpu") if on_torch else None
        self.features = frozenset({"gradients"} if gradients else ())
        self.transforms_convolutions = self.device not in (None, "cpu")
        self.functions: dict[str, Any] = {"kernel": function}
        if callable(gradients):
            self.functions["kernel_backward"] = gradients
        if is_pair:
            self.functions |= {"wrap": arrays[0], "unwrap": arrays[1]}
        self._takes: dict[tuple[str, str], bool] = {}
        self._helper_modules = ["function.calls", "poison"]
        if on_torch:
            self._helper_modules += ["function.torch_calls", "torch.runtime"]

    def preload(self) -> None:
        public_names(*self._helper_modules)

    def start(self) -> Environment:
        self._namespace = public_names(*self._helper_modules)
        return start_device(self.device) if self.device else Environment()

    def _is_passed(self, name: str, argument: str, step: Step) -> bool:
        """Does the named function get this argument? It may go without one that has its default value."""
        if (name, argument) not in self._takes:
            function = self.functions[name]
            if argument == "bias":
                self._takes[name, argument] = takes_bias(function, step, len(_LEADING[name]))
            else:
                self._takes[name, argument] = takes(function, **{argument: 0})
        is_required = argument in step.operation.required
        return self._takes[name, argument] or is_required or not is_default(step, argument)

    def _call(self, name: str, step: Step) -> str:
        """The call of the named function, on tensors that are named after their roles."""
        passed = [*_LEADING[name], *_operand_roles(step)]
        if step.has(Trait.CONVOLUTION) and step["bias"] is None and self._is_passed(name, "bias", step):
            passed.append("None")
        keywords = [argument for argument in attribute_names(step) if self._is_passed(name, argument, step)]
        keywords += [layout for layout in _LAYOUTS if step.arguments.get(layout)]
        passed += [f"{argument}={literal(step[argument])}" for argument in keywords]
        return f"{name}({', '.join(passed)})"

    def _backward(self, case: Case) -> str | None:
        """The call that gives the gradients, or "autograd", or None if the Case has none."""
        if not case.upstream:
            return None
        return (
            self._call("kernel_backward", case.steps[0])
            if "kernel_backward" in self.functions
            else "autograd"
        )

    def _run_source(self, case: Case) -> str:
        (step,) = case.steps
        inputs, operands = _inputs_by_role(case), ", ".join(_operand_roles(step))
        backward = self._backward(case)
        if backward in (None, "autograd"):
            backward = repr(backward)
        else:
            backward = f"lambda grad_output, {operands}: {backward}"
        caller, extra = "call_on_numpy", ""
        if self.device:
            caller, extra = "call_on_torch", f", {literal(inputs[0].dtype)}, {self.device!r}"
        elif "wrap" in self.functions:
            caller, extra = "call_converted", ", wrap, unwrap"
        lines = [
            f"forward = lambda {operands}: {self._call('kernel', step)}",
            f"backward = {backward}",
            f"views = {[(view.buffer, view.offset, view.shape, view.strides) for view in inputs]}"
            "  # buffer, offset, shape, strides",
            f"observed = with_poisoned_heap({caller}, forward, backward, buffers, views{extra})",
        ]
        # A layout that is already right may come back as it is.
        returned = '{**observed, "storages": None}' if step.op == "layout_transform" else "observed"
        return function_source("run", ["buffers"], [*lines, f"return {returned}"])

    def run(self, program: None, case: Case) -> Observation:
        namespace = {**self._namespace, **self.functions}
        exec(self._run_source(case), namespace)
        if self.device:
            return to_observation(namespace["run"](script_buffers(case)), case)
        with np.errstate(all="ignore"):  # inf and NaN are in the data on purpose
            observed = namespace["run"]([buffer.array() for buffer in case.buffers])
        outputs = [output.copy() for output in observed["outputs"]]
        return Observation(outputs, observed["buffers"], storages=observed["storages"])

    def script(self, case: Case) -> str:
        run = self._run_source(case)
        if not self.device and case.inputs[0].dtype == "bfloat16":
            cast = "\n    import ml_dtypes\n\n    buffers = [b.astype(ml_dtypes.bfloat16) for b in buffers]\n"
            run = run.replace("\n", cast, 1)
        imports = ["import sys", "import torch"] if self.device else ["import sys"]
        opening = "\n".join([*imports, *self._bindings()])
        return "\n\n\n".join([opening, run, *helpers_for(run, *self._helper_modules)])

    def _bindings(self) -> list[str]:
        """Lines that import the user's functions under the names that the calls use."""
        lines = (line for name, function in self.functions.items() for line in binding_source(name, function))
        return list(dict.fromkeys(lines))

    def reproducer(self, case: Case) -> Reproducer | None:
        if "wrap" in self.functions:
            return None  # only `script` follows what a conversion does to the inputs
        (step,) = case.steps
        call = call_lines(self._call("kernel", step), self._backward(case), _operand_roles(step))
        draft = function_draft(case, _inputs_by_role(case), self.device, self._bindings(), call)
        return OneDraft(draft, self.script(case), own_checks=("as_result", "require_unmoved"))
