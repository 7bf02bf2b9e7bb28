"""Finds the stage of TVM at which a Case goes wrong, by running it with stages switched off or replaced."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from stridewise.backends.lazy import torch_runtime
from stridewise.backends.patches import Patch, Trial, wrapping
from stridewise.backends.protocol import Backend, Observation
from stridewise.backends.registry import load_backend
from stridewise.backends.torch.source import flat_shapes
from stridewise.backends.tvm.lazy import tvm
from stridewise.backends.tvm.schedules.options import is_scheduled
from stridewise.case import Case

# In the order in which dlight offers them a function. Fallback takes whatever they leave.
_DLIGHT_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction")
_IMPORTER = "stridewise.backends.tvm.importer:ImporterBackend"


@contextmanager
def _torch_runs_the_export() -> Iterator[None]:
    """Skip TVM, and let PyTorch run the exported program that TVM's importer would have received."""

    def decompose(original: Any, exported: Any, run_ep_decomposition: bool) -> Any:
        return (exported.run_decompositions() if run_ep_decomposition else exported).module()

    def run(original: Any, backend: Any, program: Any, case: Case) -> Observation:
        shaped = zip(case.buffers, flat_shapes(case), strict=True)
        bases = [torch_runtime.to_tensor(buffer.array().reshape(shape)) for buffer, shape in shaped]
        outputs = program(*bases)[: len(case.outputs)]
        buffers = [torch_runtime.to_array(base).reshape(-1) for base in bases]
        return Observation(list(map(torch_runtime.to_array, outputs)), buffers)

    with (
        wrapping("tvm.relax.frontend.torch:from_exported_program")(decompose)(),
        wrapping(f"{_IMPORTER}.compile")(lambda original, backend, program: program)(),
        wrapping(f"{_IMPORTER}.run")(run)(),
    ):
        yield


def _run_by(replaced: Backend, name: str) -> Patch:
    """Return a patch under which the backend `replaced` hands its Cases to the backend called `name`."""
    other = load_backend(name)
    build, run = staticmethod(other.build), staticmethod(other.run)
    return partial(mock.patch.multiple, type(replaced), build=build, run=run)


def _without_rules(names: tuple[str, ...]) -> Patch:
    return wrapping(*(f"tvm.s_tir.dlight.gpu:{name}.apply" for name in names))(lambda *arguments: None)


def _without_pass(name: str) -> Patch:
    return wrapping(f"tvm.relax.transform:{name}")(lambda *arguments: tvm.transform.Sequential([]))


@wrapping("stridewise.backends.tvm.lowering.program:desired_layouts")
def _without_convert_layout(original: Any, case: Case) -> dict[str, list[str]]:
    return {}


@wrapping("tvm.s_tir.dlight:ApplyDefaultSchedule")
def _without_dlight(original: Any, *rules: Any) -> Any:
    """Replace dlight, TVM's default GPU scheduler, by one that only spreads loops over threads."""
    return tvm.s_tir.transform.DefaultGPUSchedule()


@wrapping("stridewise.backends.tvm.schedules.options:is_scheduled")
def _without_the_schedule(original: Any, case: Case) -> bool:
    return False


def _rule_at_fault(passes: Trial) -> str:
    """Name the first of TVM's default GPU schedules (dlight's rules) that makes the Case fail if enabled."""

    def fails_with_first(count: int) -> bool:
        return not passes(_without_rules(_DLIGHT_RULES[count:]))

    return _DLIGHT_RULES[bisect_left(range(1, len(_DLIGHT_RULES)), True, key=fails_with_first)]


def _locate_in_cuda_pipeline(passes: Trial) -> str:
    only_fallback = _without_rules(_DLIGHT_RULES)
    if passes(only_fallback):
        return f"dlight's rule {_rule_at_fault(passes)}"
    if passes(only_fallback, _without_pass("FuseOps")):
        return "TVM's fusion"
    if passes(_without_dlight, _without_pass("FuseOps")):
        return "dlight's rule Fallback"
    return "TVM's legalization or code generation for CUDA"


def locate(backend: Backend, case: Case, passes: Trial) -> str | None:
    """Name the stage that makes a Case fail, by rerunning it with parts of TVM switched off or replaced."""
    if is_scheduled(case) and passes(_without_the_schedule):
        kind = "MetaSchedule's candidate" if "candidate" in case.options else "the schedule's primitives"
        return f"{kind}, or the passes that lower the result"
    imports = backend.name.startswith("tvm-torch")
    if imports and not passes(_torch_runs_the_export):
        return "torch.export"
    for_llvm = _run_by(backend, "tvm-torch" if imports else "tvm-llvm")
    if backend.name.endswith("-cuda") and passes(for_llvm):
        return _locate_in_cuda_pipeline(passes)
    if case.options.get("desired_layouts") and not imports and passes(for_llvm, _without_convert_layout):
        return "TVM's pass ConvertLayout, or the legalization of what it makes"
    if passes(for_llvm, _without_pass("RewriteDataflowReshape")):
        return "TVM's pass RewriteDataflowReshape"
    if imports and load_backend("tvm-llvm").unsupported(case):
        return "TVM's PyTorch importer or legalization"
    if imports and passes(_run_by(backend, "tvm-llvm")):
        return "TVM's PyTorch importer"
    return "TVM's operators or their legalization"
