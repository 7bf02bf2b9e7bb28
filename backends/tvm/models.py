"""Takes a whole model through torch.export and TVM's importer. Scripts get a copy of the function."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stridewise.backends.torch.models import on_flat_tensors


def with_tvm(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], target: str, build: Any = None, **options: Any
) -> Any:
    import tvm
    from tvm.relax.frontend import torch as frontend

    device = tvm.cuda(0) if target == "cuda" else tvm.cpu()

    def to_tvm(tensor: Any) -> Any:
        dense = tensor.detach().resolve_neg().clone(memory_format=torch.contiguous_format)
        return tvm.runtime.from_dlpack(dense).copyto(device)

    def compile_module(module: Any, examples: Any) -> Any:
        imported = frontend.from_exported_program(torch.export.export(module, examples, **options))
        main = tvm.relax.VirtualMachine(build(imported) if build else tvm.compile(imported, target), device)[
            "main"
        ]
        return lambda *tensors: [each.numpy() for each in main(*map(to_tvm, tensors)) if each is not None]

    return on_flat_tensors(compile_module, model, args, kwargs)  # the importer takes only tensors
