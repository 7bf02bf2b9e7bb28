"""The backend that exports each Case with torch.onnx.export and runs it in ONNX Runtime on the CPU."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any
from unittest import mock

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.models import ModelCompiler, require_keywords_of
from stridewise.backends.module.backend import ModuleBackend
from stridewise.backends.onnxruntime import stages
from stridewise.backends.patches import Trial
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.case import Case

models, onnxruntime = map(LazyModule, ("stridewise.backends.onnxruntime.models", "onnxruntime"))
registration = LazyModule("torch.onnx._internal.exporter._registration")


@cache
def _remembering(method: Callable[..., Any]) -> Any:
    return staticmethod(cache(method))


@contextmanager
def _exporting() -> Iterator[None]:
    """Speed up the exports within the block, and raise their errors without the exporter's own wrappers."""
    # Each export builds the table of translations anew, in case one was registered since the last. No Case
    # registers any, so the table is kept.
    registry = registration.ONNXRegistry
    same_table = mock.patch.object(registry, "from_torchlib", _remembering(registry.from_torchlib))
    try:
        with same_table, without_bookkeeping():
            yield
    except torch.onnx.OnnxExporterError as error:
        raise models.cause_of(error) from None


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class _OnnxExport(ModelCompiler):
    module, function = "onnxruntime.models", "with_onnx_runtime"

    def require_options(self, options: Mapping[str, Any]) -> None:
        require_keywords_of(torch.onnx.export, options)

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
        import torch  # scripts get a copy of this method

        return torch.onnx.export(module, example_inputs, verbose=False)

    def build(self, case: Case) -> Any:
        with _exporting():
            exported = super().build(case)
        exported.initialize_inference_session(_session)
        return exported

    def model_compiler(self) -> ModelCompiler:
        return _OnnxExport()

    def preload(self) -> None:
        super().preload()
        # The first export takes seconds. Here every worker inherits its work.
        torch.set_num_threads(1)
        with _exporting():
            self.compile(torch.nn.ReLU().eval(), (torch.zeros(1),))

    def locate(self, case: Case, passes: Trial) -> str:
        return stages.locate(passes)
