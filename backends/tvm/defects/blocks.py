"""Helps the cures of schedule primitives to see which elements a TIR block computes, and to limit them."""

import operator
from typing import Any

import numpy as np

from stridewise.backends.tvm.defects.passes import parts_of, substituted
from stridewise.backends.tvm.lazy import ir, s_tir, sym, tirx, tvm_ffi
from stridewise.case.dtypes import Array

# The names in NumPy of the binary expressions that Python's `operator` lacks, or calls otherwise.
_IN_NUMPY = {"FloorMod": "mod", "Min": "minimum", "Max": "maximum", "And": "logical_and", "Or": "logical_or"}


def _realize(schedule: Any, block: Any) -> Any:
    """Return the TIR statement that computes a block's indices, and the condition under which it runs."""
    own = schedule.get(block)
    return next(r for r in parts_of(schedule.mod["main"].body, s_tir.SBlockRealize) if r.block.same_as(own))


def _values(expression: Any, variables: dict[Any, Array]) -> Any:
    """Evaluate a TIR expression with NumPy. `variables` maps each loop variable to an array of its values."""
    kind = type(expression).__name__
    if kind == "IntImm":
        return int(expression.value)
    if kind == "Var":
        return variables[expression]
    if kind == "Cast":
        return _values(expression.value, variables)
    if kind == "Select":
        parts = (expression.condition, expression.true_value, expression.false_value)
        return np.where(*(_values(part, variables) for part in parts))
    binary = getattr(np, _IN_NUMPY[kind]) if kind in _IN_NUMPY else getattr(operator, kind.lower())
    return binary(_values(expression.a, variables), _values(expression.b, variables))


def is_static(schedule: Any, block: Any) -> bool:
    """Does each index of this TIR block run over a range of constant length?"""
    return all(isinstance(axis.dom.extent, tirx.IntImm) for axis in schedule.get(block).iter_vars)


def visits(schedule: Any, block: Any) -> Array:
    """Return a flat array that counts, for each combination of a TIR block's indices, how often it is run."""
    variables: dict[Any, Array] = {}
    iterations = 1
    for loop in map(schedule.get, schedule.get_loops(block)):
        # An inner loop's extent may depend on the outer ones.
        extents = np.broadcast_to(_values(loop.extent, variables), iterations)
        outer, inner = np.nonzero(np.arange(extents.max(initial=0)) < extents[:, None])
        variables = {variable: values[outer] for variable, values in variables.items()}
        variables[loop.loop_var] = inner + _values(loop.min, variables)
        iterations = len(inner)

    realize = _realize(schedule, block)
    runs = np.broadcast_to(_values(realize.predicate, variables), iterations).astype(bool)
    positions = np.zeros(iterations, np.int64)
    size = 1
    for value, axis in zip(realize.iter_values, realize.block.iter_vars, strict=True):
        index, extent = _values(value, variables) - int(axis.dom.min), int(axis.dom.extent)
        runs &= (index >= 0) & (index < extent)
        positions, size = positions * extent + index, size * extent
    return np.bincount(positions[runs], minlength=size)


def bounds_of_write(schedule: Any, block: Any) -> list[Any]:
    """Return the conditions that keep a TIR block's write in bounds, except those that TVM can prove."""
    realize, analyzer, values = _realize(schedule, block), sym.Analyzer(), {}
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        analyzer.bind(axis.var, axis.dom)
        values[axis.var] = value
    (written,) = realize.block.writes
    limits = [span.min < extent for span, extent in zip(written.region, written.source.shape, strict=True)]
    return [substituted(limit, values) for limit in limits if not analyzer.can_prove(limit)]


def _clauses(guard: Any) -> list[Any]:
    return [*_clauses(guard.a), *_clauses(guard.b)] if isinstance(guard, tirx.And) else [guard]


def guards_on_shared_loops(schedule: Any, block: Any, neighbour: Any) -> list[Any]:
    """Return the clauses of the `if` around a TIR block that use only variables of `neighbour`'s loops."""
    around = {schedule.get(loop).loop_var for loop in schedule.get_loops(neighbour)}
    shared = []
    for clause in _clauses(_realize(schedule, block).predicate):
        variables = set(parts_of(clause, ir.Var))
        if variables and variables <= around:
            shared.append(clause)
    return shared


def add_guards(schedule: Any, block: Any, guards: list[Any]) -> None:
    loops = schedule.get_loops(block) if guards else []
    if not loops:
        return
    old = _realize(schedule, block)
    new = s_tir.SBlockRealize(old.iter_values, tirx.all(old.predicate, *guards), old.block)
    swap = (s_tir.SBlockRealize, lambda realize: new if realize.same_as(old) else realize)
    schedule.state.replace(
        schedule.get_sref(loops[-1]), tvm_ffi.structural_map(schedule.get(loops[-1]), swap)
    )
