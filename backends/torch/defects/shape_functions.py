"""Cures and conditions for shape_functions.toml."""

from collections.abc import Callable
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.case import Case

Original = Callable[..., Any]


@wrapping("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
def lay_out_index_like_the_kernel(cached: Original, mode: Any, op: Any, types: Any, *call: Any) -> Any:
    """Orders the axes of `x[index]` as the kernel does on zeros with the operands' strides."""
    import torch
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, optimization_hint
    from torch.utils._mode_utils import no_dispatch
    from torch.utils._pytree import tree_map_only

    def zeros_like(fake: Any) -> Any:
        shape, strides = ([*map(optimization_hint, numbers)] for numbers in (fake.shape, fake.stride()))
        return torch.empty_strided(shape, strides, dtype=fake.dtype).zero_()

    result = cached(mode, op, types, *call)
    if op is not torch.ops.aten.index.Tensor or has_free_unbacked_symbols(result):
        return result
    with no_dispatch():
        real = op(*tree_map_only(torch.Tensor, zeros_like, call[0]))
    order = sorted(range(real.dim()), key=lambda axis: (-real.stride(axis), real.size(axis) == 1))
    with mode:
        return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)


@wrapping("torch._C._nn:im2col")
def make_unfold_contiguous(unfold: Original, *arguments: Any) -> Any:
    """Gives a traced F.unfold the contiguous result that its kernel has."""
    return unfold(*arguments).contiguous()


def retypes_a_shuffled_column(case: Case) -> bool:
    """Does it take a dtype view, whose last axis has size 1, of a result of channel_shuffle?"""
    shuffled = [event.results[0].storage for event in history(case) if event.step.op == "channel_shuffle"]
    operands = (event.input for event in history(case) if event.step.op == "view_dtype")
    return any(x.storage in shuffled and x.shape[-1:] == (1,) for x in operands)
