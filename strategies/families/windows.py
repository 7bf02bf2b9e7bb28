"""Draws programs with unfold, fold, Tensor.unfold, pools or convolutions, and Cases of their gradients."""

from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import CONVOLUTIONS, POOLS
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import SizeDraws, resized
from stridewise.strategies.ops import views
from stridewise.strategies.ops.tables import MAKERS
from stridewise.strategies.ops.windows import RANKS, adaptive_pool, draw_windows, fold, unfold


def _any_shape(draw: Drawing) -> tuple[int, ...]:
    rank = draw.pick((1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 0))
    sizes = SizeDraws(draw, [str(draw.integer(0, 3))])
    shape = [sizes.of("size", str(axis)) + draw.pick((0, 2, 4)) for axis in range(rank)]
    if shape and draw.chance(5):
        shape[draw.integer(0, rank - 1)] = 0
    return tuple(shape)


def tensor_unfold(draw: Drawing) -> Case:
    """Apply Tensor.unfold once or twice, and return that view. Half of the Cases also write through it."""
    writes = draw.chance(50)
    dtype = draw.pick_dtype((*FLOATS, "int32", "int64") if writes else ())
    build = CaseBuilder(draw, FINITE_DATA if writes else ANY_DATA)
    view = build.input("x", _any_shape(draw), dtype, Use(4) if writes else MOVED, writable=writes)
    for _ in range(draw.pick((1, 1, 2))):
        view = views.tensor_unfold(build, view, writable=writes)
    if writes:
        op, name, number = draw.pick((("add_", "other", 10), ("mul_", "other", -2), ("fill_", "value", 9)))
        build.step(op, view, **{name: number})
    return build.case(view)


def gradient(draw: Drawing) -> Case:
    """Draw the gradient of an unfold, a fold or a Tensor.unfold."""
    if make := draw.pick((unfold, fold, None)):
        return make(draw, gradients=True)
    build = CaseBuilder(draw, FINITE_DATA)
    view = views.tensor_unfold(build, build.input("x", _any_shape(draw), draw.pick_dtype(FLOATS)))
    return build.case_with_upstream(view, Use(build.shape(view)[-1]))


def _as_in_models(draw: Drawing) -> Drawing:
    """Limit the domain to what torch.nn.functional takes on any device: floats, and symmetric padding."""
    return draw.within(dtypes=draw.dtypes_among(FLOATS) or reject(), asymmetric_padding=False)


def pool(draw: Drawing, *, gradients: bool = False) -> Case:
    """Draw one max or average pool, which may be adaptive. An average may have a `divisor_override`."""
    rank, draw = draw.pick(RANKS), _as_in_models(draw)
    op = draw.weighted({"avg_pool": 3, "max_pool": 2, "adaptive": 2})
    if op == "adaptive":
        return adaptive_pool(draw, rank, gradients=gradients)
    arguments: dict[str, Any] = {"ceil_mode": [False, True]}
    if op == "avg_pool" and rank > 1 and draw.chance(30):
        arguments["divisor_override"] = [2, 1, 3, 7, -2]
    return MAKERS[op](draw.within(arguments=arguments), rank, gradients=gradients)


def convolution_gradient(draw: Drawing) -> Case:
    return MAKERS["conv"](_as_in_models(draw), draw.pick(RANKS), gradients=True)


def lists_of_one(draw: Drawing) -> Case:
    """Draw a convolution or a pool for which torch code writes `stride=(2,)` in place of `(2, 2)`."""
    make = MAKERS[draw.pick((*CONVOLUTIONS, *CONVOLUTIONS, *POOLS))]
    case = make(_as_in_models(draw), draw.pick((2, 2, 3)))
    (step,) = case.steps
    even = [name for name in step.operation.arguments_with(Role.PER_AXIS) if len(set(step[name])) == 1]
    return case.with_options(lists_of_one=tuple(name for name in even if not draw.chance(30)) or reject())


def _rearranged(build: CaseBuilder, shape: tuple[int, ...], dtype: str, use: Use) -> Ref:
    """Add an input, and a permute, a reshape or a slice that turns it into a tensor of this shape."""
    kind = build.pick(("permute", "permute and reshape", "slice"))
    if kind == "slice":
        axis = build.integer(0, len(shape) - 1)
        start, step = build.integer(0, 2), build.integer(1, 2)
        wider = resized(shape, axis, start + shape[axis] * step)
        return views.along(build, build.input("x", wider, dtype, use), axis, slice(start, None, step))
    split = shape
    if kind == "permute and reshape":
        factor = build.pick([n for n in range(1, 9) if shape[-2] % n == 0][::-1])
        split = (*shape[:-2], shape[-2] // factor, factor, shape[-1])
    dims = build.permutation(len(split))
    source = build.input("x", tuple(split[dims.index(axis)] for axis in range(len(split))), dtype, use)
    permuted = build.step("permute", source, dims=dims)
    return permuted if split == shape else build.step("reshape", permuted, shape=shape)


def pipeline(draw: Drawing) -> Case:
    """Rearrange an input and apply unfold, fold or both to it, so that a compiler can fuse the steps."""
    windows = draw_windows(draw, draw.pick(RANKS), small=True)
    dtype, use = draw.pick_dtype(FLOATS), Use(windows.taps)
    build = CaseBuilder(draw, FINITE_DATA)
    order = draw.pick((("fold",), ("unfold",), ("unfold", "fold"), ("fold", "unfold")))
    value = _rearranged(build, windows.input_shape(order[0]), dtype, use)
    for op in order:
        value = build.step(op, value, **windows.arguments(op))
    return build.case(build.step("transpose", value, dim0=-1, dim1=-2) if draw.chance(30) else value)
