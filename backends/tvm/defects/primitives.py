"""Cures and conditions for the entries of primitives.toml."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.tvm.defects import blocks
from stridewise.backends.tvm.defects.passes import has_empty_tensor, parts_of, rewriting_before
from stridewise.backends.tvm.schedules.options import is_scheduled as is_scheduled
from stridewise.case import Case
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.oracle.interpreter import Event

_SCHEDULE = "tvm.s_tir:Schedule"
_CACHING = ("cache_read", "cache_write")


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_without_repeats(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Leaves a block where it is if its new loops would visit one of its elements twice."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not (blocks.is_static(trial, block) and blocks.visits(trial, block).max(initial=0) > 1):
        move(schedule, block, *rest, **options)


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_only_whole_blocks(move: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Leaves a block where it is if its new loops would miss one of its elements."""
    trial = schedule.copy()
    move(trial, block, *rest, **options)
    if not blocks.is_static(trial, block) or blocks.visits(trial, block).all():
        move(schedule, block, *rest, **options)


def _guarding_the_copy(add_cache: Any, schedule: Any, block: Any, *arguments: Any, **options: Any) -> Any:
    stage = add_cache(schedule, block, *arguments, **options)
    guards = [
        *blocks.bounds_of_write(schedule, stage),
        *blocks.guards_on_shared_loops(schedule, block, stage),
    ]
    blocks.add_guards(schedule, stage, guards)
    return stage


@contextmanager
def copy_caches_inside_their_buffers() -> Iterator[None]:
    """Gives the stage that fills or empties a cache its block's guard, and keeps it inside the buffer."""
    reading, writing = (wrapping(f"{_SCHEDULE}.{name}")(_guarding_the_copy) for name in _CACHING)
    with reading(), writing():
        yield


def _keeping_serial(vectorize: Any, is_mishandled: Callable[[Any], bool]) -> Any:
    """The pass `vectorize`, which then leaves alone each loop whose body `is_mishandled`."""
    from tvm import tirx

    def serialize(loop: Any) -> Any:
        if loop.kind != tirx.ForKind.VECTORIZED or not is_mishandled(loop.body):
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)

    return rewriting_before(vectorize, tirx.For, serialize)


@wrapping("tvm.tirx.transform:VectorizeLoop")
def keep_allocating_loops_serial(original: Any, *options: Any) -> Any:
    """Does not vectorize a loop that allocates a buffer, of which each lane would need its own."""
    from tvm import tirx

    return _keeping_serial(original(*options), lambda body: bool(parts_of(body, tirx.AllocBuffer)))


@wrapping("tvm.tirx.transform:VectorizeLoop")
def keep_loops_over_bools_serial(original: Any, *options: Any) -> Any:
    """Does not vectorize a loop that loads or stores bools."""
    from tvm import ir, tirx

    def moves_bools(body: Any) -> bool:
        stored = [store.value for store in parts_of(body, tirx.BufferStore)]
        return any(value.ty.dtype == "bool" for value in (*stored, *parts_of(body, ir.TensorLoad)))

    return _keeping_serial(original(*options), moves_bools)


@wrapping("tvm.s_tir.transform:LowerAsyncDMA")
def leave_copies_to_cp_async(original: Any) -> Any:
    """Keeps Hexagon's DMA calls out of a module for CUDA, whose copies a later pass makes asynchronous."""
    import tvm

    return tvm.transform.Sequential([])


@wrapping("tvm.s_tir.transform:InjectPTXAsyncCopy")
def copy_only_adjacent_lanes_at_once(original: Any) -> Any:
    """Spells out each vector of indices whose step is not 1, so that the pass leaves its copy as it is."""
    from tvm import tirx

    def spelled_out(ramp: Any) -> Any:
        if isinstance(ramp.stride, tirx.IntImm) and ramp.stride.value == 1:
            return ramp
        base, step = (tirx.Broadcast(part, ramp.lanes) for part in (ramp.base, ramp.stride))
        zero, one = (tirx.const(number, ramp.base.ty.dtype) for number in (0, 1))
        return tirx.Add(tirx.Mul(tirx.Ramp(zero, one, ramp.lanes), step), base)

    return rewriting_before(original(), tirx.Ramp, spelled_out)


@wrapping("tvm.s_tir:Trace.apply_to_schedule")
def inline_no_larger_consumer(original: Any, trace: Any, schedule: Any, *options: Any) -> None:
    """Leaves out of a sketch each reverse_compute_inline of a block that writes more than it reads."""
    from tvm import s_tir

    probe = schedule.copy()
    names = {step.outputs[0]: step.attrs[0] for step in trace.insts if step.kind.name == "GetSBlock"}

    def inlines_a_larger_block(step: Any) -> bool:
        if step.kind.name != "ReverseComputeInline" or step.inputs[0] not in names:
            return False
        block = probe.get(probe.get_sblock(str(names[step.inputs[0]])))
        written, *read = (math.prod(map(int, part.source.shape)) for part in (*block.writes, *block.reads))
        return written > max(read)

    original(
        s_tir.Trace([step for step in trace.insts if not inlines_a_larger_block(step)], {}),
        schedule,
        *options,
    )


@wrapping("tvm.topi:slice_scatter")
def read_only_inside_the_source(original: Any, *arguments: Any) -> Any:
    """Guards the read of the source, which gives 0 at the positions that are dropped later."""
    from tvm import te, tirx, topi

    def guarded_take(source: Any, positions: Any, axis: int) -> Any:
        def element(*index: Any) -> Any:
            position = positions[index[axis]]
            is_inside = tirx.all(position >= 0, position < source.shape[axis])
            value = source(*index[:axis], position, *index[axis + 1 :])
            return tirx.if_then_else(is_inside, value, tirx.const(0, value.ty.dtype))

        axis %= len(source.shape)
        shape = list(source.shape)
        return te.compute([*shape[:axis], positions.shape[0], *shape[axis + 1 :]], element, name="T_take")

    with mock.patch.object(topi, "take", guarded_take):
        return original(*arguments)


def _uses(case: Case, *names: str) -> bool:
    return any(primitive[0] in names for primitive in case.options.get("schedule", ()))


def moves_a_consumer(case: Case) -> bool:
    return _uses(case, "reverse_compute_at")


def moves_an_empty_block(case: Case) -> bool:
    return _uses(case, "compute_at", "reverse_compute_at") and has_empty_tensor(case)


def moves_and_splits(case: Case) -> bool:
    return _uses(case, "compute_at", "reverse_compute_at") and _uses(case, "split", "vectorize")


def adds_a_cache(case: Case) -> bool:
    return _uses(case, *_CACHING)


def is_a_candidate(case: Case) -> bool:
    return "candidate" in case.options


def samples_for_an_empty_tensor(case: Case) -> bool:
    return is_a_candidate(case) and has_empty_tensor(case)


def _spatial_sizes(shape: Sequence[int], layout: str | None, rank: int) -> Sequence[int]:
    """The extents along D, H and W, of a tensor in this layout or else in PyTorch's."""
    if layout is None:
        return shape[-rank:]
    extents = list(zip(parse_layout(layout), shape, strict=True))
    return [math.prod(n for axis, n in extents if axis.name == name) for name in plain_layout("", rank)]


def _crops_all_input(event: Event) -> bool:
    """Does the padding take off, at the start of some axis, all that the input contributes to the result?"""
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
