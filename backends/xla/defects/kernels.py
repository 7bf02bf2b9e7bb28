"""The cures and conditions that kernels.toml names."""

import math
from typing import Any

from stridewise.backends.predicates import broken_rules
from stridewise.backends.xla.overriding import Call, Kernel, overriding
from stridewise.case import Case


@overriding("pixel_shuffle")
def shuffle_as_one_batch(own: Kernel, call: Call) -> Any:
    """Merge the leading axes into the one batch axis that the lowering expects, and restore them after."""
    import torch

    leading, image = call["self"].shape[:-3], call["self"].shape[-3:]
    if len(leading) == 1:
        return own()
    shuffled = own(self=torch.view_copy(call["self"], (math.prod(leading), *image)))
    return torch.view_copy(shuffled, (*leading, *shuffled.shape[1:]))


def has_stride_2(case: Case) -> bool:
    return any(step.op == "conv_transpose" and 2 in step["stride"] for step in case.steps)


def only_output_padding_is_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-12",)


def only_dtypes_are_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-11",)
