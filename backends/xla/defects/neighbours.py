"""Patches that repair known defects of torch_xla's pools and reductions, and conditions for meeting them."""

import math
from typing import Any

import numpy as np

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import overrides_a_divisor as overrides_a_divisor
from stridewise.backends.predicates import takes_the_maximum_of_all as takes_the_maximum_of_all
from stridewise.backends.xla.overriding import Call, Kernel, overriding
from stridewise.case import Case

_MAX_POOLS = [
    f"torch.nn.functional:{kind}max_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)
]


@overriding("amax")
def name_all_axes(own: Kernel, call: Call) -> Any:
    """Give amax the list of all axes in place of an empty one."""
    return own(dim=call["dim"] or list(range(call["self"].dim())))


@overriding("avg_pool2d", "avg_pool3d")
def rescale_short_windows(own: Kernel, call: Call) -> Any:
    """Correct an average pool with a divisor_override, in windows that count only part of the kernel."""
    import torch

    x, kernel, *window, divisor = call.values()
    if divisor is None:
        return own()
    pool = getattr(torch.nn.functional, f"avg_pool{len(kernel)}d")
    ones = torch.ones(1, *x.shape[-len(kernel) :], dtype=torch.float64)
    parts = pool(ones, kernel, *window, math.prod(kernel)) / pool(ones, kernel, *window)
    if (parts == 1).all():
        return own()
    return (own(self=x.double()) * parts.to(x.device)).to(x.dtype)


@wrapping("torch.nn.functional:max_pool2d", "torch.nn.functional:max_pool3d")
def ask_for_the_indices(pool: Kernel, x: Any, *window: Any, **options: Any) -> Any:
    """Make a dilated max pool compute its indices too, so that PyTorch's own gradient formula is used."""
    if x.requires_grad and np.max(options.get("dilation", 1)) > 1:
        return pool(x, *window, **options, return_indices=True)[0]
    return pool(x, *window, **options)


@wrapping("torch:Tensor.amax", *_MAX_POOLS)
def restore_nans(maximum: Kernel, x: Any, *window: Any, **options: Any) -> Any:
    """Make amax and the max pools return NaN wherever one of the compared elements is NaN."""
    result = maximum(x, *window, **options)
    if not x.is_floating_point() or options.get("return_indices"):
        return result
    return result.masked_fill(maximum(x.isnan().to(x.dtype), *window, **options) > 0, math.nan)


def differentiates_a_dilated_pool(case: Case) -> bool:
    pools = (step for step in case.steps if step.op == "max_pool")
    return bool(case.upstream) and any(max(step.per_axis("dilation")) > 1 for step in pools)
