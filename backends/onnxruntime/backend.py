"""The backend that exports each Case with torch.onnx.export and runs it in ONNX Runtime on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.models import Args, Keywords, ModelCompiler
from stridewise.backends.module.backend import ModuleBackend
from stridewise.backends.onnxruntime import stages
from stridewise.backends.torch.models import tensors_of_call, to_module
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.case import Case

onnxruntime = LazyModule("onnxruntime")
registration = LazyModule("torch.onnx._internal.exporter._registration")


@cache
def _remembering(method: Callable[..., Any]) -> Any:
    return staticmethod(cache(method))


@contextmanager
def _exporting() -> Iterator[None]:
    """Within the block, ONNX exports skip needless work, and raise an OnnxExporterError's cause instead."""
    # Each export builds the table of translations anew, in case one was registered since the last. No Case
    # registers any, so the table is kept.
    registry = registration.ONNXRegistry
    same_table = mock.patch.object(registry, "from_torchlib", _remembering(registry.from_torchlib))
    try:
        with same_table, without_bookkeeping():
            yield
    except torch.onnx.OnnxExporterError as error:
        raise cause_of(error) from None


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cause_of(error: BaseException) -> BaseException:
    """Return the original error that torch.onnx.export has wrapped in its generic OnnxExporterErrors."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return error


def with_onnx_runtime(model: Any, args: Args, kwargs: Keywords, **options: Any) -> Any:
    """Export a whole model, and return a function that runs it. Scripts get a copy of this function."""
    options = {"verbose": False, **options}
    try:
        exported = torch.onnx.export(to_module(model), tuple(args), kwargs=dict(kwargs), **options)
    except torch.onnx.OnnxExporterError as error:
        raise cause_of(error) from None
    return lambda *args, **kwargs: exported(*tensors_of_call(args, kwargs))


class _OnnxExport(ModelCompiler):
    module, function = "onnxruntime.backend", "with_onnx_runtime"
    options_of = "torch.onnx:export"
    imports = ("torch._dynamo", "torch.onnx._internal.exporter._core")
    locate = staticmethod(stages.locate)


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
