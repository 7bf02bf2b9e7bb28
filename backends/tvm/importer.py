"""tvm-torch and tvm-torch-cuda: torch.export, then TVM's importer, then the same compile and run."""

import importlib
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from stridewise.backends.protocol import BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_command
from stridewise.backends.torch.base import missing_kernel
from stridewise.backends.torch.source import flat_program_source, flat_shapes, program_imports
from stridewise.backends.tvm.base import TargetKind, TvmBackend, define
from stridewise.backends.tvm.script import frame_script, quote
from stridewise.case import Case


def _load_exporting() -> Any:
    return importlib.import_module("stridewise.backends.tvm.exporting")


def _returns_buffers(case: Case) -> bool:
    return bool(case.options.get("return_buffers"))


def _decomposes(case: Case) -> bool:
    return not case.options.get("keep_inplace")


def _source(case: Case) -> str:
    return f"{program_imports(case)}\n\n\n{flat_program_source(case, _returns_buffers(case))}"


def _signature(case: Case) -> dict[str, Any]:
    return {
        "tensors": [
            (tuple(shape), buffer.dtype)
            for shape, buffer in zip(flat_shapes(case), case.buffers, strict=True)
        ],
        "sizes": [],
        "outputs": len(case.outputs),
        "written": list(range(len(case.buffers))) if _returns_buffers(case) else [],
    }


class ImporterBackend(TvmBackend):
    # An imported function never changes its arguments. Most programs therefore return their final
    # buffers, or that one defect would hide every other.
    variants = {"return_buffers": (True, True, True, False)}  # noqa: RUF012
    fills = 8
    timeout = 120

    def __init__(self, target: TargetKind) -> None:
        super().__init__(target)
        self.name = "tvm-torch" if target == "llvm" else "tvm-torch-cuda"
        self.examples = 100 if target == "llvm" else 70

    def unsupported(self, case: Case) -> str | None:
        return "the importer takes no backward graphs" if case.upstream else missing_kernel(case)

    def preload(self) -> None:
        super().preload()
        try:
            _load_exporting()
        except ModuleNotFoundError as missing:
            if missing.name != "torch":
                raise
            advice = install_command(("torch",))
            raise BackendUnavailable(f"{self.name} needs PyTorch; run: {advice}") from missing
        importlib.import_module("torch._dynamo")

    def start(self) -> Environment:
        environment = super().start()
        import torch

        torch.set_num_threads(1)
        return replace(environment, versions={**environment.versions, "torch": str(torch.__version__)})

    def build_key(self, case: Case) -> Hashable:
        return case.structure

    def build(self, case: Case) -> Any:
        program = define(_source(case), "program", {})
        tensors = _signature(case)["tensors"]
        return self.compile(_load_exporting().export_to_relax(program, tensors, _decomposes(case)))

    def run(self, program: Any, case: Case) -> Observation:
        return self.execute(program, case, _signature(case))

    def script(self, case: Case) -> str:
        signature = _signature(case)
        module = f"export_to_relax(program, {signature['tensors']}, decompose={_decomposes(case)})"
        return frame_script(self, [quote(_load_exporting()), _source(case)], module, signature)
