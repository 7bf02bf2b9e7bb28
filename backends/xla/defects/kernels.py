"""Patches that repair known defects of torch_xla's lowerings, and conditions for meeting them."""

import math
from typing import Any

from stridewise.backends.predicates import broken_rules, history
from stridewise.backends.torch.defects.eager import convolve_in_float32 as convolve_in_float32
from stridewise.backends.xla.overriding import Call, Kernel, overriding
from stridewise.case import Case


@overriding("pixel_shuffle")
def shuffle_as_one_batch(own: Kernel, call: Call) -> Any:
    """Merge pixel_shuffle's leading axes into the one batch axis that XLA expects, and restore them after."""
    import torch

    leading, image = call["self"].shape[:-3], call["self"].shape[-3:]
    if len(leading) == 1:
        return own()
    shuffled = own(self=torch.view_copy(call["self"], (math.prod(leading), *image)))
    return torch.view_copy(shuffled, (*leading, *shuffled.shape[1:]))


@overriding("scatter.value")
def scatter_a_full_tensor(own: Kernel, call: Call) -> Any:
    """Scatter a number as a full tensor of the index's shape, where the index is longer than the target."""
    target, index = call["self"], call["index"]
    if all(length <= extent for length, extent in zip(index.shape, target.shape or (1,), strict=False)):
        return own()
    return target.scatter(call["dim"], index, target.new_full(index.shape, call["value"]))


@overriding("masked_scatter")
def cut_the_source_to_the_target(own: Kernel, call: Call) -> Any:
    """Crop the source of masked_scatter to as many elements as the target has, since no more can be used."""
    import torch

    most = math.prod(torch.broadcast_shapes(call["self"].shape, call["mask"].shape))
    if call["source"].numel() <= most:
        return own()
    return own(source=torch.slice_copy(torch.view_copy(call["source"], (-1,)), 0, 0, most))


@overriding("roll")
def skip_a_roll_of_no_elements(own: Kernel, call: Call) -> Any:
    """Replace a roll along an empty axis, or of an empty tensor, by a clone."""
    x = call["self"]
    extents = [x.size(axis) for axis in call["dims"]] if call["dims"] and x.dim() else [x.numel()]
    return x.clone() if 0 in extents else own()


def indexes_by_int32(case: Case) -> bool:
    events = (event for event in history(case) if event.step.op in ("index", "setitem", "index_put_"))
    return any(event.operands[name].dtype == "int32" for event in events for name in event.step.operands[1:])


def crops_in_a_mode(case: Case) -> bool:
    pads = (step for step in case.steps if step.op == "pad")
    return any(step["mode"] in ("reflect", "replicate") and min(step["pad"]) < 0 for step in pads)


def rolls_nothing(case: Case) -> bool:
    return any(event.step.op == "roll" and 0 in event.input.shape for event in history(case))


def has_stride_2(case: Case) -> bool:
    return any(step.op == "conv_transpose" and 2 in step["stride"] for step in case.steps)


def only_output_padding_is_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-12",)


def only_dtypes_are_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-11",)
