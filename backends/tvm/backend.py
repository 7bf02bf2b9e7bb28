"""tvm-llvm and tvm-cuda: Relax built directly, with no torch."""

import importlib
import inspect
from collections.abc import Hashable
from typing import Any

from stridewise.backends.protocol import AdapterLimit, Observation
from stridewise.backends.tvm.base import TargetKind, TvmBackend, define, load_runtime, reporting_faults
from stridewise.backends.tvm.lowering import Inexpressible, Lowered, lower
from stridewise.backends.tvm.script import frame_script
from stridewise.case import Case


def _load_kernels() -> dict[str, Any]:
    return vars(importlib.import_module("stridewise.backends.tvm.kernels"))


def _lower(case: Case) -> Lowered:
    """A failure here is ours, and must pass neither for TVM's error nor for its refusal of a bad call."""
    try:
        return lower(case)
    except Exception as error:
        raise AdapterLimit(f"cannot lower the case to Relax: {error!r}") from error


def build_module(lowered: Lowered) -> Any:
    """The Relax module, before any pass."""
    namespace = _load_kernels() | {"relax": load_runtime().relax}
    return define(lowered.source, "build_module", namespace)()


class RelaxBackend(TvmBackend):
    features = frozenset({"symbolic"})
    # Where Relax's contract is PyTorch's. It allows empty tensors, bool and negative padding, takes
    # no bias, and has no unfold or fold whose arguments it could check.
    enforces = ("CONVT-5", "CONVT-6", "CONVT-8", "CONVT-9", "CONVT-12", "CONVT-13")
    fills = 16

    def __init__(self, target: TargetKind) -> None:
        super().__init__(target)
        self.name = f"tvm-{target}"
        self.examples = 200 if target == "llvm" else 150

    def unsupported(self, case: Case) -> str | None:
        if case.upstream is not None:
            return "this adapter builds no gradients"
        if any(step.op in ("index", "setitem", "index_put_") for step in case.steps):
            try:
                lower(case)
            except Inexpressible as reason:
                return str(reason)
            except (ArithmeticError, LookupError, ValueError):
                return None  # an invalid Case, which the oracle judges
        return None

    def build_key(self, case: Case) -> Hashable:
        if case.options.get("symbolic") and (lowered := _lower(case)).symbolic:
            return lowered.source, repr(case.options)
        return case.structure

    def build(self, case: Case) -> Any:
        lowered = _lower(case)
        with reporting_faults():
            module = load_runtime().convert_layouts(build_module(lowered), lowered.desired_layouts)
        return self.compile(module)

    def run(self, program: Any, case: Case) -> Observation:
        return self.execute(program, case, lower(case).signature)

    def script(self, case: Case) -> str:
        lowered = lower(case)
        kernels = [inspect.getsource(_load_kernels()[name]) for name in sorted(lowered.kernels)]
        imports = ["import math\n\nfrom tvm import te"] if kernels else []
        module = "build_module()"
        if lowered.desired_layouts:
            module = f"convert_layouts({module}, {lowered.desired_layouts})"
        return frame_script(self, [*imports, *kernels, lowered.source], module, lowered.signature)
