"""Draws pad in all its modes. The padded tensor needs at least one axis."""

from stridewise.case import Ref
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.draw.choices import reject
from stridewise.strategies.ops.tables import AMOUNTS, draws

# One call takes all its amounts from one of these lists. A negative amount crops.
_WIDTHS = ((1, 0, 0, 1, 2, 3),) * 5 + ((1, 0, -1, -1, 2),) * 2 + ((0,),)
_LARGE_WIDTHS = (1, 0, 2, 3, 5)
_LARGE_CROPS = (*_LARGE_WIDTHS, *_LARGE_WIDTHS, -1, -2, -3, -5)


@draws("pad", growth=4)
def pad(build: ProgramBuilder, source: Ref) -> Ref:
    tensor = build.tensor(source)
    # The modes other than "constant" leave a channel axis, and perhaps a batch axis, and pad all the rest.
    counts = [count for count in (tensor.rank - 1, tensor.rank - 2) if 1 <= count <= 3]
    mode = "constant"
    if counts and tensor.count:
        numeric = {} if tensor.dtype == "bool" else {"reflect": 1, "replicate": 1}
        mode = build.weighted({"constant": 2, "circular": 1, **numeric})
    mode = build.given.get("mode", mode)
    is_constant = mode == "constant"
    axes = build.integer(1, min(tensor.rank, 3)) if is_constant else build.pick(counts or reject())
    usual = build.widened(build.extras.pick(_WIDTHS), [_LARGE_CROPS if is_constant else _LARGE_WIDTHS])
    amounts = []
    for extent in tensor.shape[::-1][:axes]:
        most = {"reflect": extent - 1, "circular": extent}.get(mode, max(usual))
        before, after = (min(build.pick(usual), most) for _ in range(2))
        if extent + min(before, 0) + min(after, 0) < 1:
            before, after = max(before, 0), max(after, 0)
        amounts += [before, after]
    has_value = is_constant and (build.is_single_call or build.chance(60))
    value = build.scalar(tensor.dtype) if has_value else None
    return build.step("pad", source, pad=tuple(amounts), mode=mode, value=value)


def cropped(build: ProgramBuilder, source: Ref) -> Ref:
    """Crop `source` by negative padding. A compiler may treat that as a slice, but it must give a copy."""
    amounts: list[int] = []
    for extent in build.shape(source)[::-1][: build.pick((1, 1, 1, 1, 1, 2))]:
        cut = min(build.pick((1, 1, 2, extent // 3)), max(extent - 1, 0))
        amounts += build.pick((*[(0, -cut)] * 3, (-cut, 0), (-(cut // 2), cut // 2 - cut)))
    return build.step("pad", source, pad=tuple(amounts))


# The relative odds of a pad when a program draws a copying operation.
WEIGHTS: dict[Drawer, int] = {pad: 5, cropped: 1}
WEIGHTS_BEFORE_ARITHMETIC: dict[Drawer, int] = {pad: 25}
WEIGHTS_AFTER_FLATTENING: dict[Drawer, int] = {cropped: 60, pad: 15}
AMOUNTS["pad"] = 0
