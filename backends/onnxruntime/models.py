"""Exports a whole model to ONNX, and runs it in ONNX Runtime. Scripts get a copy of the function."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stridewise.backends.torch.models import tensors_of_call, to_module


def cause_of(error: BaseException) -> BaseException:
    """Return the original error that torch.onnx.export has wrapped in its generic OnnxExporterErrors."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return error


def with_onnx_runtime(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    options = {"verbose": False, **options}
    try:
        exported = torch.onnx.export(to_module(model), tuple(args), kwargs=dict(kwargs), **options)
    except torch.onnx.OnnxExporterError as error:
        raise cause_of(error) from None
    return lambda *args, **kwargs: exported(*tensors_of_call(args, kwargs))
