"""Programs that are compiled or called twice, on inputs that lie differently in memory each time.

They test that a compiler reuses the code from the first call only if that code is right for the second.
"""

import math
from dataclasses import replace

from stridewise.case import Buffer, Case, Input, Ref
from stridewise.case.features import WARM_CACHE
from stridewise.case.pruning import pruned
from stridewise.case.strides import strides_in_order
from stridewise.strategies.draw.builder import ProgramBuilder, Statement
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.draw.retrying import retried
from stridewise.strategies.ops.copies import intermediate
from stridewise.strategies.programs import motifs, statements

_STATEMENTS: dict[Statement, int] = {statements.write: 3, statements.read: 1, motifs.see_storage: 2}
# The first input mostly lies in the middle of a storage, which the others can share with it.
_FIRST_PLACES = {"middle": 7, "own storage": 2, "other offset": 2, "other strides": 1}
_PLACES = {"own storage": 3, "overlapping": 5, "beside": 4, "same object": 3, "other offset": 1}
_MARGIN = 2  # even with dynamic shapes, an offset of 0 or 1 is a constant and has a guard of its own


def _placed(choices: Choices, view: Input, earlier: list[Input], common: int) -> Input:
    """Draw the buffer, offset and strides of the input `view`, which may alias one of the `earlier` inputs.

    An input that aliases moves to buffer `common`. One that only gets another offset moves to a larger buffer
    of its own, number `common + view.buffer`.
    """
    place, size = choices.weighted(_PLACES if earlier else _FIRST_PLACES), math.prod(view.shape)
    if place == "same object":
        return replace(choices.pick(earlier), name=view.name, owns_storage=False, same_object=True)
    if place == "own storage":
        return view
    if place == "other strides":
        return replace(view, strides=strides_in_order(view.shape, tuple(range(len(view.shape)))))
    shifts = {"middle": (0,), "beside": (size + 1, size, -size)}
    shift = choices.pick(shifts.get(place, (1, -1, 0, view.strides[0], size - 1)))
    buffer = common + view.buffer if place == "other offset" else common
    return replace(view, buffer=buffer, offset=_MARGIN + size + shift, owns_storage=False)


@retried
def _called_twice(draw: Drawing) -> Case | None:
    build = ProgramBuilder(draw)
    shape = tuple(draw.pick((4, 2, 3, 5)) for _ in range(draw.pick((1, 2, 2, 3))))
    for _ in range(draw.pick((2, 1, 2, 2, 3, 3))):
        build.input_holding(build.input_name(), build.data.values(shape, build.dtype, build.use))
    movable, count = list(build.inputs), len(build.inputs)
    tensors = [Ref(view.name) for view in movable]
    build.live.append(tensors[0])
    build.attempt(statements.write if count > 1 else motifs.see_storage)
    build.live += tensors[1:]
    if draw.chance(40):
        build.attempt(draw.weighted(_STATEMENTS))
    build.kept += [intermediate(build, ref) for ref in tensors]  # each must see the writes to the others
    case = build.case(*dict.fromkeys(build.kept))
    length = 3 * math.prod(shape) + 2 * _MARGIN
    longer = [Buffer.of(build.data.values((length,), build.dtype, build.use)) for _ in movable]
    case, common = replace(case, buffers=(*case.buffers, *longer)), len(case.buffers)

    first: list[Input] = []
    for view in movable:
        first.append(_placed(draw, view, first, common))
    # Mostly only the last input moves, since a guard that notices one difference hides all the others.
    second = first[: draw.pick((count - 1, count - 1, count - 1, 0))]
    for view in movable[len(second) :]:
        second.append(_placed(draw, view, second, common))
    if first == second:
        return None
    others = case.inputs[count:]
    return pruned(replace(case, inputs=(*second, *others), first_call=(*first, *others)))


def successive_calls(draw: Drawing) -> Case:
    """Draw a program that is called twice, with inputs that differ in aliasing, offsets or strides."""
    case = _called_twice(draw)
    # Only with dynamic shapes does PyTorch guard how the inputs on one storage overlap.
    return case.with_options(dynamic_shapes=True) if draw.chance(50 if case.shares_storage else 10) else case


def warm_cache(draw: Drawing) -> Case:
    """Draw a program that is compiled twice, for differently placed inputs, to test a compiler's caches."""
    return _called_twice(draw).with_options(**{WARM_CACHE: True})
