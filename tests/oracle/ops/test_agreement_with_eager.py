"""The same source text runs on oracle.Tensor and on eager PyTorch, and nothing may differ."""

import math
from collections import Counter
from random import Random

import numpy as np
import pytest
from wild_programs import DTYPES, Statements, random_shape

from stridewise import oracle
from stridewise.backends.torch.defects.eager import take_triangle_then_copy
from stridewise.case.dtypes import dtype_name
from stridewise.case.operations import OPERATIONS
from stridewise.oracle.frontend import tensors

torch = pytest.importorskip("torch")
composed = pytest.importorskip("stridewise.backends.torch.composed")
pytestmark = pytest.mark.filterwarnings("ignore")

BATCHES, PROGRAMS_A_BATCH = 10, 5000


def numbers(shape, dtype):
    values = (np.arange(math.prod(shape)) * 5 % 7).reshape(shape)
    return values % 2 if dtype == "bool" else values if dtype == "uint8" else values - 2


def namespace(make, module, custom, in_blocks_of_two):
    def fresh(shape, dtype):
        return make(numbers(shape, dtype_name(dtype)), getattr(torch, dtype_name(dtype)))

    def positions(listed):
        return make(np.array(listed, np.int64), torch.int64)

    own = {"fresh": fresh, "positions": positions, "made": module, "in_blocks_of_two": in_blocks_of_two}
    return {"torch": torch, "F": torch.nn.functional, "custom": custom, **own}


def torch_tensor(values, dtype):
    return torch.empty(np.shape(values), dtype=dtype).copy_(torch.from_numpy(np.asarray(values)))


def differences(model, real):
    for name, ours in model.items():
        theirs = real[name]
        mine = (dtype_name(ours.dtype), ours.shape, ours.stride(), ours.storage_offset())
        seen = (dtype_name(theirs.dtype), tuple(theirs.shape), theirs.stride(), theirs.storage_offset())
        if mine != seen:
            yield f"{name}: {mine} != {seen}"
        elif repr(ours.tolist()).replace("-0.0", "0.0") != repr(theirs.tolist()).replace("-0.0", "0.0"):
            yield f"{name}: {ours.tolist()} != {theirs.tolist()}"
        for other in model:
            shared = theirs.untyped_storage()._cdata == real[other].untyped_storage()._cdata
            if ours.shares_storage(model[other]) != shared:
                yield f"{name} and {other} share storage in PyTorch: {shared}"


def zeros_differ_in_sign(model, real):
    """Arithmetic promises no sign of a zero, as in relu(-0.0), but a dtype view would show it."""
    return any(repr(ours.tolist()) != repr(real[name].tolist()) for name, ours in model.items())


def run_program(seed, tally):
    """The program and a disagreement, or None. A refused statement is dropped; an undefined one ends it."""
    random = Random(seed)
    ours = namespace(oracle.tensor, oracle, oracle, lambda x: oracle.layout_transform(x, "NCHW", "NCHW2c"))
    theirs = namespace(torch_tensor, torch, composed, lambda x: x.unflatten(1, (-1, 2)).movedim(2, -1))
    model, dtype = {}, random.choice(DTYPES)
    statements = Statements(random, model)
    lines = [
        f"x{n} = fresh({random_shape(random)}, '{random.choice([dtype, dtype, *DTYPES[: n * 7]])}')"
        for n in range(2)
    ]
    for number in range(7):
        if number >= len(lines):
            lines.append(statements.next())
        if ".view(torch." in lines[number] and zeros_differ_in_sign(model, theirs):
            return None
        code = compile(lines[number], "<program>", "exec")
        refusals = []
        try:
            exec(code, ours)
        except oracle.UndefinedBehavior:
            tally["undefined"] += 1
            return None
        except oracle.InvalidArgument as error:
            refusals.append(f"the oracle refuses: {error}")
        try:
            exec(code, theirs)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            refusals.append(f"PyTorch refuses: {error}")
        if len(refusals) == 1:
            return lines, refusals[0]
        tally["refused" if refusals else "defined"] += 1
        if refusals and not lines[number].split()[0].isalnum():
            return None  # a refused write may have been half done
        if "out=" in lines[number] and not math.prod(statements.shape):
            return None  # PyTorch may have resized it, and then it shares storage with its empty views
        model.update({name: value for name, value in ours.items() if name[0] == "x"})
        if problem := next(differences(model, theirs), None):
            return lines, problem
    return None


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(batch, marks=pytest.mark.long) for batch in range(1, BATCHES))]
)
def test_values_strides_aliasing_and_refusals_agree(batch, monkeypatch):
    tally, dispatch = Counter(), tensors.dispatch

    def counting_dispatch(op, arguments):
        results = dispatch(op, arguments)
        tally[op] += 1
        return results

    monkeypatch.setattr(tensors, "dispatch", counting_dispatch)
    seeds = range(batch * PROGRAMS_A_BATCH, (batch + 1) * PROGRAMS_A_BATCH)
    with take_triangle_then_copy():  # without this cure, the known defect A160 corrupts the heap
        found = [result for seed in seeds if (result := run_program(seed, tally))]
    assert not found, "\n\n".join("\n".join([*lines, problem]) for lines, problem in found[:5])
    assert [op for op in OPERATIONS if tally[op] < 3] == []
    assert tally["defined"] > 4 * PROGRAMS_A_BATCH
    assert tally["refused"] > PROGRAMS_A_BATCH / 2
    assert tally["undefined"] > PROGRAMS_A_BATCH / 100
