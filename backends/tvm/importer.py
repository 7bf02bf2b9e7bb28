"""tvm-torch and tvm-torch-cuda: torch.export, then TVM's importer, then the same compile and run."""

import importlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import Trial, wrapping
from stridewise.backends.protocol import BackendUnavailable, Environment, Observation
from stridewise.backends.registry import install_command
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.torch.base import missing_kernel
from stridewise.backends.torch.model_compilers import TorchExport
from stridewise.backends.torch.names import with_free_names
from stridewise.backends.torch.script import IMPORTS, as_module, with_helpers
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.backends.torch.source import flat_program_source, flat_shapes, imports_source
from stridewise.backends.tvm import stages
from stridewise.backends.tvm.base import TargetKind, TvmBackend, define
from stridewise.backends.tvm.script import TvmReproducer, quote, whole_script
from stridewise.case import Case
from stridewise.case.printing import tuple_items


def _load_exporting() -> Any:
    return importlib.import_module("stridewise.backends.tvm.exporting")


def _returns_buffers(case: Case) -> bool:
    return bool(case.options.get("return_buffers"))


def _decomposes(case: Case) -> bool:
    return not case.options.get("keep_inplace")


def _definitions(case: Case) -> list[str]:
    """The functions that the torch program needs, and then `program` itself."""
    return with_helpers(flat_program_source(with_free_names(case), _returns_buffers(case)))


def _source(case: Case) -> str:
    return "\n\n\n".join([imports_source(case), *_definitions(case)])


def _signature(case: Case) -> dict[str, Any]:
    """The arguments of calling.execute that say how to call the imported module."""
    return {
        "tensors": [
            (tuple(shape), buffer.dtype)
            for shape, buffer in zip(flat_shapes(case), case.buffers, strict=True)
        ],
        "sizes": [],
        "outputs": len(case.outputs),
        "written": list(range(len(case.buffers))) if _returns_buffers(case) else [],
    }


@wrapping("stridewise.backends.tvm.models:with_tvm")
def _only_exported(
    original: Any, model: Any, args: Any, kwargs: Any, target: str, build: Any, **options: Any
) -> Any:
    from stridewise.backends.torch.models import with_torch_export

    return with_torch_export(model, args, kwargs, **options)


@wrapping("stridewise.backends.tvm.models:with_tvm")
def _for_llvm(
    original: Any, model: Any, args: Any, kwargs: Any, target: str, build: Any, **options: Any
) -> Any:
    return original(model, args, kwargs, "llvm", **options)


class _Importer(TorchExport):
    module, function = "tvm.models", "with_tvm"
    has_gradients = False

    def __init__(self, backend: TvmBackend) -> None:
        self._backend = backend

    def keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"target": self._backend.target, **options}

    def compile(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Any:
        compiled = super().compile(model, args, kwargs, {**options, "build": self._backend.compile})

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._backend.checking():
                return compiled(*args, **kwargs)

        return call

    def locate(self, passes: Trial) -> str:
        if not passes(_only_exported):
            return "torch.export"
        if self._backend.target == "cuda" and passes(_for_llvm):
            return "TVM's pipeline for CUDA"
        return "TVM's PyTorch importer, or the operators that it uses"


class ImporterBackend(TvmBackend):
    # An imported function never changes its arguments. So most programs also return their final buffers:
    # otherwise that one defect would hide every other in a program that writes.
    variants = {"return_buffers": (True, True, True, False)}  # noqa: RUF012
    example_data = False  # it is exported on zeros
    fills = 8
    timeout = 120

    def __init__(self, target: TargetKind) -> None:
        super().__init__(target)
        self.name = "tvm-torch" if target == "llvm" else "tvm-torch-cuda"
        self.examples = 100 if target == "llvm" else 64

    def unsupported(self, case: Case) -> str | None:
        return "the importer takes no backward graphs" if case.upstream else missing_kernel(case)

    def model_compiler(self) -> ModelCompiler:
        return _Importer(self)

    def preload(self) -> None:
        super().preload()
        try:
            _load_exporting()
        except ModuleNotFoundError as missing:
            if missing.name != "torch":
                raise
            advice = install_command(("torch",))
            raise BackendUnavailable(f"{self.name} needs PyTorch; run: {advice}") from missing
        for module in ("torch._dynamo", "torch.export._trace"):  # export would import them in each child
            importlib.import_module(module)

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
        with without_bookkeeping():
            module = _load_exporting().export_to_relax(program, tensors, _decomposes(case))
        return self.compile(module)

    def run(self, program: Any, case: Case) -> Observation:
        return self.execute(program, case, _signature(case))

    def script(self, case: Case) -> str:
        signature = _signature(case)
        module = f"export_to_relax(program, {signature['tensors']}, decompose={_decomposes(case)})"
        return whole_script(self, [quote("tvm.exporting"), _source(case)], module, signature)

    def reproducer(self, case: Case) -> Reproducer:
        *helpers, program = _definitions(case)
        signature = _signature(case)
        examples = (f"torch.zeros({shape}, dtype=torch.{dtype})" for shape, dtype in signature["tensors"])
        return TvmReproducer(
            case=case,
            target=self.target,
            emulated=self.emulated,
            definitions=[*helpers, as_module(program)],
            making=[
                f"exported = torch.export.export(Program(), ({tuple_items(examples)}))",
                f"module = from_exported_program(exported, run_ep_decomposition={_decomposes(case)})",
            ],
            signature=signature,
            imports={
                **IMPORTS,
                "from_exported_program": "from tvm.relax.frontend.torch import from_exported_program",
            },
        )

    def locate(self, case: Case, passes: Trial) -> str | None:
        return stages.locate(self, case, passes)
