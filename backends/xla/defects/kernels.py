"""Cures and conditions for the known defects in how torch_xla translates single operations to XLA."""

import math
from typing import Any

import numpy as np

from stridewise.backends.lazy import torch
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.predicates import broken_rules, events_of, steps_of
from stridewise.backends.torch.overriding import NamedArguments, overriding
from stridewise.case import Case

_MAX_POOLS = [f"torch.nn.functional:{kind}_pool{rank}d" for kind in ("max", "adaptive_max") for rank in "123"]


@overriding("XLA", "pixel_shuffle")
def shuffle_as_one_batch(own: Original, call: NamedArguments) -> Any:
    """Merge pixel_shuffle's leading axes into the one batch axis that XLA expects, and restore them after."""
    leading, image = call["self"].shape[:-3], call["self"].shape[-3:]
    if len(leading) == 1:
        return own()
    shuffled = own(self=torch.view_copy(call["self"], (math.prod(leading), *image)))
    return torch.view_copy(shuffled, (*leading, *shuffled.shape[1:]))


@overriding("XLA", "scatter.value")
def scatter_a_full_tensor(own: Original, call: NamedArguments) -> Any:
    """In a `scatter` of one number, pass a tensor full of it if the index is longer than the target."""
    target, index = call["self"], call["index"]
    if all(length <= extent for length, extent in zip(index.shape, target.shape or (1,), strict=False)):
        return own()
    return target.scatter(call["dim"], index, target.new_full(index.shape, call["value"]))


@overriding("XLA", "masked_scatter")
def cut_the_source_to_the_target(own: Original, call: NamedArguments) -> Any:
    """Crop the source of masked_scatter to as many elements as the target has, since no more can be used."""
    most = math.prod(torch.broadcast_shapes(call["self"].shape, call["mask"].shape))
    if call["source"].numel() <= most:
        return own()
    return own(source=torch.slice_copy(torch.view_copy(call["source"], (-1,)), 0, 0, most))


@overriding("XLA", "roll")
def skip_a_roll_of_no_elements(own: Original, call: NamedArguments) -> Any:
    """Replace a roll along an empty axis, or of an empty tensor, by a clone."""
    x = call["self"]
    extents = [x.size(axis) for axis in call["dims"]] if call["dims"] and x.dim() else [x.numel()]
    return x.clone() if 0 in extents else own()


@overriding("XLA", "amax")
def name_all_axes(own: Original, call: NamedArguments) -> Any:
    """Give amax the list of all axes in place of an empty one."""
    return own(dim=call["dim"] or list(range(call["self"].dim())))


@overriding("XLA", "avg_pool2d", "avg_pool3d")
def rescale_short_windows(own: Original, call: NamedArguments) -> Any:
    """Rescale an average pool with divisor_override in the windows that have fewer taps than the kernel."""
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
def ask_for_the_indices(pool: Original, x: Any, *window: Any, **options: Any) -> Any:
    """Make a dilated max pool also compute indices, as torch_xla then uses PyTorch's own backward pass."""
    if x.requires_grad and np.max(options.get("dilation", 1)) > 1:
        return pool(x, *window, **options, return_indices=True)[0]
    return pool(x, *window, **options)


@wrapping("torch:Tensor.amax", *_MAX_POOLS)
def restore_nans(maximum: Original, x: Any, *window: Any, **options: Any) -> Any:
    """Make amax and the max pools return NaN wherever one of the compared elements is NaN."""
    result = maximum(x, *window, **options)
    if not x.is_floating_point() or options.get("return_indices"):
        return result
    return result.masked_fill(maximum(x.isnan().to(x.dtype), *window, **options) > 0, math.nan)


def differentiates_a_dilated_pool(case: Case) -> bool:
    pools = steps_of(case, "max_pool")
    return bool(case.upstream) and any(max(step.per_axis("dilation")) > 1 for step in pools)


def crops_in_a_mode(case: Case) -> bool:
    pads = steps_of(case, "pad")
    return any(step["mode"] in ("reflect", "replicate") and min(step["pad"]) < 0 for step in pads)


def rolls_nothing(case: Case) -> bool:
    return any(0 in event.input.shape for event in events_of(case, "roll"))


def has_stride_2(case: Case) -> bool:
    return any(2 in step["stride"] for step in steps_of(case, "conv_transpose"))


def only_output_padding_is_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-12",)


def only_dtypes_are_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-11",)
