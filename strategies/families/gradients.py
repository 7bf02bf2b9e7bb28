"""Gradients of programs of several steps, with writes or convolutions in them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, numpy_dtype
from stridewise.case.dtypes import FLOATS
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.draw.builder import ProgramBuilder, Statement
from stridewise.strategies.draw.choices import Drawing
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.retrying import retried
from stridewise.strategies.families import aliasing, chains
from stridewise.strategies.ops import neighbours
from stridewise.strategies.ops.copies import copy_of
from stridewise.strategies.ops.operands import broadcast_operand, cut_to
from stridewise.strategies.programs import statements, writing
from stridewise.strategies.programs.mixes import any_view


class _GradientBuilder(ProgramBuilder):
    """Builds a program to differentiate. Its inputs hold small whole numbers and never repeat an address."""

    # The inputs leave room for a product of two of them, times the upstream gradient, and for sums of those.
    use = Use(terms=16, factors=4)

    def new_input(self, shape: Sizes, dtype: str, *, writable: bool = False) -> Ref:
        return super().new_input(shape, dtype, writable=True)

    def scalar(self, dtype: str) -> Any:
        return self.pick((True, False) if dtype == "bool" else (9, 0, 5, -3))


def _multiply(build: ProgramBuilder) -> None:
    """Multiply two tensors. Autograd saves both, so a compiler must keep them across later writes."""
    factor = any_view(build, build.pick(build.live), (0, 0, 1))
    other = broadcast_operand(build, build.shape(factor), build.dtype_of(factor), factor)
    if build.chance(40):
        build.step("mul_", factor, other=other)
    else:
        saved = copy_of(build, factor) if build.chance(60) else factor
        build.keep(build.step("mul", saved, other=other))


def _write(build: ProgramBuilder) -> None:
    writing.any_write(build, any_view(build, build.pick(build.live)))


def _with_neighbour(build: ProgramBuilder, source: Ref) -> Ref:
    if not build.tensor(source).count:
        return source
    return build.pick((neighbours.reduced, neighbours.normalized, neighbours.product))(build, source)


def _reduce(build: ProgramBuilder) -> None:
    build.keep(_with_neighbour(build, any_view(build, build.pick(build.live))))


# The letters stand for write and read.
_PLANS = ("w", "w", "rw", "rw", "wr", "ww", "rwr", "rww", "wrw", "rr")
_STATEMENTS: dict[str, dict[Statement, int]] = {
    "w": {statements.write: 10, _write: 4, _multiply: 3, statements.restride: 1},
    "r": {statements.read: 4, statements.copy_any: 3, _multiply: 3, _reduce: 3},
}


def _add_if_differentiable(build: ProgramBuilder, letter: str) -> None:
    """Add steps that write (`letter` "w") or read ("r") a tensor. Raise if the program has no gradient."""
    build.weighted(_STATEMENTS[letter])(build)
    probe = build.case(build.live[0])
    shape = build.shape(build.live[0])
    zero = Input("g", len(probe.buffers), 0, shape, (0,) * len(shape), build.dtype)
    buffers = (*probe.buffers, Buffer.of(np.zeros(1, numpy_dtype(build.dtype))))
    evaluate(replace(probe, buffers=buffers, inputs=(*probe.inputs, zero), upstream=zero.name))


@retried
def program_gradients(draw: Drawing) -> Case | None:
    floats = draw.within(dtypes=draw.dtypes_among(FLOATS))
    build = _GradientBuilder(floats, varied_dtypes=True, reinterprets=False)
    build.start(aliasing.program_shape(build))
    if draw.chance(10):
        aliasing.add_sharing_inputs(build)
    for letter in draw.pick(_PLANS):
        build.attempt(partial(_add_if_differentiable, letter=letter))
    results = {ref: build.tensor(ref) for ref in (*build.kept[::-1], build.live[0])}
    candidates = [ref for ref, tensor in results.items() if tensor.dtype == build.dtype and tensor.count]
    if not build.steps or not candidates:
        return None
    output = draw.pick(candidates)
    for other in candidates:  # the gradient should flow through all that was kept
        if other != output and draw.chance(60):
            output = build.step("add", output, other=cut_to(build, other, build.shape(output)))
    case = build.case_with_upstream(output, build.use)
    further = [ref.name for ref in dict.fromkeys(build.kept) if ref != output and draw.chance(40)]
    return pruned(replace(case, outputs=(output.name, *further)))


@retried
def chain_gradients(draw: Drawing) -> Case:
    """Draw a Case that computes the gradients of a short chain of convolutions and pools."""
    plans = ("cp", "cp", "pc", "pp", "cbp", "cc", "cs", "sp", "ps", "cpc", "pb")
    build = chains.plain_chain(draw, plans, differentiable=True)
    output = _with_neighbour(build, any_view(build, build.value)) if draw.chance(35) else build.value
    return build.case_with_upstream(output, build.use)
