"""onnxruntime: torch.onnx.export, then ONNX Runtime on the CPU."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from stridewise.backends.models import ModelCompiler, require_keywords_of
from stridewise.backends.module.backend import ModuleBackend
from stridewise.backends.onnxruntime import stages
from stridewise.backends.patches import Trial, wrapping
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.case import Case

Original = Callable[..., Any]


# Each export builds the table of translations anew, in case one was registered since the last. No Case
# registers any, so the table is kept.
@wrapping("torch.onnx._internal.exporter._registration:ONNXRegistry.from_torchlib")
def _with_the_same_translations(build: Original, empty_registry: Any, opset_version: int) -> Any:
    return _first_result(build, opset_version)


@cache
def _first_result(function: Original, argument: Any) -> Any:
    return function(argument)


def _export(module: Any, example_inputs: tuple[Any, ...]) -> Any:
    from stridewise.backends.onnxruntime.models import export_to_onnx

    with _with_the_same_translations(), without_bookkeeping():
        return export_to_onnx(module, example_inputs)


def _session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class _OnnxExport(ModelCompiler):
    module, function = "onnxruntime.models", "with_onnx_runtime"

    def require_options(self, options: Mapping[str, Any]) -> None:
        require_keywords_of(import_module("torch.onnx").export, options)

    def warm_up(self) -> None:
        for module in ("torch._dynamo", "torch.onnx._internal.exporter._core"):
            import_module(module)

    def locate(self, passes: Trial) -> str:
        return stages.locate(passes)


class OnnxRuntimeBackend(ModuleBackend):
    name = "onnxruntime"
    packages = ("onnx", "onnxscript", "onnxruntime")
    examples = 165

    def compile(self, module: Any, example_inputs: tuple[Any, ...]) -> Any:
        exported = _export(module, example_inputs)
        exported.initialize_inference_session(_session)
        return exported

    def model_compiler(self) -> ModelCompiler:
        return _OnnxExport()

    def preload(self) -> None:
        super().preload()
        import torch

        # The first export takes seconds. Here every worker inherits its work.
        torch.set_num_threads(1)
        _export(torch.nn.ReLU().eval(), (torch.zeros(1),))

    def _script_parts(self, examples: str, arguments: str) -> tuple[list[str], list[str]]:
        export = f"exported = torch.onnx.export(Program().eval(), {examples})"
        return [], [export, f"outputs = exported({arguments})  # runs ONNX Runtime"]

    def locate(self, case: Case, passes: Trial) -> str:
        return stages.locate(passes)
