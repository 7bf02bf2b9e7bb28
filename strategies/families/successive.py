"""Programs that are compiled or called twice, on inputs that lie differently in memory each time.

A compiler may reuse what it made for the first call only if that is right for the second. Its guards decide
this within one process, and the keys of its caches between processes.
"""

import math
from dataclasses import replace

from stridewise.case import Buffer, Case, Input
from stridewise.case.features import WARM_CACHE
from stridewise.case.pruning import pruned
from stridewise.case.strides import strides_in_order
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.program_builder import ProgramBuilder, Statement
from stridewise.strategies.draw.retrying import first_with_an_answer
from stridewise.strategies.ops.copies import intermediate
from stridewise.strategies.programs import motifs, statements

_STATEMENTS: dict[Statement, int] = {statements.write: 6, statements.read: 2, motifs.see_storage: 2}
_PLACES = {"own storage": 3, "common storage": 6, "same object": 2, "other offset": 3, "other strides": 1}


def _placed(choices: Choices, view: Input, earlier: list[Input], common: int) -> Input:
    """Draw where a dense input lies. From the buffer `common` on, there is a longer buffer for each input."""
    place, size = choices.weighted(_PLACES), math.prod(view.shape)
    if place == "same object" and earlier:
        return replace(choices.pick(earlier), name=view.name, owns_storage=False, same_object=True)
    if place == "own storage":
        return view
    if place == "other strides":
        return replace(view, strides=strides_in_order(view.shape, tuple(range(len(view.shape)))))
    offset = choices.pick((1, 0, view.strides[0], size - 1, size, 2 * size))
    buffer = common + view.buffer if place == "other offset" else common
    return replace(view, buffer=buffer, offset=offset, owns_storage=False)


def _draw(choices: Choices, domain: Domain) -> Case | None:
    build = ProgramBuilder(choices, domain)
    shape = tuple(choices.pick((4, 2, 3, 5)) for _ in range(choices.pick((1, 2, 2, 3))))
    for _ in range(choices.pick((2, 1, 2, 3, 3))):
        values = build.data.values(shape, build.dtype, build.use)
        build.live.append(build.input_holding(build.input_name(), values))
    tensors, movable = list(build.live), list(build.inputs)
    for _ in range(choices.pick((1, 1, 2))):
        build.attempt(choices.weighted(_STATEMENTS))
    build.kept += [intermediate(build, ref) for ref in tensors]  # each must see the writes to the others
    case = build.case(*dict.fromkeys(build.kept))
    longer = [Buffer.of(build.data.values((3 * values.size,), build.dtype, build.use)) for _ in movable]
    case, common = replace(case, buffers=(*case.buffers, *longer)), len(case.buffers)

    first: list[Input] = []
    for view in movable:
        first.append(_placed(choices, view, first, common))
    # Mostly one input moves, since a guard that notices any one difference hides all the others.
    second, moved = list(first), choices.integer(0, len(first) - 1)
    for number in range(len(first)) if choices.chance(30) else [moved]:
        second[number] = _placed(choices, movable[number], second[:number], common)
    others = case.inputs[len(movable) :]
    if first == second:
        return None
    return pruned(replace(case, inputs=(*second, *others), first_call=(*first, *others)))


def successive_calls(choices: Choices, domain: Domain) -> Case:
    """Between two calls, up to three inputs come to share a storage or to be one object, or they part."""
    case = first_with_an_answer(lambda: _draw(choices, domain))
    return case.with_options(dynamic_shapes=True) if choices.chance(25) else case


def warm_cache(choices: Choices, domain: Domain) -> Case:
    """The first call only fills the caches, and the second one compiles again."""
    return first_with_an_answer(lambda: _draw(choices, domain)).with_options(**{WARM_CACHE: True})
