"""Cures and conditions for the entries of primitives.toml."""

import math
from collections.abc import Callable
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.passes import has_empty_tensor, parts_of, rewriting_before
from stridewise.backends.tvm.schedules.options import is_scheduled as is_scheduled
from stridewise.case import Case

_SCHEDULE = "tvm.s_tir:Schedule"


def _realize(schedule: Any, block: Any) -> Any:
    """The statement that gives a block its indices and its guard."""
    from tvm import s_tir

    own = schedule.get(block)
    return next(r for r in parts_of(schedule.mod["main"].body, s_tir.SBlockRealize) if r.block.same_as(own))


def _loops(schedule: Any, block: Any) -> dict[Any, Any]:
    """The loops around a block, by their variables."""
    return {loop.loop_var: loop for loop in map(schedule.get, schedule.get_loops(block))}


def _clauses(guard: Any) -> list[Any]:
    from tvm import tirx

    return [*_clauses(guard.a), *_clauses(guard.b)] if isinstance(guard, tirx.And) else [guard]


def _add_guards(schedule: Any, block: Any, guards: list[Any]) -> None:
    import tvm_ffi
    from tvm import s_tir, tirx

    if not guards or not (loops := schedule.get_loops(block)):
        return
    old = _realize(schedule, block)
    new = s_tir.SBlockRealize(old.iter_values, tirx.all(old.predicate, *guards), old.block)
    swap = (s_tir.SBlockRealize, lambda realize: new if realize.same_as(old) else realize)
    schedule.state.replace(
        schedule.get_sref(loops[-1]), tvm_ffi.structural_map(schedule.get(loops[-1]), swap)
    )


def _guards_against_idling(schedule: Any, block: Any, neighbour: Any) -> list[Any]:
    """The clauses of a neighbour's guard on loops that its indices do not use, for a block beside it."""
    import tvm_ffi
    from tvm import ir, tirx

    realize, around = _realize(schedule, neighbour), _loops(schedule, block)
    indexing = set(parts_of(realize.iter_values, ir.Var))

    def first_iteration(variable: Any) -> Any:
        return variable if variable in around else tirx.const(0, variable.ty.dtype)

    idling = [clause for clause in _clauses(realize.predicate) if set(parts_of(clause, ir.Var)) - indexing]
    return [tvm_ffi.structural_map(clause, (ir.Var, first_iteration)) for clause in idling]


def _ranges(schedule: Any, block: Any) -> list[tuple[Any, Any, int]]:
    """For each index of a block: its expression, bounds on its values, and the extent that it should have."""
    from tvm import ir, sym

    analyzer, realize = sym.Analyzer(), _realize(schedule, block)
    for variable, loop in _loops(schedule, block).items():
        analyzer.bind(variable, ir.Range.from_min_extent(loop.min, loop.extent))
    indices = zip(realize.iter_values, realize.block.iter_vars, strict=True)
    return [(value, analyzer.const_int_bound(value), int(axis.dom.extent)) for value, axis in indices]


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def inherit_the_producers_guard(original: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Guards the moved block against the iterations in which its producers do nothing."""
    original(schedule, block, *rest, **options)
    for producer in schedule.get_producers(block):
        _add_guards(schedule, block, _guards_against_idling(schedule, block, producer))


@wrapping(f"{_SCHEDULE}.reverse_compute_at")
def move_only_whole_blocks(original: Any, schedule: Any, block: Any, *rest: Any, **options: Any) -> None:
    """Leaves a block where it is if its new loops would not visit each of its elements once."""
    from tvm import tirx

    if not all(isinstance(axis.dom.extent, tirx.IntImm) for axis in schedule.get(block).iter_vars):
        original(schedule, block, *rest, **options)
        return
    trial = schedule.copy()
    original(trial, block, *rest, **options)
    spans_all = all(
        bounds.min_value <= 0 and bounds.max_value >= n - 1 for _, bounds, n in _ranges(trial, block)
    )
    if spans_all and trial.state._get_cached_flags(trial.get_sref(block)).affine_binding:
        original(schedule, block, *rest, **options)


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


def moves_an_empty_consumer(case: Case) -> bool:
    return moves_a_consumer(case) and has_empty_tensor(case)


def is_a_candidate(case: Case) -> bool:
    return "candidate" in case.options


def samples_for_an_empty_tensor(case: Case) -> bool:
    return is_a_candidate(case) and has_empty_tensor(case)


def vectorizes(case: Case) -> bool:
    return _uses(case, "vectorize") or is_a_candidate(case)


def copies_asynchronously(case: Case) -> bool:
    return bool(case.options.get("async_copy"))
