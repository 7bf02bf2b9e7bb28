"""Cures for known defects of TVM's schedule primitives."""

import math
from collections.abc import Callable
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects import blocks
from stridewise.backends.tvm.defects.passes import before_pass, parts_of, substituted
from stridewise.backends.tvm.lazy import ir, s_tir, sym, te, tirx, tvm, tvm_ffi

_SCHEDULE = "tvm.s_tir:Schedule"


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_without_repeats(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Skips the schedule primitive reverse_compute_at if some element would then be computed twice."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not (blocks.is_static(trial, block) and blocks.visits(trial, block).max(initial=0) > 1):
        move(schedule, block, *rest, **options)


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_only_whole_blocks(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Skips the schedule primitive reverse_compute_at if some element would then never be computed."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not blocks.is_static(trial, block) or blocks.visits(trial, block).all():
        move(schedule, block, *rest, **options)


@wrapping(f"{_SCHEDULE}.cache_read", f"{_SCHEDULE}.cache_write")
def copy_caches_inside_their_buffers(add: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> Any:
    """Adds bounds checks to the copies that the schedule primitives cache_read and cache_write insert."""
    stage = add(schedule, block, *rest, **options)
    guards = blocks.bounds_of_write(schedule, stage) + blocks.guards_on_shared_loops(schedule, block, stage)
    blocks.add_guards(schedule, stage, guards)
    return stage


def _not_vectorized(loop: Any) -> Any:
    if loop.kind != tirx.ForKind.VECTORIZED:
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)


@before_pass("tvm.tirx.transform:VectorizeLoop", "For")
def keep_allocating_loops_serial(loop: Any) -> Any:
    """Keeps TVM from vectorizing a loop that allocates a buffer, since each iteration needs its own."""
    return _not_vectorized(loop) if parts_of(loop.body, tirx.AllocBuffer) else loop


@before_pass("tvm.tirx.transform:VectorizeLoop", "For")
def keep_loops_over_bools_serial(loop: Any) -> Any:
    """Keeps TVM from vectorizing a loop that loads or stores bools."""
    stored = [store.value for store in parts_of(loop.body, tirx.BufferStore)]
    moves_bools = any(value.ty.dtype == "bool" for value in (*stored, *parts_of(loop.body, ir.TensorLoad)))
    return _not_vectorized(loop) if moves_bools else loop


@wrapping("tvm.s_tir.transform:LowerAsyncDMA")
def leave_copies_to_cp_async(original: Any) -> Any:
    """Switches off TVM's pass LowerAsyncDMA, which would put calls meant for Hexagon chips into CUDA code."""
    return tvm.transform.Sequential([])


def _copying_lane_by_lane(scope: Any, is_miscopied: Callable[[Any], bool]) -> Any:
    """Rewrite TIR code so that vector copies whose index `is_miscopied` avoid CUDA's asynchronous cp.async.

    TVM uses cp.async only if the index is a plain range, so the range is rewritten as a product and a sum.
    """

    def spelled_out(ramp: Any) -> Any:
        if not is_miscopied(ramp):
            return ramp
        base, step = (tirx.Broadcast(part, ramp.lanes) for part in (ramp.base, ramp.stride))
        zero, one = (tirx.const(number, ramp.base.ty.dtype) for number in (0, 1))
        return tirx.Add(tirx.Mul(tirx.Ramp(zero, one, ramp.lanes), step), base)

    is_asynchronous = scope.attr_key == "async_scope"
    return tvm_ffi.structural_map(scope, (tirx.Ramp, spelled_out)) if is_asynchronous else scope


def _has_adjacent_lanes(ramp: Any) -> bool:
    return isinstance(ramp.stride, tirx.IntImm) and ramp.stride.value == 1


@before_pass("tvm.s_tir.transform:InjectPTXAsyncCopy", "AttrStmt")
def copy_only_adjacent_lanes_at_once(scope: Any) -> Any:
    """Keeps TVM from using cp.async for a vector whose elements are not adjacent in memory."""
    return _copying_lane_by_lane(scope, lambda ramp: not _has_adjacent_lanes(ramp))


@before_pass("tvm.s_tir.transform:InjectPTXAsyncCopy", "AttrStmt")
def copy_only_aligned_vectors_at_once(scope: Any) -> Any:
    """Keeps TVM from using cp.async for a vector that may start at an index not aligned to its length."""

    def may_be_misaligned(ramp: Any) -> bool:
        starts, lanes = sym.Analyzer().modular_set(ramp.base), int(ramp.lanes)
        return _has_adjacent_lanes(ramp) and bool(starts.coeff % lanes or starts.base % lanes)

    return _copying_lane_by_lane(scope, may_be_misaligned)


@wrapping("tvm.s_tir:Trace.apply_to_schedule")
def inline_no_larger_consumer(original: Any, trace: Any, schedule: Any, *options: Any) -> None:
    """Keeps TVM's tuner from merging a computation into the one before, if it writes more than it reads."""
    probe = schedule.copy()
    names = {step.outputs[0]: step.attrs[0] for step in trace.insts if step.kind.name == "GetSBlock"}

    def inlines_a_larger_block(step: Any) -> bool:
        if step.kind.name != "ReverseComputeInline" or step.inputs[0] not in names:
            return False
        block = probe.get(probe.get_sblock(str(names[step.inputs[0]])))
        written, *read = (math.prod(map(int, part.source.shape)) for part in (*block.writes, *block.reads))
        return written > max(read)

    kept = [step for step in trace.insts if not inlines_a_larger_block(step)]
    original(s_tir.Trace(kept, {}), schedule, *options)


@wrapping("tvm.topi:slice_scatter")
def read_only_inside_the_source(original: Any, *arguments: Any) -> Any:
    """Adds a bounds check to TVM's slice_scatter, which otherwise reads beyond the end of `src`."""

    @wrapping("tvm.topi:take")
    def guarded_take(take: Any, source: Any, positions: Any, axis: int) -> Any:
        taken = take(source, positions, axis=axis).op

        def element(*index: Any) -> Any:
            own = {old.var: new for old, new in zip(taken.axis, index, strict=True)}
            value = substituted(taken.body[0], own)
            is_inside = positions[index[axis]] < source.shape[axis]
            return tirx.if_then_else(is_inside, value, tirx.const(0, value.ty.dtype))

        return te.compute(taken.output(0).shape, element, name=taken.name)

    with guarded_take():
        return original(*arguments)
