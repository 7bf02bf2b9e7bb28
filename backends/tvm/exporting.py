"""From a torch function to a Relax module. Reproducers quote this file."""

from typing import Any

import torch
from tvm.relax.frontend.torch import from_exported_program


def export_to_relax(program: Any, tensors: Any, decompose: bool) -> Any:
    """`tensors` holds the shape and dtype of each argument of `program`."""

    class Program(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *bases: Any) -> Any:
            return program(*bases)

    examples = tuple(torch.zeros(shape, dtype=getattr(torch, dtype)) for shape, dtype in tensors)
    try:
        return from_exported_program(torch.export.export(Program(), examples), run_ep_decomposition=decompose)
    finally:
        torch.compiler.reset()
