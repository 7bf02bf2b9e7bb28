"""Cures for known defects of dlight, TVM's default GPU scheduling."""

import math
from collections.abc import Iterator
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.passes import parts_of
from stridewise.backends.tvm.lazy import relax, s_tir, sym, tirx, tvm

# Values of a function's op_pattern: element-wise and broadcast, and opaque.
_FUSED_AFTER_A_SUM, _NEVER_FUSED = (0, 1), 8


def _has_rows_and_a_sum(schedule: Any, block: Any) -> bool:
    """Is a TIR block like a matrix-vector product, in that it sums one axis of a matrix and keeps another?"""
    from tvm.s_tir.dlight import analysis

    statement = schedule.get(block.block_rv)
    domains = {axis.var: axis.dom for axis in statement.iter_vars}
    index = sym.normalize_to_iter_sum(analysis.detect_dominant_read(statement), domains)
    used = {term.source.source for term in index.args}
    axes_of = analysis.collect_block_iter_vars_used_in_access_region
    accesses = (*statement.reads, *statement.writes)
    batch = set.intersection(*(axes_of(statement, access.region) for access in accesses))
    return {axis.kind for axis in block.iters if axis.var in used - batch} >= {"S", "R"}


@wrapping("tvm.s_tir.dlight.gpu.gemv:normalize")
def decline_gemv_without_rows_or_sum(original: Any, schedule: Any, block: Any) -> Any:
    """Keeps TVM from using its GPU schedule for matrix-vector products on code that is no such product."""
    return original(schedule, block) if _has_rows_and_a_sum(schedule, block) else None


@wrapping("tvm.s_tir.dlight.gpu.gemv:normalize")
def decline_gemv_of_reordered_axes(original: Any, schedule: Any, block: Any) -> Any:
    """Keeps TVM from using its GPU schedule for matrix-vector products if that reorders the output axes."""
    reduces_innermost = original(schedule, block)
    if not reduces_innermost:
        return reduces_innermost
    axes = [axis.loop_rv for axis in block.iters if axis.kind == "S"]
    *_, reorder = (step for step in schedule.trace.insts if step.kind.name == "Reorder")
    return True if [loop for loop in reorder.inputs if loop in axes] == axes else None


def _ends_with_an_uneven_tile(schedule: Any) -> bool:
    """Did the schedule just split a loop in three, of which the outermost may have an extent other than 1?"""
    last_splits = [step for step in list(schedule.trace.insts)[-2:] if step.kind.name == "Split"]
    rounds = (schedule.get(step.outputs[0]).extent for step in last_splits if len(step.outputs) == 3)
    return any(not isinstance(extent, tirx.IntImm) or extent.value != 1 for extent in rounds)


@wrapping("tvm.s_tir.dlight.gpu:GEMV.sch_inner_reduction")
def decline_gemv_of_uneven_tiles(original: Any, rule: Any, schedule: Any, *rest: Any) -> Any:
    """Makes TVM skip its GPU schedule for matrix-vector products if an uneven loop split raises an error."""
    try:
        return original(rule, schedule, *rest)
    except (AssertionError, AttributeError):
        if _ends_with_an_uneven_tile(schedule):
            return None
        raise


@wrapping("tvm.s_tir:Schedule.reverse_compute_inline")
def never_inline_into_a_sum(original: Any, schedule: Any, block: Any) -> None:
    """Keeps TVM from merging a computation into the reduction whose result it reads."""
    if any(schedule.get(producer).init is not None for producer in schedule.get_producers(block)):
        raise ValueError("the producer has an initial value")
    original(schedule, block)


@wrapping("tvm.s_tir.dlight.gpu:Reduction._normalize")
def decline_reduction_around_a_spatial_loop(original: Any, *arguments: Any) -> Any:
    """Keeps TVM from using its GPU schedule for reductions if it nests an output loop in the summing loop."""
    normalized = reduces_innermost, spatial_factor, _, _ = original(*arguments)
    return (None, None, None, None) if reduces_innermost and spatial_factor else normalized


def _is_symbolic(buffer: Any) -> bool:
    return not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape)


def _keeps_a_symbolic_buffer(schedule: Any) -> bool:
    """Does the schedule need a GPU buffer in local or shared memory whose size is unknown until it runs?"""
    passes = s_tir.transform
    module = passes.PlanAndUpdateBufferAllocationLocation()(passes.LowerInitBlock()(schedule.mod))
    module = passes.CompactBufferAllocation()(passes.ConvertBlocksToOpaque()(module))
    blocks = parts_of(module["main"].body, s_tir.SBlock)
    buffers = (buffer for block in blocks for buffer in block.alloc_buffers)
    return any(buffer.scope() != "global" and _is_symbolic(buffer) for buffer in buffers)


@wrapping("tvm.s_tir.dlight.base.transform:_apply_rules")
def decline_schedules_that_keep_a_symbolic_buffer(
    original: Any, function: Any, target: Any, rules: Any, tunable: bool
) -> Any:
    """Makes TVM skip each default GPU schedule that needs local or shared memory of a size not yet known."""
    has_symbolic_extents = any(_is_symbolic(x.ty) for x in function.params if tirx.is_buffer_var(x))
    for rule in rules:
        schedules = original(function, target, [rule], tunable)
        if schedules and not (has_symbolic_extents and _keeps_a_symbolic_buffer(schedules[0])):
            return schedules
    return None


@wrapping("tvm.s_tir.dlight.gpu:Reduction._sch_inner_spatial")
def share_sums_with_the_epilogue(
    original: Any, rule: Any, schedule: Any, target: Any, sums: Any, extent: Any, factor: Any, *rest: Any
) -> None:
    """Puts a reduction's result in GPU shared memory if later code reads it and TVM split an output axis."""
    original(rule, schedule, target, sums, extent, factor, *rest)
    if factor and schedule.get_consumers(sums):
        schedule.set_scope(sums, 0, "shared")


def _epilogues(module: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each function that TVM may fuse into a reduction before it, such as a relu after a sum.

    Each item holds the function's name, the variable of the reduction's result, and that of its own result.
    """
    sums = {}  # the result of the sum that each variable stands for or is computed from
    for binding in (binding for block in module["main"].body.blocks for binding in block.bindings):
        call = binding.value
        if not isinstance(call, relax.Call) or getattr(call.op, "name", "") != "relax.call_tir":
            continue
        name, operands = call.args[:2]
        function = module[name]
        if any(block.init is not None for block in parts_of(function.body, s_tir.SBlock)):
            sums[binding.var] = binding.var
        elif function.attrs.get("op_pattern") in _FUSED_AFTER_A_SUM:
            for total in [sums[operand] for operand in operands.fields if operand in sums]:
                sums[binding.var] = total
                yield name, total, binding.var


@wrapping("tvm.relax.transform:FuseOps")
def keep_a_resizing_epilogue_apart(original: Any, *options: Any) -> Any:
    """Keeps TVM from fusing an operator into an earlier reduction if their results differ in size.

    The reduction is still scheduled by the same rule of dlight, so a new bug in that rule is not hidden.
    """

    def mark(module: Any, context: Any) -> Any:
        module = module.clone()
        for name, *results in list(_epilogues(module)):
            if not sym.Analyzer().can_prove_equal(*(math.prod(result.ty.shape.values) for result in results)):
                module[name] = module[name].with_attr("op_pattern", _NEVER_FUSED)
        return module

    return tvm.transform.Sequential([tvm.transform.module_pass(mark, opt_level=0), original(*options)])
