"""Programs that run on several threads, with tensors that are large enough for parallel loops.

Inductor shares out a loop only if each thread gets 512 elements (its option `cpp.min_chunk_size`).
"""

import math

from stridewise.case import Case
from stridewise.case.features import CPU_THREADS
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.program_builder import ProgramBuilder, Statement
from stridewise.strategies.draw.sizes import resized
from stridewise.strategies.ops.operands import operand
from stridewise.strategies.programs import motifs, statements

# Enough for three threads, and few enough for `any_copy` to use all its operations.
_ELEMENTS = (1600, 1800, 1990)


def _shape(choices: Choices) -> Sizes:
    shape = [choices.pick((2, 3, 5, 8, 17, 32, 33)) for _ in range(choices.pick((1, 1, 1, 0, 2)))]
    shape.insert(choices.integer(0, len(shape)), max(choices.pick(_ELEMENTS) // math.prod(shape), 1))
    return tuple(shape)


def _accumulate(build: ProgramBuilder) -> None:
    """Add a scatter_add or index_add with repeated indices, so that threads may add to the same element."""
    choices = build.choices
    target = build.first_input
    if not build.computes_on(target):
        return statements.write_any(build)
    shape = build.shape(target)
    dim, op = (
        choices.pick((0, build.dim(len(shape)))),
        choices.pick(("scatter_add", "scatter_add", "index_add")),
    )
    index = build.new_input_holding(build.data.random.integers(0, shape[dim], shape[dim]))
    if op == "index_add":
        arguments = {"source": operand(build, shape, build.dtype, target)}
    else:
        covered = tuple(choices.pick((extent, extent - 1, extent // 2)) or 1 for extent in shape)
        covered = resized(covered, dim, shape[dim])
        upright = tuple(slice(None) if axis == dim % len(shape) else None for axis in range(len(shape)))
        index = build.step("expand", build.step("getitem", index, index=upright), shape=covered)
        arguments = {"src": operand(build, covered, build.dtype, target)}
    build.keep(build.step(choices.pick((op, f"{op}_")), target, dim=dim, index=index, **arguments))


def _program(choices: Choices, domain: Domain, weights: dict[Statement, int]) -> Case:
    build = ProgramBuilder(choices, domain)
    build.live.append(build.new_input(_shape(choices), build.dtype, writable=True))
    for _ in range(choices.pick((1, 1, 2))):
        build.attempt(choices.weighted(weights))
    return build.finished().with_options(**{CPU_THREADS: choices.pick((2, 3))})


def writes(choices: Choices, domain: Domain) -> Case:
    weights: dict[Statement, int] = {statements.write: 2, _accumulate: 3, motifs.copy_and_write: 1}
    return _program(choices, domain, weights | {motifs.write_repeatedly: 1, motifs.write_at_positions: 1})


def copies(choices: Choices, domain: Domain) -> Case:
    return _program(choices, domain, {statements.copy_any: 3, statements.read: 1})
