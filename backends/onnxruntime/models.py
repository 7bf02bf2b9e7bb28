"""Exports a whole model to ONNX, and runs it in ONNX Runtime. Scripts get a copy of the function."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stridewise.backends.torch.models import tensors_of_call, to_module


def export_to_onnx(module: Any, args: Sequence[Any], **options: Any) -> Any:
    """The ONNXProgram. An error is raised without the exporter's wrappers, which all say the same."""
    try:
        return torch.onnx.export(module, tuple(args), **{"verbose": False, **options})
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while isinstance(cause, torch.onnx.OnnxExporterError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def with_onnx_runtime(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    exported = export_to_onnx(to_module(model), args, kwargs=dict(kwargs), **options)
    return lambda *args, **kwargs: exported(*tensors_of_call(args, kwargs))
