"""Patches that run only a part of Inductor, so that many more programs can be tried in the same time."""

from stridewise.backends.torch.screens.graph_passes import without_code_generation
from stridewise.backends.torch.screens.scalar_code import with_scalar_code

__all__ = ["with_scalar_code", "without_code_generation"]
