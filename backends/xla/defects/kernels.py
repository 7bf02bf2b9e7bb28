"""Defects of convolutions, pools and the compiler behind them."""

import math

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import Predicate, broken_rules, some_step
from stridewise.backends.xla.defects.entry import on_xla
from stridewise.case import Case
from stridewise.oracle.interpreter import Event


def _swaps_a_false_group_axis(event: Event) -> bool:
    """XLA swaps input and kernel if the kernel is the larger one on the axes that it does not skip."""
    step = event.step
    if step["layout"]:
        sizes = [event.input.shape[step["layout"].index(name)] for name in "DHW"[-step.rank :]]
    else:
        sizes = list(event.input.shape[-step.rank :])
    weight = event.operands[step["weight"].name].shape
    if step["kernel_layout"]:
        kernel = [weight[step["kernel_layout"].index(name)] for name in "DHW"[-step.rank :]]
    else:
        kernel = list(weight[2:])
    windows = zip(
        kernel,
        step.per_axis("stride"),
        step.per_axis("dilation"),
        map(min, step.padding_pairs()),
        step.per_axis("output_padding"),
        strict=True,
    )
    kept = [axis for axis, window in enumerate(windows) if window != (2, 2, 1, 1, 0) or sizes[axis] == 2]
    return len(kept) < step.rank and math.prod(kernel[a] for a in kept) > math.prod(sizes[a] for a in kept)


def _breaks_only(rule: str) -> Predicate:
    def applies(case: Case) -> bool:
        return any(step.op == "conv_transpose" for step in case.steps) and broken_rules(case) == (rule,)

    return applies


DEFECTS = on_xla(
    KnownDefect(
        id="C4",
        cause="XLA's algebraic simplifier takes an axis with kernel 2, stride 2 and padding 1 for a group "
        "axis, keeps its window while it swaps input and kernel, and aborts on the inconsistent shapes.",
        kind="crash",
        applies=some_step("conv_transpose", _swaps_a_false_group_axis),
        symptoms=(Symptom("SIGABRT", r".*algebraic_simplifier\.cc.*Window dimensions do not match RHS"),),
    ),
    KnownDefect(
        id="C5",
        cause="Only PyTorch's own kernels check that output_padding is below the stride or the dilation, "
        "so torch_xla computes a result where they refuse.",
        kind="accepts invalid",
        applies=_breaks_only("CONVT-12"),
        symptoms=(Symptom("accepted"),),
    ),
    KnownDefect(
        id="C32",
        cause="torch_xla convolves an input and a weight of different floating-point dtypes, "
        "which PyTorch refuses.",
        kind="accepts invalid",
        applies=_breaks_only("CONVT-11"),
        symptoms=(Symptom("accepted"),),
    ),
)
