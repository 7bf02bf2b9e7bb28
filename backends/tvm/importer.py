"""The backends tvm-torch and tvm-torch-cuda, which go through torch.export and TVM's importer."""

import importlib
from dataclasses import replace
from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.models import Args, Keywords, ModelCompiler
from stridewise.backends.patches import Trial, wrapping
from stridewise.backends.protocol import Environment, Observation
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.torch.base import missing_kernel
from stridewise.backends.torch.models import TorchExport, on_flat_tensors, with_torch_export
from stridewise.backends.torch.names import with_free_names
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.backends.torch.source import as_module, flat_program_source, flat_shapes, module_file
from stridewise.backends.torch.statements import IMPORTS
from stridewise.backends.tvm import stages, statements
from stridewise.backends.tvm.base import TargetKind, TvmBackend, execute_statements
from stridewise.backends.tvm.lowering import MainSignature
from stridewise.case import Case
from stridewise.case.printing import tuple_items

_IMPORT_OF_IMPORTER = "from tvm.relax.frontend.torch import from_exported_program"


def _returns_buffers(case: Case) -> bool:
    return bool(case.options.get("return_buffers"))


def _module_class(case: Case) -> str:
    return as_module(flat_program_source(with_free_names(case), _returns_buffers(case)))


def _signature(case: Case) -> MainSignature:
    tensors = [(shape, buffer.dtype) for shape, buffer in zip(flat_shapes(case), case.buffers, strict=True)]
    return MainSignature(tensors, written=range(len(tensors) if _returns_buffers(case) else 0))


def _importing(case: Case) -> list[str]:
    """Write statements that run torch.export on the Case's `Program`, and import it into TVM as `module`."""
    examples = (f"torch.zeros({shape}, dtype=torch.{dtype})" for shape, dtype in _signature(case).tensors)
    decomposes = not case.options.get("keep_inplace")
    return [
        f"exported = torch.export.export(Program(), ({tuple_items(examples)}))",
        f"module = from_exported_program(exported, run_ep_decomposition={decomposes})",
    ]


def with_tvm(model: Any, args: Args, kwargs: Keywords, target: str, build: Any = None, **options: Any) -> Any:
    """Compile a PyTorch model with TVM, through torch.export, and run it. Scripts get a copy of this."""
    import tvm
    from tvm.relax.frontend import torch as frontend

    device = tvm.cuda(0) if target == "cuda" else tvm.cpu()

    def to_tvm(tensor: Any) -> Any:
        dense = tensor.detach().resolve_neg().clone(memory_format=torch.contiguous_format)
        return tvm.runtime.from_dlpack(dense).copyto(device)

    def compile_module(module: Any, examples: Any) -> Any:
        imported = frontend.from_exported_program(torch.export.export(module, examples, **options))
        executable = build(imported) if build else tvm.compile(imported, target)
        main = tvm.relax.VirtualMachine(executable, device)["main"]
        return lambda *tensors: [each.numpy() for each in main(*map(to_tvm, tensors)) if each is not None]

    return on_flat_tensors(compile_module, model, args, kwargs)  # the importer takes only tensors


@wrapping(f"{__name__}:with_tvm")
def _only_exported(original: Any, *arguments: Any, target: str, build: Any, **options: Any) -> Any:
    return with_torch_export(*arguments, **options)


@wrapping(f"{__name__}:with_tvm")
def _for_llvm(original: Any, *arguments: Any, target: str, build: Any, **options: Any) -> Any:
    return original(*arguments, target="llvm", **options)


class _Importer(ModelCompiler):
    module, function = "tvm.importer", "with_tvm"
    options_of, imports = TorchExport.options_of, TorchExport.imports
    takes_only_tensors = True

    def __init__(self, backend: TvmBackend) -> None:
        self._backend = backend

    def keywords(self, options: Keywords) -> dict[str, Any]:
        return {"target": self._backend.target, **options}

    def compile(self, model: Any, args: Args, kwargs: Keywords, options: Keywords) -> Any:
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
        # Otherwise each forked worker would import these anew.
        for module in ("tvm.relax.frontend.torch", "torch._dynamo", "torch.export._trace"):
            importlib.import_module(module)

    def start(self) -> Environment:
        environment = super().start()
        torch.set_num_threads(1)
        return replace(environment, versions={**environment.versions, "torch": str(torch.__version__)})

    def build(self, case: Case) -> Any:
        try:
            with without_bookkeeping():
                source = [_IMPORT_OF_IMPORTER, module_file(_module_class(case)), *_importing(case)]
                module = execute_statements(source)["module"]
        finally:
            torch.compiler.reset()
        return self.compile(module)

    def run(self, program: Any, case: Case) -> Observation:
        return self.observe(case, statements.calling_main(case, _signature(case)), executable=program)

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        return self.reproducer_of(
            case,
            definitions=[_module_class(case)],
            building=[*_importing(case), *statements.compiling(self.target)],
            call=statements.calling_main(case, _signature(case)),
            helper_modules=["torch.composed"],
            imports={**IMPORTS, "from_exported_program": _IMPORT_OF_IMPORTER},
        )

    locate = stages.locate
