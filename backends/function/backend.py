"""Runs one-step Cases on a function with the signature of its torch.nn.functional twin."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from stridewise.backends import poison
from stridewise.backends.embedding import helpers_for
from stridewise.backends.function import calls
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.importing import binding_source
from stridewise.backends.protocol import Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_command
from stridewise.backends.torch.base import script_buffers, to_observation
from stridewise.backends.torch.device import start_device
from stridewise.case import Case, Step
from stridewise.case.operations import CONVOLUTIONS
from stridewise.case.printing import function_source, is_default, literal

Arrays = str | tuple[Kernel, Kernel]
_TENSORS = ("input", "weight", "bias")
_LAYOUTS = ("layout", "kernel_layout")


def attribute_names(step: Step) -> list[str]:
    return [
        name
        for name in (*step.operation.required, *step.operation.defaults)
        if name not in _TENSORS + _LAYOUTS
    ]


def takes(function: Kernel, *positional: object, **keywords: object) -> bool:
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
            raise BackendUnavailable(f"torch is not installed; run: {install_command(('torch',))}")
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

    def _helper_modules(self) -> list[ModuleType]:
        on_torch = ("function.torch_calls", "torch.runtime") if self.device else ()
        return [calls, poison, *(import_module(f"stridewise.backends.{name}") for name in on_torch)]

    def preload(self) -> None:
        self._helper_modules()

    def start(self) -> Environment:
        self._namespace = {
            name: value for module in self._helper_modules() for name, value in vars(module).items()
        }
        return start_device(self.device) if self.device else Environment()

    def _call(self, name: str, step: Step, leading: list[str]) -> str:
        """What the function does not take is left out, if it has its default value."""

        def is_passed(argument: str) -> bool:
            if (name, argument) not in self._takes:
                function = self.functions[name]
                is_bias = argument == "bias"
                taken = (
                    takes_bias(function, step, len(leading)) if is_bias else takes(function, **{argument: 0})
                )
                self._takes[name, argument] = taken
            return (
                self._takes[name, argument]
                or argument in step.operation.required
                or not is_default(step, argument)
            )

        absent_bias = step.op in CONVOLUTIONS and step["bias"] is None and is_passed("bias")
        layouts = [name for name in _LAYOUTS if step.arguments.get(name)]
        attributes = [*filter(is_passed, attribute_names(step)), *layouts]
        # The Case's own names could repeat, or hide the function's.
        tensors = [*leading, *_TENSORS[: len(step.operands)]]
        keywords = [f"{argument}={literal(step[argument])}" for argument in attributes]
        passed = [*tensors, *["None"] * absent_bias, *keywords]
        return f"lambda {', '.join(tensors)}: {name}({', '.join(passed)})"

    def _run_source(self, case: Case) -> str:
        (step,) = case.steps
        inputs = [case.input(name) for name in (*step.operands, *filter(None, [case.upstream]))]
        backward = "None"
        if case.upstream:
            own = "kernel_backward" in self.functions
            backward = self._call("kernel_backward", step, ["grad_output"]) if own else '"autograd"'
        caller, extra = "call_on_numpy", ""
        if self.device:
            caller, extra = "call_on_torch", f", {literal(inputs[0].dtype)}, {self.device!r}"
        elif "wrap" in self.functions:
            caller, extra = "call_converted", ", wrap, unwrap"
        lines = [
            f"forward = {self._call('kernel', step, [])}",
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
        bindings = [
            line for name, function in self.functions.items() for line in binding_source(name, function)
        ]
        imports = ["import sys", *["import torch"] * bool(self.device), *dict.fromkeys(bindings)]
        return "\n\n\n".join(["\n".join(imports), run, *helpers_for(run, *self._helper_modules())])
