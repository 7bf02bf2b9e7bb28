"""Patches that repair known defects of TVM's schedule primitives, and conditions for meeting them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.tvm.defects import blocks
from stridewise.backends.tvm.defects.passes import has_empty_tensor, parts_of, rewriting_before, substituted
from stridewise.backends.tvm.lazy import ir, s_tir, sym, te, tirx, tvm, tvm_ffi
from stridewise.backends.tvm.schedules.options import is_scheduled as is_scheduled
from stridewise.case import Case
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.oracle.interpreter import Event

_SCHEDULE = "tvm.s_tir:Schedule"
_SUMS = ("conv", "conv_transpose", "fold", "max_pool", "avg_pool")


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_without_repeats(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Skips a reverse_compute_at after which the block would compute one of its elements twice."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not (blocks.is_static(trial, block) and blocks.visits(trial, block).max(initial=0) > 1):
        move(schedule, block, *rest, **options)


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_only_whole_blocks(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Skips a reverse_compute_at after which the block would leave out one of its elements."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not blocks.is_static(trial, block) or blocks.visits(trial, block).all():
        move(schedule, block, *rest, **options)


@wrapping(f"{_SCHEDULE}.cache_read", f"{_SCHEDULE}.cache_write")
def copy_caches_inside_their_buffers(add: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> Any:
    """Guards the copies that cache_read and cache_write add, so that they stay inside their buffers."""
    stage = add(schedule, block, *rest, **options)
    guards = [
        *blocks.bounds_of_write(schedule, stage),
        *blocks.guards_on_shared_loops(schedule, block, stage),
    ]
    blocks.add_guards(schedule, stage, guards)
    return stage


def _keeping_serial(vectorize: Any, is_mishandled: Callable[[Any], bool]) -> Any:
    """Return TVM's vectorizing pass, changed to skip each loop for which `is_mishandled(body)` is true."""

    def serialize(loop: Any) -> Any:
        if loop.kind != tirx.ForKind.VECTORIZED or not is_mishandled(loop.body):
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)

    return rewriting_before(vectorize, tirx.For, serialize)


@wrapping("tvm.tirx.transform:VectorizeLoop")
def keep_allocating_loops_serial(original: Any, *options: Any) -> Any:
    """Does not vectorize a loop that allocates a buffer, of which each lane would need its own."""
    return _keeping_serial(original(*options), lambda body: bool(parts_of(body, tirx.AllocBuffer)))


@wrapping("tvm.tirx.transform:VectorizeLoop")
def keep_loops_over_bools_serial(original: Any, *options: Any) -> Any:
    """Does not vectorize a loop that loads or stores bools."""

    def moves_bools(body: Any) -> bool:
        stored = [store.value for store in parts_of(body, tirx.BufferStore)]
        return any(value.ty.dtype == "bool" for value in (*stored, *parts_of(body, ir.TensorLoad)))

    return _keeping_serial(original(*options), moves_bools)


@wrapping("tvm.s_tir.transform:LowerAsyncDMA")
def leave_copies_to_cp_async(original: Any) -> Any:
    """Switches off TVM's pass LowerAsyncDMA, which would put Hexagon's DMA calls into a module for CUDA."""
    return tvm.transform.Sequential([])


def _copying_lane_by_lane(inject_copies: Any, is_miscopied: Callable[[Any], bool]) -> Any:
    """Return TVM's pass that makes copies use CUDA's cp.async, changed to skip some vector copies.

    The pass needs indices that are a Ramp, so each Ramp for which `is_miscopied` holds becomes arithmetic.
    """

    def spelled_out(ramp: Any) -> Any:
        if not is_miscopied(ramp):
            return ramp
        base, step = (tirx.Broadcast(part, ramp.lanes) for part in (ramp.base, ramp.stride))
        zero, one = (tirx.const(number, ramp.base.ty.dtype) for number in (0, 1))
        return tirx.Add(tirx.Mul(tirx.Ramp(zero, one, ramp.lanes), step), base)

    def rewrite(scope: Any) -> Any:
        is_asynchronous = scope.attr_key == "async_scope"
        return tvm_ffi.structural_map(scope, (tirx.Ramp, spelled_out)) if is_asynchronous else scope

    return rewriting_before(inject_copies, tirx.AttrStmt, rewrite)


def _has_adjacent_lanes(ramp: Any) -> bool:
    return isinstance(ramp.stride, tirx.IntImm) and ramp.stride.value == 1


@wrapping("tvm.s_tir.transform:InjectPTXAsyncCopy")
def copy_only_adjacent_lanes_at_once(original: Any) -> Any:
    """Keeps TVM from using cp.async for a vector whose elements are not adjacent in memory."""
    return _copying_lane_by_lane(original(), lambda ramp: not _has_adjacent_lanes(ramp))


@wrapping("tvm.s_tir.transform:InjectPTXAsyncCopy")
def copy_only_aligned_vectors_at_once(original: Any) -> Any:
    """Keeps TVM from using cp.async for a vector that may start at an index not aligned to its length."""

    def may_be_misaligned(ramp: Any) -> bool:
        starts, lanes = sym.Analyzer().modular_set(ramp.base), int(ramp.lanes)
        return _has_adjacent_lanes(ramp) and bool(starts.coeff % lanes or starts.base % lanes)

    return _copying_lane_by_lane(original(), may_be_misaligned)


@wrapping("tvm.s_tir:Trace.apply_to_schedule")
def inline_no_larger_consumer(original: Any, trace: Any, schedule: Any, *options: Any) -> None:
    """Keeps TVM's tuner from inlining a block into its producer if the block writes more than it reads."""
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
    """Keeps TVM's slice_scatter from reading beyond the end of `src` for values that it then discards."""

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


def _uses(case: Case, *names: str) -> bool:
    return any(primitive[0] in names for primitive in case.options.get("schedule", ()))


def moves_a_consumer(case: Case) -> bool:
    return _uses(case, "reverse_compute_at")


def schedules_an_empty_block(case: Case) -> bool:
    """Does the Case have an empty tensor, and a compute_at primitive or a convolution, fold or pool?"""
    has_sum = any(step.op in _SUMS for step in case.steps)
    return (has_sum or _uses(case, "compute_at", "reverse_compute_at")) and has_empty_tensor(case)


def moves_and_splits(case: Case) -> bool:
    return _uses(case, "compute_at", "reverse_compute_at") and _uses(case, "split", "vectorize")


def adds_a_cache(case: Case) -> bool:
    return _uses(case, "cache_read", "cache_write")


def is_a_candidate(case: Case) -> bool:
    return "candidate" in case.options


def samples_for_an_empty_tensor(case: Case) -> bool:
    return is_a_candidate(case) and has_empty_tensor(case)


def _spatial_sizes(shape: Sequence[int], layout: str | None, rank: int) -> Sequence[int]:
    """Return a tensor's extents along D, H and W. A layout of None stands for PyTorch's."""
    if layout is None:
        return shape[-rank:]
    extents = list(zip(parse_layout(layout), shape, strict=True))
    return [math.prod(n for axis, n in extents if axis.name == name) for name in plain_layout("", rank)]


def _crops_all_input(event: Event) -> bool:
    """Does a conv_transpose's padding crop away, on some axis, all that the input adds to the result?"""
    step = event.step
    sizes = _spatial_sizes(event.input.shape, step["layout"], step.rank)
    kernel = _spatial_sizes(event.operands[step["weight"].name].shape, step["kernel_layout"], step.rank)
    axes = zip(
        sizes, kernel, step.per_axis("stride"), step.per_axis("dilation"), step.padding_pairs(), strict=True
    )
    return any(
        before > (size - 1) * stride + (taps - 1) * dilation
        for size, taps, stride, dilation, (before, _) in axes
    )


def crops_a_whole_input(case: Case) -> bool:
    return any(_crops_all_input(event) for event in history(case) if event.step.op == "conv_transpose")


def vectorizes(case: Case) -> bool:
    return _uses(case, "vectorize") or is_a_candidate(case)


def copies_asynchronously(case: Case) -> bool:
    return bool(case.options.get("async_copy"))
