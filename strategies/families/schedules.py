"""Small Cases of each family, with a schedule for a tensor compiler in their options.

A schedule is a list of loop transformations, such as splits. docs/schedules.md says how it is encoded.
"""

from collections.abc import Sequence

from stridewise.case import Case
from stridewise.strategies.draw.choices import Choices, Drawing, Maker

Primitive = tuple[str | int, ...]

# The factors by which loops are split; most leave a remainder. A negative one gives the outer loop's extent.
_FACTORS = (2, 3, 4, 8, 5, 32, 1, -2, -3, -4)
_LANES = (2, 4, 4, 3)  # CUDA's vectors have at most 4 lanes
_LOOPS = (0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7)
_DECISIONS = 16  # enough for the tiles of a 3-D convolution
# The phases of a schedule: how many primitives each has, and which.
_PHASES = (
    ((0, 1, 1, 2), {"cache_write": 3, "cache_read": 2}),
    ((1, 2, 2, 3, 4), {"split": 5, "fuse": 3, "reorder": 2}),
    ((0, 1, 1, 2), {"compute_at": 1, "reverse_compute_at": 1}),
    ((0, 0, 1), {"vectorize": 1}),
)


def _primitive(choices: Choices, name: str, block: int) -> Primitive:
    if name == "cache_write":
        return name, block
    if name == "cache_read":
        return name, block, choices.integer(0, 2)
    loop = choices.pick(_LOOPS)
    if name in ("compute_at", "reverse_compute_at"):
        return name, block, loop
    last = {"split": _FACTORS, "fuse": (2, 2, 3, 4, 16), "reorder": range(6), "vectorize": _LANES}
    return name, block, loop, choices.pick(last[name])


def _primitives(choices: Choices) -> tuple[Primitive, ...]:
    """Draw a schedule: a list of loop transformations, most of which change the loops of the same block."""
    names = [choices.weighted(kinds) for counts, kinds in _PHASES for _ in range(choices.pick(counts))]
    if choices.chance(25):
        names = [names[position] for position in choices.permutation(len(names))]
    primitives: list[Primitive] = []
    if choices.chance(75):
        primitives.append(("compute_inline", choices.pick((0, 0, 0, 1, 2))))
    focus = choices.pick((0, 0, 1))
    for name in names:
        block = choices.integer(0, 3) if choices.chance(20) else focus
        primitives.append(_primitive(choices, name, block))
        # Blocks are counted from the last, and the new stage follows the block that it serves.
        if name == "cache_write" and block <= focus:
            focus += 1
    return tuple(primitives)


def scheduled(draw: Drawing, makers: Sequence[Maker]) -> Case:
    """Draw a small Case with one of the functions `makers`, and add options that transform its loops.

    The options list the transformations, or hold numbers from which the compiler's auto-tuner picks them.
    """
    # Splits leave remainders in small loops too, and a large tensor would only slow the run down.
    small = draw.within(batch=(1, 3), channels=(1, 12), size=(1, 9))
    small = small.within(kernel_size=(1, 3), stride=(1, 3), dilation=(1, 2), padding=(0, 2))
    # Each function of the module gets the schedule, and cutting out a strided input takes several.
    small = small.within(contiguous=not draw.chance(25))
    case = draw.pick(makers)(small)
    if not draw.chance(35):
        return case.with_options(schedule=_primitives(draw))
    sketch = draw.integer(0, 11)
    case = case.with_options(candidate=(sketch, *(draw.integer(0, 99) for _ in range(_DECISIONS))))
    return case.with_options(async_copy=True) if draw.chance(50) else case
