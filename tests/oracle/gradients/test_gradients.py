"""The gradients of whole programs, against eager autograd."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from wild_programs import Statements, random_shape

from stridewise import oracle, trace
from stridewise.backends.registry import load_backend
from stridewise.case import Buffer, Input
from stridewise.case.dtypes import dtype_name
from stridewise.case.strides import format_strides
from stridewise.engine.judge import judge
from stridewise.engine.worker.executor import Executor
from stridewise.oracle.interpreter import evaluate


def with_upstream(case, values=None):
    """The Case with an upstream gradient for its first output: these values, or small whole numbers."""
    output = evaluate(case).outputs[0]
    if values is None:
        values = np.arange(output.count) * 3 % 5 + 1
    buffer = Buffer.of(np.array(values, output.array.dtype))
    view = Input("g", len(case.buffers), 0, output.shape, format_strides(output.shape), output.dtype, True)
    return replace(case, buffers=(*case.buffers, buffer), inputs=(*case.inputs, view), upstream="g")


def gradients(program, *inputs, upstream=None):
    case = with_upstream(trace(program, *(oracle.tensor(x, "float32") for x in inputs)), upstream)
    return [tensor.array.tolist() for tensor in evaluate(case).outputs[len(case.outputs) :]]


def test_a_written_input_has_the_gradient_of_its_old_values():
    assert gradients(lambda x, w: x.mul_(w), [1, 2], [2, 4], upstream=[1, 1]) == [[2, 4], [1, 2]]


def test_an_overwritten_element_gets_none():
    def program(x, y):
        x[1:] = y * 2
        return x.flip(0)

    assert gradients(program, [1, 2, 3], [4, 5], upstream=[1, 10, 100]) == [[100, 0, 0], [20, 2]]


def write_after_product(x, w):
    product = x * w
    x.zero_()
    return product


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (write_after_product, "autograd has saved it for mul"),
        (lambda x, w: x.relu().add_(w), "autograd has saved it for relu"),
        (lambda x, w: x.chunk(2)[0].add_(1), "no write after chunk"),
        (lambda x, w: x.clamp(min=2), "at a bound of clamp"),
        (lambda x, w: x * 0.1, "mul may round"),
        (lambda x, w: x[:1].as_strided((2,), (1,)), "reaches outside"),
        (lambda x, w: oracle.zeros_like(x), "depends on no floating input"),
    ],
)
def test_program_without_a_certain_gradient_is_no_case(program, reason):
    with pytest.raises(oracle.UndefinedBehavior, match=reason):
        gradients(program, [1, 2], [2, 4])


def numbers(shape, dtype):
    values = (np.arange(math.prod(shape)) * 5 % 7).reshape(shape)
    return oracle.tensor(values % 2 if dtype_name(dtype) == "bool" else values - 2, dtype_name(dtype))


def random_program(seed, torch):
    """A valid program of random statements, which returns one of its floating tensors."""
    random = Random(seed)
    inputs = [numbers(random_shape(random), "float32") for _ in range(2)]

    def run(lines, x0, x1):
        names = {"torch": torch, "F": torch.nn.functional, "fresh": numbers, "x0": x0, "x1": x1}
        names["positions"] = lambda listed: oracle.tensor(np.array(listed), "int64")
        names |= {"made": oracle, "in_blocks_of_two": lambda x: oracle.layout_transform(x, "NCHW", "NCHW2c")}
        names["custom"] = oracle
        exec("\n".join(lines), names)
        return {name: value for name, value in names.items() if name[0] == "x"}

    lines, tensors = [], dict(zip(("x0", "x1"), inputs, strict=True))
    for _ in range(6):
        line = Statements(random, tensors).next()
        try:
            tensors = run([*lines, line], *(x.clone() for x in inputs))
        except (oracle.InvalidArgument, oracle.UndefinedBehavior):
            continue
        lines.append(line)
    floats = [name for name, tensor in tensors.items() if dtype_name(tensor.dtype) == "float32"]
    output = random.choice(floats[-3:])
    return trace(lambda x0, x1: run(lines, x0, x1)[output], *inputs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "seeds", [range(400), pytest.param(range(400, 2000), marks=pytest.mark.long)], ids=str
)
def test_random_programs_agree_with_eager_autograd(seeds):
    torch = pytest.importorskip("torch")
    backend, tally, wrong = load_backend("torch"), Counter(), []
    backend.preload()
    executor = Executor(backend)
    for seed in seeds:
        try:
            case = with_upstream(random_program(seed, torch))
        except oracle.UnsupportedOperation as refusal:
            if "out= would resize an input" not in str(refusal):  # which no Case can hold
                raise
            continue
        try:
            verdict = judge(executor, case)
        except oracle.UndefinedBehavior:
            continue
        tally["with a write" if case.written_inputs else "without"] += 1
        if verdict.outcome != "pass":
            wrong.append(f"seed {seed}: {verdict}\n{case}")
    assert not wrong, f"{len(wrong)} of {tally}\n" + "\n\n".join(wrong[:5])
    assert min(tally["with a write"], tally["without"]) > len(seeds) / 8
