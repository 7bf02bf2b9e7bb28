"""Walks the table of operations, and fails for one that lacks a part."""

import functools
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

from stridewise import oracle
from stridewise.backends.tvm.lowering.table import lowering_of
from stridewise.case import DTYPES, files
from stridewise.case.features import Feature
from stridewise.case.operations import OPERATIONS, Kind, Trait
from stridewise.case.printing import OraclePrinter
from stridewise.engine.drawing import draw_lot
from stridewise.oracle.arrays import FUNCTIONS
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.ops.dispatch import REFERENCES
from stridewise.strategies.properties import PROPERTIES

each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))

_MOST_BATCHES = 60


@functools.cache
def drawn():
    """For each operation that some valid property draws, a few Cases with it."""
    found = defaultdict(list)
    valid = [prop for prop in PROPERTIES if not prop.rules]
    for seed in range(_MOST_BATCHES):
        # The rare operations are all in the programs that every backend gets.
        for prop in (p for p in valid if seed < 2 or (p.family == "aliasing" and not p.feature)):
            for case in draw_lot(prop.strategy(DTYPES, {}), seed):
                for op in {step.op for step in case.steps}:
                    found[op].append(case)
        if len(found) == len(OPERATIONS):
            break
    return {op: cases[:5] for op, cases in found.items()}


def occurrences(op):
    """Steps with this operation, each with a machine that is about to run it."""
    for case in drawn()[op]:
        machine = Machine(case.buffers, case.inputs)
        position = [step.op for step in case.steps].index(op)
        for step in case.steps[:position]:
            machine.execute(step)
        yield case, case.steps[position], machine


def contents(tensors):
    return [(t.dtype, t.offset, t.geometry, t.array.tobytes()) for t in tensors]


def test_every_operation_is_drawn():
    assert set(drawn()) == set(OPERATIONS)


@each_operation
def test_has_a_meaning_and_a_reference(operation):
    assert operation.meaning.endswith(".")
    assert operation.name in REFERENCES
    assert hasattr(oracle if operation.has(Trait.NO_METHOD) else oracle.Tensor, operation.torch_name)
    if function := FUNCTIONS.get(operation.name):
        assert "result[" in function.__doc__, "its docstring lacks the formula"
        specification = (Path(__file__).parents[2] / "docs/specification.md").read_text(encoding="utf-8")
        assert re.search(rf"^## .*\b{operation.name}\b", specification, re.MULTILINE), "it lacks rules"
        defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
        assert all(defaults.get(name, value) == value for name, value in operation.defaults.items())


@each_operation
def test_has_a_tvm_lowering(operation):
    """If not, write a function of its name in one of the modules that lowering/table.py lists."""
    assert callable(lowering_of(OPERATIONS[operation.built_on or operation.name]))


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


def test_a_missing_feature_is_explained_in_words():
    assert Feature.GRAPH_BREAKS.lack == "it has no graph to break"
    assert len({feature.lack for feature in Feature}) == len(Feature)
