"""Cures and conditions for the entries of schedules.toml."""

import math
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.operators import has_groups
from stridewise.backends.tvm.defects.passes import is_symbolic as is_symbolic
from stridewise.case import Case


@wrapping("tvm.s_tir.dlight.gpu.gemv:normalize")
def decline_gemv_without_rows_or_sum(original: Any, schedule: Any, block: Any) -> Any:
    """Leaves the function to the next rule, where the GEMV rule would assert that it has both loops."""
    try:
        return original(schedule, block)
    except AssertionError:
        return None


@wrapping("tvm.s_tir.dlight.gpu.gemv:normalize")
def decline_gemv_of_reordered_axes(original: Any, schedule: Any, block: Any) -> Any:
    """Leaves the function to the next rule if the GEMV rule has swapped two axes of the result."""
    reduces_innermost = original(schedule, block)
    if not reduces_innermost:
        return reduces_innermost
    axes = [axis.loop_rv for axis in block.iters if axis.kind == "S"]
    *_, reorder = (step for step in schedule.trace.insts if step.kind.name == "Reorder")
    return True if [loop for loop in reorder.inputs if loop in axes] == axes else None


@wrapping("tvm.s_tir.dlight.gpu:GEMV.sch_inner_reduction")
def decline_gemv_of_uneven_tiles(original: Any, *arguments: Any) -> Any:
    """Leaves the function to the next rule, where the GEMV rule would assert that a tile fits its threads."""
    try:
        return original(*arguments)
    except (AssertionError, AttributeError):
        return None


@wrapping("tvm.s_tir:Schedule.reverse_compute_inline")
def never_inline_into_a_sum(original: Any, schedule: Any, block: Any) -> None:
    """Refuses to inline a block into one that has an initial value. dlight then keeps the two apart."""
    if any(schedule.get(producer).init is not None for producer in schedule.get_producers(block)):
        raise ValueError("the producer has an initial value")
    original(schedule, block)


@wrapping("tvm.s_tir.dlight.gpu:Reduction._normalize")
def decline_reduction_around_a_spatial_loop(original: Any, *arguments: Any) -> Any:
    """Leaves the function to the next rule if a part of a spatial loop would lie inside the reducing one."""
    normalized = reduces_innermost, spatial_factor, _, _ = original(*arguments)
    return (None, None, None, None) if reduces_innermost and spatial_factor else normalized


@wrapping("tvm.s_tir.dlight.gpu:Reduction._normalize")
def decline_reduction_that_splits_a_symbolic_axis(
    original: Any, rule: Any, schedule: Any, block: Any, access: Any
) -> Any:
    """Leaves the function to the next rule if a spatial axis of no constant extent would be split."""
    normalized = _, spatial_factor, _, _ = original(rule, schedule, block, access)
    has_symbolic_axis = any(axis.kind == "S" and not isinstance(axis.dom, int) for axis in block.iters)
    return (None, None, None, None) if spatial_factor and has_symbolic_axis else normalized


@wrapping("tvm.s_tir.dlight.gpu:Reduction._sch_inner_spatial")
def share_sums_with_the_epilogue(
    original: Any, rule: Any, schedule: Any, target: Any, sums: Any, *rest: Any
) -> None:
    """Keeps the sums in shared memory, where any thread of the epilogue can read them."""
    original(rule, schedule, target, sums, *rest)
    if schedule.get_consumers(sums):
        schedule.set_scope(sums, 0, "shared")


@wrapping("tvm.s_tir.dlight.base.transform:_apply_rules")
def schedule_a_resizing_epilogue_apart(
    original: Any, function: Any, target: Any, rules: Any, tunable: bool
) -> Any:
    """Gives a sum to the last rule, Fallback, if the function returns more or fewer elements than it has."""
    import tvm_ffi
    from tvm import s_tir, sym

    blocks: list[Any] = []
    tvm_ffi.structural_walk(function.body, (s_tir.SBlock, blocks.append))
    sizes = [math.prod(block.writes[0].source.shape) for block in blocks if block.writes]
    sums = [math.prod(block.writes[0].source.shape) for block in blocks if block.init is not None]
    if sums and not sym.Analyzer().can_prove_equal(sums[-1], sizes[-1]):
        rules = rules[-1:]
    return original(function, target, rules, tunable)


def divides_an_output_index(case: Case) -> bool:
    """The index into a sum's input is an output channel over the groups, or a position over the stride."""
    spreading = (step for step in case.steps if step.op in ("conv_transpose", "fold"))
    return has_groups(case) or any(max(step.per_axis("stride")) > 1 for step in spreading)
