"""Draws programs with unfold, fold, Tensor.unfold, pools or convolutions, and Cases of their gradients."""

from dataclasses import replace
from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import CONVOLUTIONS, POOLS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops import views
from stridewise.strategies.ops.tables import MAKERS
from stridewise.strategies.ops.windows import RANKS, adaptive_pool, draw_windows, fold, unfold


def _any_shape(choices: Choices, domain: Domain) -> tuple[int, ...]:
    rank = choices.pick((1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 0))
    sizes = SizeDraws(choices, domain, [str(choices.integer(0, 3))])
    shape = [sizes.of("size", str(axis)) + choices.pick((0, 2, 4)) for axis in range(rank)]
    if shape and choices.chance(5):
        shape[choices.integer(0, rank - 1)] = 0
    return tuple(shape)


def tensor_unfold(choices: Choices, domain: Domain) -> Case:
    """Apply Tensor.unfold once or twice, and return that view. Half of the Cases also write through it."""
    writes = choices.chance(50)
    dtype = draw_dtype(choices, domain, (*FLOATS, "int32", "int64") if writes else None)
    build = Builder(choices, domain, FINITE_DATA if writes else ANY_DATA)
    view = build.input("x", _any_shape(choices, domain), dtype, Use(4) if writes else MOVED, writable=writes)
    for _ in range(choices.pick((1, 1, 2))):
        view = views.tensor_unfold(build, view, writable=writes)
    if writes:
        op, name, number = choices.pick((("add_", "other", 10), ("mul_", "other", -2), ("fill_", "value", 9)))
        build.step(op, view, **{name: number})
    return build.case(view)


def tensor_unfold_gradient(choices: Choices, domain: Domain) -> Case:
    build = Builder(choices, domain, FINITE_DATA)
    source = build.input("x", _any_shape(choices, domain), draw_dtype(choices, domain, FLOATS))
    view = views.tensor_unfold(build, source, writable=False)
    return build.case_with_upstream(view, Use(build.shape(view)[-1]))


def gradient(choices: Choices, domain: Domain) -> Case:
    make = choices.pick((unfold, fold, None))
    return make(choices, domain, gradients=True) if make else tensor_unfold_gradient(choices, domain)


def _as_in_models(domain: Domain) -> Domain:
    """Limit the domain to what torch.nn.functional takes on any device: floats, and symmetric padding."""
    floats = [dtype for dtype in domain.dtypes if dtype in FLOATS]
    return replace(domain, dtypes=floats or reject(), asymmetric_padding=False)


def pool(choices: Choices, domain: Domain, *, gradients: bool = False) -> Case:
    """Draw one max or average pool, which may be adaptive. An average may have a `divisor_override`."""
    rank, domain = choices.pick(RANKS), _as_in_models(domain)
    op = choices.weighted({"avg_pool": 3, "max_pool": 2, "adaptive": 2})
    if op == "adaptive":
        return adaptive_pool(choices, domain, rank, gradients=gradients)
    arguments: dict[str, Any] = {"ceil_mode": [False, True]}
    if op == "avg_pool" and rank > 1 and choices.chance(30):
        arguments["divisor_override"] = [2, 1, 3, 7, -2]
    return MAKERS[op](choices, replace(domain, arguments=arguments), rank, gradients=gradients)


def convolution_gradient(choices: Choices, domain: Domain) -> Case:
    return MAKERS["conv"](choices, _as_in_models(domain), choices.pick(RANKS), gradients=True)


def lists_of_one(choices: Choices, domain: Domain) -> Case:
    """Draw a convolution or a pool for which torch code writes `stride=(2,)` in place of `(2, 2)`."""
    make = MAKERS[choices.pick((*CONVOLUTIONS, *CONVOLUTIONS, *POOLS))]
    case = make(choices, _as_in_models(domain), choices.pick((2, 2, 3)))
    (step,) = case.steps
    even = [name for name in step.operation.arguments_with(Role.PER_AXIS) if len(set(step[name])) == 1]
    return case.with_options(lists_of_one=tuple(name for name in even if not choices.chance(30)) or reject())


def _rearranged(build: Builder, shape: tuple[int, ...], dtype: str, use: Use) -> Ref:
    """Add an input, and a permute, a reshape or a slice that turns it into a tensor of this shape."""
    choices = build.choices
    kind = choices.pick(("permute", "permute and reshape", "slice"))
    if kind == "slice":
        axis = choices.integer(0, len(shape) - 1)
        start, step = choices.integer(0, 2), choices.integer(1, 2)
        wider = (*shape[:axis], start + shape[axis] * step, *shape[axis + 1 :])
        return views.along(build, build.input("x", wider, dtype, use), axis, slice(start, None, step))
    split = shape
    if kind == "permute and reshape":
        factor = choices.pick([n for n in range(1, 9) if shape[-2] % n == 0][::-1])
        split = (*shape[:-2], shape[-2] // factor, factor, shape[-1])
    dims = choices.permutation(len(split))
    source = build.input("x", tuple(split[dims.index(axis)] for axis in range(len(split))), dtype, use)
    permuted = build.step("permute", source, dims=dims)
    return permuted if split == shape else build.step("reshape", permuted, shape=shape)


def pipeline(choices: Choices, domain: Domain) -> Case:
    """Rearrange an input and apply unfold, fold or both to it, so that a compiler can fuse the steps."""
    windows = draw_windows(choices, domain, choices.pick(RANKS), small=True)
    dtype, use = draw_dtype(choices, domain, FLOATS), Use(windows.taps)
    build = Builder(choices, domain, FINITE_DATA)
    order = choices.pick((("fold",), ("unfold",), ("unfold", "fold"), ("fold", "unfold")))
    shape = windows.columns_shape if order[0] == "fold" else windows.image_shape
    value = _rearranged(build, shape, dtype, use)
    for op in order:
        value = build.step(op, value, **(windows.fold_arguments if op == "fold" else windows.arguments))
    return build.case(build.step("transpose", value, dim0=-1, dim1=-2) if choices.chance(30) else value)
