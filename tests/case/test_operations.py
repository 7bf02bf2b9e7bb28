"""Walks the table of operations, and fails for one that lacks a part."""

import functools
import inspect
from collections import defaultdict

import numpy as np
import pytest
from sampling import sample

import stridewise
from stridewise import oracle
from stridewise.backends.tvm.lowering.table import lowering_of
from stridewise.case import DTYPES, files
from stridewise.case.operations import OPERATIONS, Kind, Trait
from stridewise.case.printing import OraclePrinter
from stridewise.oracle.arrays import array_rules
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.dispatch import REFERENCES
from stridewise.strategies.properties import PROPERTIES

each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))

# No strategy draws these, since a seed has to keep drawing the same Cases. Only traces and files hold them.
ONLY_TRACED = {
    "zeros_like": oracle.zeros_like,
    "ge": lambda x: x >= 2,
    "lt": lambda x: x < 2,
    "eq": lambda x: x == 2,
    "ne": lambda x: x != 2,
    "clamp": lambda x: x.clamp(1, 2),
    "masked_fill": lambda x: x.masked_fill(x > 1, 7),
    "div_": lambda x: x.div_(2),
}


@functools.cache
def drawn():
    """For each operation that some valid property draws, a few Cases with it."""
    found = defaultdict(list)
    for prop in PROPERTIES:
        if not prop.rules:
            for case in sample(prop.strategy(DTYPES, {}), 800 if prop.name == "programs" else 24):
                for op in {step.op for step in case.steps}:
                    found[op].append(case)
    return {op: cases[:5] for op, cases in found.items()}


def occurrences(op):
    """Steps with this operation, each with a machine that is about to run it."""
    traced = [stridewise.trace(ONLY_TRACED[op], np.arange(4.0))] if op in ONLY_TRACED else []
    for case in traced or drawn()[op]:
        machine = Machine(case.buffers, case.inputs)
        position = [step.op for step in case.steps].index(op)
        for step in case.steps[:position]:
            machine.execute(step)
        yield case, case.steps[position], machine


def contents(tensors):
    return [(t.dtype, t.offset, t.geometry, t.array.tobytes()) for t in tensors]


def test_every_operation_is_drawn():
    assert set(OPERATIONS) - set(drawn()) == set(ONLY_TRACED)


@each_operation
def test_has_a_meaning_and_a_reference(operation):
    assert operation.meaning.endswith(".")
    assert operation.name in REFERENCES, "write a function of this name in oracle/strided or oracle/arrays"
    assert hasattr(oracle, operation.name) == operation.has(Trait.NO_METHOD)
    if function := array_rules.FUNCTIONS.get(operation.name):
        assert "result[" in function.__doc__, "its docstring lacks the formula"
        assert any(operation.name in title.split() for title in array_rules.SECTIONS), "it lacks rules"
        defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
        assert all(defaults.get(name, value) == value for name, value in operation.defaults.items())


@each_operation
def test_has_a_tvm_lowering(operation):
    """If not, write a function of its name in one of the modules that lowering/table.py lists."""
    assert callable(lowering_of(operation))


@each_operation
def test_printed_step_runs_on_tensors_and_its_case_can_be_saved(operation):
    for (case, step, machine), (_, _, twin) in zip(*(occurrences(operation.name) for _ in "ab"), strict=True):
        names = {name: oracle.Tensor(value) for name, value in twin.values.items()}
        exec(OraclePrinter().statement(step), {"oracle": oracle}, names)
        machine.execute(step)
        assert contents(names[name]._value for name in machine.values) == contents(machine.values.values())
        assert files.loads(files.dumps(case)) == case


@each_operation
def test_kind_says_whether_the_result_shares_storage(operation):
    for _, step, machine in occurrences(operation.name):
        results, source = machine.execute(step), machine.values[step["input"].name]
        assert bool(results) != operation.in_place
        if not operation.has(Trait.MAY_COPY):
            assert all((r.storage is source.storage) == (operation.kind is Kind.VIEW) for r in results)
