"""Programs whose tensors are large enough to be shared out among CPU threads or the thread blocks of a GPU.

Inductor shares out a loop only if each thread gets 512 elements (its option `cpp.min_chunk_size`). On a GPU,
each of its blocks handles 128 or 256 elements, or a tile such as 32 by 32, and blocks run in no fixed order.
"""

import math

import numpy as np

from stridewise.case import Case
from stridewise.case.features import CPU_THREADS
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ProgramBuilder, Statement
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.ops.copies import intermediate, reordered
from stridewise.strategies.ops.indexing import spread_along
from stridewise.strategies.ops.operands import operand
from stridewise.strategies.programs import motifs, statements, writing
from stridewise.strategies.programs.mixes import any_view

# Enough for three threads, and few enough for `any_copy` to use all its operations.
_ELEMENTS = (1600, 1800, 1990)
_SIDES = (17, 24, 32, 33, 40)


def _shape(choices: Choices) -> Sizes:
    shape = [choices.pick((2, 3, 5, 8, 17, 32, 33)) for _ in range(choices.pick((1, 1, 1, 0, 2)))]
    shape.insert(choices.integer(0, len(shape)), max(choices.pick(_ELEMENTS) // math.prod(shape), 1))
    return tuple(shape)


def _accumulate(build: ProgramBuilder) -> None:
    """Add a scatter_add or index_add with repeated indices, so that threads may add to the same element."""
    target = build.first_input
    if not build.computes_on(target):
        return statements.write_any(build)
    shape = build.shape(target)
    dim = build.pick((0, build.dim(len(shape))))
    op = build.pick(("scatter_add", "scatter_add", "index_add"))
    index = build.new_input_holding(build.data.random.integers(0, shape[dim], shape[dim]))
    if op == "index_add":
        arguments = {"source": operand(build, shape, build.dtype, target)}
    else:
        covered = tuple(build.pick((extent, extent - 1, extent // 2)) or 1 for extent in shape)
        index = spread_along(build, index, dim, covered)
        arguments = {"src": operand(build, build.shape(index), build.dtype, target)}
    build.keep(build.step(build.pick((op, f"{op}_")), target, dim=dim, index=index, **arguments))


def _program(draw: Drawing, weights: dict[Statement, int]) -> Case:
    build = ProgramBuilder(draw)
    build.start(_shape(draw))
    for _ in range(draw.pick((1, 1, 2))):
        build.attempt(draw.weighted(weights))
    return build.finished().with_options(**{CPU_THREADS: draw.pick((2, 3))})


def writes(draw: Drawing) -> Case:
    weights: dict[Statement, int] = {statements.write: 2, _accumulate: 3, motifs.copy_and_write: 1}
    return _program(draw, weights | {motifs.write_repeatedly: 1, motifs.write_at_positions: 1})


def copies(draw: Drawing) -> Case:
    return _program(draw, {statements.copy_any: 3, statements.read: 1})


def _grid_shape(choices: Choices) -> Sizes:
    """Draw the shape of a vector, a matrix or a batch of matrices, with 289 to 2000 elements."""
    rows = choices.pick(_SIDES)
    columns = rows if choices.chance(50) else choices.pick(_SIDES)
    batch = min(choices.pick((2, 3)), 2000 // (rows * columns))
    return choices.weighted({(rows, columns): 4, (batch, rows, columns): 1, (rows * columns,): 1})


def _reorder_in_place(build: ProgramBuilder) -> None:
    """Write a tensor from its own reordered elements, so that one GPU block reads what another writes."""
    target = any_view(build, build.first_input, (0, 0, 0, 1))
    source = reordered(build, target)
    if build.chance(40):
        source = intermediate(build, source)
    writing.add_or_copy(build, target, source, add_percent=25)


def grid_writes(draw: Drawing) -> Case:
    """Draw a program that writes to a tensor so large that a GPU splits it among several thread blocks."""
    build = ProgramBuilder(draw)
    build.start(_grid_shape(draw))
    weights: dict[Statement, int] = {_reorder_in_place: 4, motifs.write_repeatedly: 3, statements.write: 2}
    weights |= {statements.write_any: 2, motifs.copy_and_write: 1, motifs.write_at_positions: 1}
    build.attempt(draw.weighted(weights))
    return build.finished()


def atomics(draw: Drawing) -> Case:
    """Draw a scatter that adds, in any dtype. A GPU needs an atomic add for it, which some dtypes lack."""
    build, shape = ProgramBuilder(draw), _grid_shape(draw)
    dtype = draw.pick(draw.domain.dtypes)
    target, source = build.new_input(shape, dtype, writable=True), build.new_input(shape, dtype)
    # At most four rows are added to the same row, so even the narrowest integers do not overflow.
    rows = build.data.random.permutation(shape[0]) // draw.pick((2, 4, 1))
    op = draw.pick(("index_add", "index_add_", "scatter_add", "scatter_add_", "index_put_"))
    if op == "index_put_":
        arguments = {"indices": (build.new_input_holding(rows),), "values": source, "accumulate": True}
    elif op.startswith("index_add"):
        arguments = {"dim": 0, "index": build.new_input_holding(rows), "source": source}
    else:
        everywhere = np.broadcast_to(rows, shape[::-1]).T
        arguments = {"dim": 0, "index": build.new_input_holding(everywhere), "src": source}
    build.keep(build.step(op, target, **arguments))
    return build.finished()
