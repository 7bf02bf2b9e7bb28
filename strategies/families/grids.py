"""Programs for a GPU, where the thread blocks of a kernel run in no fixed order.

In Inductor a block handles 128 or 256 elements, or a tile such as 32 by 32. The tensors here need several.
"""

import numpy as np

from stridewise.case import Case
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.program_builder import ProgramBuilder, Statement
from stridewise.strategies.ops.copies import intermediate, reordered
from stridewise.strategies.programs import motifs, statements
from stridewise.strategies.programs.mixes import any_view

_SIDES = (17, 24, 32, 33, 40)


def _shape(choices: Choices) -> Sizes:
    """Draw the shape of a vector, a matrix or a batch of matrices, with 289 to 2000 elements."""
    rows = choices.pick(_SIDES)
    columns = rows if choices.chance(50) else choices.pick(_SIDES)
    batch = min(choices.pick((2, 3)), 2000 // (rows * columns))
    return choices.weighted({(rows, columns): 4, (batch, rows, columns): 1, (rows * columns,): 1})


def _reorder_in_place(build: ProgramBuilder) -> None:
    """Write a tensor from its own reordered elements, so that one GPU block reads what another writes."""
    target = any_view(build, build.first_input, (0, 0, 0, 1))
    source = reordered(build, target)
    if build.choices.chance(40):
        source = intermediate(build, source)
    if build.computes_on(target) and build.choices.chance(25):
        build.step("add_", target, other=source)
    else:
        build.step("copy_", target, src=source)


def writes(choices: Choices, domain: Domain) -> Case:
    """Draw a few writes to one large tensor."""
    build = ProgramBuilder(choices, domain)
    build.live.append(build.new_input(_shape(choices), build.dtype, writable=True))
    weights: dict[Statement, int] = {_reorder_in_place: 4, motifs.write_repeatedly: 3, statements.write: 2}
    weights |= {statements.write_any: 2, motifs.copy_and_write: 1, motifs.write_at_positions: 1}
    build.attempt(choices.weighted(weights))
    return build.finished()


def atomics(choices: Choices, domain: Domain) -> Case:
    """Draw a scatter that adds, in any dtype. A GPU needs an atomic add for it, which some dtypes lack."""
    build, shape = ProgramBuilder(choices, domain), _shape(choices)
    dtype = choices.pick(domain.dtypes)
    target, source = build.new_input(shape, dtype, writable=True), build.new_input(shape, dtype)
    # Up to four rows meet in one, which is too few for the narrowest integers to overflow.
    rows = build.data.random.permutation(shape[0]) // choices.pick((2, 4, 1))
    op = choices.pick(("index_add", "index_add_", "scatter_add", "scatter_add_", "index_put_"))
    if op == "index_put_":
        arguments = {"indices": (build.new_input_holding(rows),), "values": source, "accumulate": True}
    elif op.startswith("index_add"):
        arguments = {"dim": 0, "index": build.new_input_holding(rows), "source": source}
    else:
        everywhere = np.broadcast_to(rows, shape[::-1]).T
        arguments = {"dim": 0, "index": build.new_input_holding(everywhere), "src": source}
    build.keep(build.step(op, target, **arguments))
    return build.finished()
