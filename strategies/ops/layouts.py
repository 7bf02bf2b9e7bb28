"""Draws layout_transform, pixel_shuffle, pixel_unshuffle and channel_shuffle.

While it is drawn, a layout such as "NCHW4c" is the list of its axes: ["N", "C", "H", "W", "4c"].
"""

import math

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.case.layouts import parse_layout
from stridewise.case.operations import OPERATIONS
from stridewise.strategies.domain import SHUFFLES, Domain
from stridewise.strategies.draw.builder import CaseBuilder, ProgramBuilder
from stridewise.strategies.draw.call_builder import MAX_ELEMENTS, CallBuilder
from stridewise.strategies.draw.choices import Choices, Drawing, reject
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops.tables import MAKERS, draws_call

_FAMILIES = ("NC", "NCW", "NCHW", "NCHW", "NCHW", "OIHW", "OIHW", "NCDHW", "C", "NC", "GOIHW")
_FACTORS = (2, 4, 4, 4, 3, 8, 8, 16, 32, 1, 5, 2, 16, 6, 64)
_MAX_BLOCK = 1024
_MAX_BLOCK_BESIDE_NAMED = 256  # where the domain names only one of the two layouts
_MAX_TRANSFORMED = 60_000
_SHUFFLE_FACTORS = (2, 2, 2, 1, 3, 3, 4, 5, 8)


def _draw_layout(choices: Choices, letters: str, blocked: bool, room: int) -> list[str]:
    """Draw a layout of the axes `letters`, such as NHWC. If `blocked`, also split some axes, as in NCHW4c.

    The sizes of the split-off axes, such as the 4 of 4c, multiply to at most `room`.
    """
    order = choices.weighted({"plain": 4, "channels last": 2, "any": 3})
    axes = list(letters)
    if order == "channels last":
        axes = [*letters[:1], *letters[2:], *letters[1:2]]
    elif order == "any":
        axes = [letters[axis] for axis in choices.permutation(len(letters))]
    if not blocked:
        return axes
    unblocked = [*letters[1:2] * 4, *letters[:1] * 2, *letters[2:]]
    factor = 0
    for _ in range(min(choices.weighted({1: 6, 2: 4, 3: 1}), len(letters))):
        letter = choices.pick(unblocked)
        unblocked = [other for other in unblocked if other != letter]
        place = choices.integer(0, len(axes)) if choices.chance(20) else len(axes)
        if not (0 < factor <= room and choices.chance(35)):  # weights are blocked in squares, as in OIHW8i8o
            factor = choices.pick([n for n in _FACTORS if n <= room])
        room //= factor
        axes.insert(place, f"{factor}{letter.lower()}")
    return axes


def _factors(axes: list[str]) -> dict[str, int]:
    """Map each axis that a layout splits in two to the size of the inner part: {"C": 4} for NCHW4c."""
    return {axis[-1].upper(): int(axis[:-1]) for axis in axes if len(axis) > 1}


def _pad_value(draw: Drawing, dtype: str) -> float:
    if dtype not in FLOATS:
        return draw.pick((0, 1 if dtype == "bool" else 7))
    # A max pool needs -inf as padding. 0.1 reveals a conversion to a narrower dtype.
    rare = [-math.inf] if draw.domain.special_values else []
    rare += [0.1] if dtype in ("float32", "float64") else []
    return draw.pick([*(0, 7, -1.5) * 2, *rare])


def _any_two_layouts(choices: Choices) -> tuple[str, list[str], list[str]]:
    """Draw axis names and two layouts of them to convert between, such as NCHW, NHWC and NCHW4c."""
    letters = choices.pick(_FAMILIES)
    src = _draw_layout(choices, letters, choices.chance(40), _MAX_BLOCK)
    blocks = math.prod(_factors(src).values())
    dst = _draw_layout(choices, letters, choices.chance(55), min(_MAX_BLOCK, _MAX_TRANSFORMED // blocks))
    relation = choices.weighted({"any": 15, "same": 1, "permuted": 4})
    if relation == "same":
        dst = src
    elif relation == "permuted":  # with no block it is a transpose, which has kernels of its own
        src = [axis for axis in src if len(axis) == 1]
        dst = [src[axis] for axis in choices.permutation(len(src))]
        dst = dst[::-1] if dst == src else dst
    return letters, src, dst


def _letters(layout: str) -> str:
    return "".join(filter(str.isupper, layout))


def _axes(layout: str) -> list[str]:
    return [f"{factor}{name.lower()}" if factor else name for name, factor in parse_layout(layout)]


def matching_pairs(domain: Domain) -> list[tuple[str, str]]:
    """List the pairs of the domain's `src` and `dst` layouts with the same axes, such as NCHW and NHWC."""
    pairs = ((src, dst) for src in domain.allowed("src") for dst in domain.allowed("dst"))
    return [(src, dst) for src, dst in pairs if sorted(_letters(src)) == sorted(_letters(dst))]


def _two_layouts(draw: Drawing) -> tuple[str, list[str], list[str]]:
    """Draw axis letters and a source and a destination layout, using the domain's `src` and `dst` if set."""
    sources, destinations = draw.domain.allowed("src"), draw.domain.allowed("dst")
    if not sources and not destinations:
        return _any_two_layouts(draw)
    if sources and destinations:
        src, dst = draw.pick(matching_pairs(draw.domain))
        return _letters(src), _axes(src), _axes(dst)
    named = draw.pick(sources or destinations)
    other = _draw_layout(draw, _letters(named), draw.chance(50), _MAX_BLOCK_BESIDE_NAMED)
    return (_letters(named), _axes(named), other) if sources else (_letters(named), other, _axes(named))


def layout_transform(draw: Drawing) -> Case:
    letters, src, dst = _two_layouts(draw)
    blocks = math.prod(_factors(src).values())
    # A transpose is tiled over the innermost axis of each side.
    slots = [*letters, *letters[1:2], src[-1][-1].upper(), dst[-1][-1].upper()]
    sizes = SizeDraws(draw, slots, far=True)
    extents = {letter: sizes.of("size", letter) for letter in letters}
    if draw.chance(20):  # where extents are equal, a wrong order of axes has the right shape
        equal = letters[draw.below(len(letters)) // 2 :]
        extents |= dict.fromkeys(equal, max(extents.values()))
    factors = _factors(dst)
    if draw.chance(35):  # whole blocks, often several
        extents |= {name: draw.domain.clip("size", min(extents[name], 9) * n) for name, n in factors.items()}
    if draw.domain.size is None and draw.chance(5):
        extents[draw.pick(letters)] = 0
    padded_to = [factors.get(name, 1) for name in letters]
    limited = sizes.limited([*extents.values()], _MAX_TRANSFORMED / blocks, padded_to)
    dtype = draw.pick_dtype()
    build = CaseBuilder(draw)
    shape = tuple(limited[letters.index(axis)] if axis in extents else int(axis[:-1]) for axis in src)
    source = build.input("x", shape, dtype)
    layouts = {"src": "".join(src), "dst": "".join(dst)}
    pad_value = _pad_value(draw, dtype) if draw.domain.pad_value is None else draw.domain.pad_value
    return build.case(build.step("layout_transform", source, **layouts, pad_value=pad_value))


MAKERS["layout_transform"] = layout_transform


def channel_shuffle(build: ProgramBuilder, source: Ref) -> Ref:
    while build.rank(source) < 3:
        source = build.step("unsqueeze", source, dim=0 if build.rank(source) == 1 else -1)
    channels = build.shape(source)[1]
    if channels < 4 and build.chance(65):  # a shuffle of fewer channels moves none of them
        repeats = (1, 2 if channels > 1 else 6, *(1,) * (build.rank(source) - 2))
        source = build.step("repeat", source, repeats=repeats)
        channels = build.shape(source)[1]
    groups = [count for count in (2, 2, 3, 3, 4, channels, 1) if channels % count == 0]
    return build.step("channel_shuffle", source, groups=build.pick(groups))


def _multiple(domain: Domain, name: str, count: int, factor: int) -> int:
    """Return `count * factor`, or the nearest multiple of `factor` in the domain's range for `name`."""
    low, high = domain.bounds(name)
    count = max(count if high is None else min(count, high // factor), -(-low // factor))
    return count * factor if domain.holds(name, count * factor) else reject()


def shuffle(build: ProgramBuilder, op: str) -> Ref:
    """Add the pixel or channel shuffle `op` with a drawn factor, on a new input of a suitable shape."""
    domain, argument = build.domain, OPERATIONS[op].required[1]
    sizes = SizeDraws(build, ("batch", "C", "H", "W", "W"))
    batch = sizes.batch()
    if argument == "groups":
        factor = sizes.of("groups", small=(1, 2, 2, 3, 4))
        batch = batch or (domain.clip("batch", 1),)
    else:
        factor = build.pick(_SHUFFLE_FACTORS)
        batch = build.extras.pick(((), (), (2,), (3, 1))) + batch
    factor = build.given.get(argument, factor)
    if factor < 1:
        reject()
    # These numbers must divide the channels, and the height and the width.
    per_channel = {"pixel_shuffle": factor**2, "pixel_unshuffle": 1, "channel_shuffle": factor}[op]
    per_side = factor if op == "pixel_unshuffle" else 1
    channels = build.lowered(sizes.of("channels", "C"), 1)
    growth = math.prod(batch) * min(channels, 8) * per_channel * per_side**2
    most_pixels = MAX_ELEMENTS / growth if growth else math.inf
    image = sizes.limited([sizes.of("size", "H"), sizes.of("size", "W")], most_pixels)
    if math.prod(image) * growth * channels > 400_000:
        channels = min(channels, 8)
    sides = (_multiple(domain, "size", extent, per_side) for extent in image)
    shape = [*batch, _multiple(domain, "channels", channels, per_channel), *sides]
    if build.extras.chance(5):
        shape[build.below(len(shape))] = 0
    source = build.new_input(tuple(shape), build.dtype, writable=build.extras.chance(50))
    return build.step(op, source, **{argument: factor})


@draws_call(*SHUFFLES)
def _shuffle_call(build: CallBuilder) -> None:
    shuffle(build, build.operation.name)
