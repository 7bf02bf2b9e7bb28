"""Cases for the operations that have no window: views, copies, joins, pads, gathers and scatters.

Each function draws the input and the other arguments of an operation, and so of its in-place twin too.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case import Case, Ref, numpy_dtype
from stridewise.case.arguments import PAD_MODES, Role
from stridewise.case.operations import Operation, Trait
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.draw.view_steps import draw_index, two_dims
from stridewise.strategies.kernels.operands import Operands, resized

Arguments = dict[str, Any]
Drawer = Callable[[Operands], Arguments]

_DRAWERS: dict[str, Drawer] = {}
# A quotient has one right value only on exact data, and a divisor must not be 0.
_DIVISIONS = ("div", "floor_divide", "remainder")


def _draws(*names: str) -> Callable[[Drawer], Drawer]:
    def register(drawer: Drawer) -> Drawer:
        _DRAWERS.update(dict.fromkeys(names, drawer))
        return drawer

    return register


def _twin(operation: Operation) -> str:
    return operation.out_of_place or operation.name


def _elementwise(draw: Operands) -> Arguments:
    """For any operation whose further arguments are masks, operands of the input's shape, and numbers."""
    shape, arguments = draw.input(draw.perhaps_empty(draw.extents())), dict[str, Any]()
    for name in draw.operation.required[1:]:
        argument = draw.operation.signature[name]
        if argument.role is Role.SELECTOR:
            arguments[name] = draw.tensor(name, draw.broadcastable(shape), "bool")
        elif name == "value":  # as a tensor, it could have one element only
            arguments[name] = draw.number(name)
        else:
            arguments[name] = draw.tensor(name, draw.broadcastable(shape))
    if "alpha" in draw.operation.signature:
        arguments["alpha"] = draw.choose("alpha", (1, 1, 2))
    return arguments


@_draws(*_DIVISIONS)
def _division(draw: Operands) -> Arguments:
    shape = draw.broadcastable(draw.input(draw.extents()))
    divisors = draw.random.choice((1, 2, 3, 4, 7) if draw.dtype == "uint8" else (1, 2, 3, 7, -2, -3), shape)
    return {"other": draw.holding("other", divisors.astype(numpy_dtype(draw.dtype)))}


@_draws("clamp")
def _clamp(draw: Operands) -> Arguments:
    draw.input(draw.extents())
    low = draw.choose("min", (2, 0, None))
    return {"min": low, "max": draw.choose("max", (5,) if low is None else (5, 1, None))}


@_draws("dropout")
def _dropout(draw: Operands) -> Arguments:
    draw.input(draw.extents())
    return {"p": draw.choose("p", (0.5, 0.0)), "training": False}


@_draws("getitem")
def _getitem(draw: Operands) -> Arguments:
    return {"index": draw_index(draw.choices, draw.input(draw.extents()))}


@_draws("select", "select_scatter")
def _select(draw: Operands) -> Arguments:
    scatters = "src" in draw.operation.signature
    # NumPy's own indexing would give a number, and no array, for the last axis of all.
    shape = draw.input(draw.extents(2))
    dim, axis = draw.dim()
    arguments = {"dim": dim, "position": draw.choose("position", range(-shape[axis], shape[axis])[::-1])}
    return arguments | ({"src": draw.tensor("src", (*shape[:axis], *shape[axis + 1 :]))} if scatters else {})


@_draws("narrow")
def _narrow(draw: Operands) -> Arguments:
    shape = draw.input(draw.extents())
    dim, axis = draw.dim()
    start = draw.choose("start", range(shape[axis]))
    return {
        "dim": dim,
        "start": start,
        "length": draw.choose("length", range(1, max(shape[axis] - start, 1) + 1)),
    }


@_draws("slice_scatter")
def _slice_scatter(draw: Operands) -> Arguments:
    shape = draw.input(draw.extents())
    dim, axis = draw.dim()
    start, step = draw.choose("start", range(shape[axis])), draw.choose("step", (1, 1, 2, 3))
    end = draw.choose("end", range(shape[axis] + 1, 0, -1))
    src = draw.tensor("src", resized(shape, axis, len(range(shape[axis])[start:end:step])))
    return {"src": src, "dim": dim, "start": start, "end": end, "step": step}


@_draws("t")
def _t(draw: Operands) -> Arguments:
    draw.input(draw.extents(2, 2))
    return {}


@_draws("transpose", "movedim")
def _two_axes(draw: Operands) -> Arguments:
    dims = two_dims(draw.choices, len(draw.input(draw.extents(2))))
    names = draw.operation.required[1:]
    return {name: draw.choose(name, [dim]) for name, dim in zip(names, dims, strict=True)}


@_draws("permute")
def _permute(draw: Operands) -> Arguments:
    if draw.domain.allowed("dims"):
        dims = draw.choose("dims", ())
        draw.input(draw.extents(len(dims), len(dims)))
        return {"dims": dims}
    return {"dims": draw.choices.permutation(len(draw.input(draw.extents(2))))}


@_draws("view", "unflatten")
def _split_axis(draw: Operands) -> Arguments:
    """Splitting an axis gives a view whatever the strides are."""
    shape = draw.input(draw.extents())
    dim, axis = draw.dim()
    outer = draw.choices.pick([n for n in range(1, 17) if shape[axis] % n == 0][::-1])
    sizes = (outer, shape[axis] // outer)
    if "shape" in draw.operation.signature:
        return {"shape": (*shape[:axis], *sizes, *shape[axis + 1 :])}
    return {"dim": dim, "sizes": sizes}


@_draws("reshape")
def _reshape(draw: Operands) -> Arguments:
    count = math.prod(draw.input(draw.extents()))
    outer = draw.choices.pick([n for n in range(1, 17) if count % n == 0])
    return {"shape": draw.choices.pick(((count,), (outer, count // outer), (count // outer, outer)))}


@_draws("flatten")
def _flatten(draw: Operands) -> Arguments:
    rank = len(draw.input(draw.extents()))
    start, axis = draw.dim("start_dim")
    return {"start_dim": start, "end_dim": draw.choose("end_dim", (-1, *range(axis, rank)))}


@_draws("expand")
def _expand(draw: Operands) -> Arguments:
    extents = draw.extents()
    draw.input([draw.domain.clip("size", 1) if draw.choices.chance(50) else n for n in extents])
    grown = (full if extent == 1 else extent for extent, full in zip(draw.shape, extents, strict=True))
    return {"shape": (*draw.choices.pick(((), (), (2,))), *grown)}


@_draws("squeeze", "unsqueeze")
def _squeeze(draw: Operands) -> Arguments:
    adds = _twin(draw.operation) == "unsqueeze"
    rank = len(draw.input(draw.extents(1 if adds else 2)))
    return {"dim": draw.dim(rank=rank + 1 if adds else rank)[0]}


@_draws("diagonal", "diagonal_scatter")
def _diagonal(draw: Operands) -> Arguments:
    shape = draw.input(draw.extents(2))
    first, second = two_dims(draw.choices, len(shape))
    dims = {"dim1": draw.choose("dim1", [first]), "dim2": draw.choose("dim2", [second])}
    arguments = {"offset": draw.choose("offset", (0, 0, 1, -1, 2)), **dims}
    if "src" in draw.operation.signature:
        try:
            diagonal = np.broadcast_to(0, shape).diagonal(*arguments.values())
        except ValueError:  # the domain's axes do not fit this shape
            reject()
        arguments["src"] = draw.tensor("src", diagonal.shape)
    return arguments


@_draws("tensor_unfold")
def _tensor_unfold(draw: Operands) -> Arguments:
    shape = draw.input(draw.made_cheap(draw.extents(), weight=4))
    dim, axis = draw.dim("dimension")
    size = min(draw.choices.pick((1, 2, 2, 3, 4, 9)), shape[axis])
    return {"dimension": dim, "size": size, "step": draw.choose("step", (1, 2, size, size + 1))}


@_draws("split", "chunk", "unbind")
def _parts(draw: Operands) -> Arguments:
    name = draw.operation.name
    shape = draw.input(draw.extents(2 if name == "unbind" else 1))
    dim, axis = draw.dim()
    if name == "unbind":
        draw.results = shape[axis]
        return {"dim": dim}
    chunks = draw.choose("chunks", (1, 2, 2, 3, 4))
    size = draw.choose("split_size", [-(-shape[axis] // max(chunks, 1))])
    draw.results = len(size) if isinstance(size, tuple) else -(-shape[axis] // max(size, 1))
    return {"dim": dim, "chunks": chunks} if name == "chunk" else {"dim": dim, "split_size": size}


def _some_dims(draw: Operands) -> tuple[int, ...]:
    rank = len(draw.shape)
    axes = draw.choices.permutation(rank)[: draw.choices.pick((1, 1, 2, rank))]
    dims = draw.choose("dims", [tuple(draw.choices.dim(axis, rank) for axis in axes)])
    return dims  # type: ignore[no-any-return]


@_draws("flip")
def _flip(draw: Operands) -> Arguments:
    draw.input(draw.perhaps_empty(draw.extents()))
    return {"dims": _some_dims(draw)}


@_draws("roll")
def _roll(draw: Operands) -> Arguments:
    longest = max(draw.input(draw.perhaps_empty(draw.extents())))
    dims = _some_dims(draw)
    amounts = (1, -1, 2, -3, 0, longest // 2, longest, -longest - 1, 2 * longest + 1)
    if not isinstance(dims, tuple):
        return {"shifts": draw.choose("shifts", amounts), "dims": dims}
    return {"shifts": draw.choose("shifts", [tuple(draw.choices.pick(amounts) for _ in dims)]), "dims": dims}


@_draws("cat", "stack")
def _join(draw: Operands) -> Arguments:
    shape = draw.input(draw.made_cheap(draw.extents(), weight=3))
    stacks = draw.operation.name == "stack"
    dim, axis = draw.dim(rank=len(shape) + 1 if stacks else len(shape))
    others = []
    for number in range(1, draw.choices.pick((2, 2, 3, 4, 1))):
        extents = [] if stacks else [draw.domain.clip("size", n) for n in (shape[axis], 1, 2, 3, 5, 9)]
        own = resized(shape, axis, draw.choices.pick(extents)) if extents else shape
        others.append(draw.tensor(f"x{number}", own))
    return {"others": tuple(others), "dim": dim}


@_draws("pad")
def _pad(draw: Operands) -> Arguments:
    choices = draw.choices
    modes = ("constant", "circular") if draw.dtype == "bool" else ("constant", *PAD_MODES)
    mode = draw.choose("mode", modes)
    # The other modes take one or two leading axes, and pad all the rest.
    extents = draw.extents() if mode == "constant" else draw.extents(2, 5)
    shape = draw.input(draw.made_cheap(extents, weight=4))
    rank = len(shape)
    counts = range(1, min(rank, 3) + 1) if mode == "constant" else {min(rank - 1, 3), max(rank - 2, 1)}
    pad: list[int] = []
    for extent in shape[::-1][: choices.pick(sorted(counts))]:
        most = {"reflect": extent - 1, "circular": extent}.get(mode, 5)
        before, after = (min(choices.pick((1, 0, 1, 2, 3, 5)), most) for _ in range(2))
        crops = mode == "constant" and choices.chance(10)
        pad += [-min(before, extent - 1) if crops else before, after]
    value = draw.number("value") if mode == "constant" else None
    return {"pad": draw.choose("pad", [tuple(pad)]), "mode": mode, "value": value}


@_draws("repeat")
def _repeat(draw: Operands) -> Arguments:
    rank = len(draw.input(draw.made_cheap(draw.extents(), weight=8))) + draw.choices.pick((0, 0, 1))
    repeats = tuple(draw.choices.pick((1, 1, 2, 3)) for _ in range(rank))
    return {"repeats": draw.choose("repeats", [repeats])}


@_draws("repeat_interleave")
def _repeat_interleave(draw: Operands) -> Arguments:
    draw.input(draw.made_cheap(draw.extents(), weight=3))
    return {"repeats": draw.choose("repeats", (2, 1, 3, 4)), "dim": draw.dim()[0]}


@_draws("tril", "triu")
def _triangle(draw: Operands) -> Arguments:
    *_, rows, columns = draw.input(draw.extents(2))
    return {"diagonal": draw.choose("diagonal", (0, 0, 1, -1, 2, -2, columns - 1, 1 - rows, columns, -rows))}


def _selected_count(draw: Operands, extent: int, *, distinct: bool) -> int:
    return draw.choices.pick(
        [n for n in (1, 2, 3, extent, extent, extent + 2) if n <= extent or not distinct]
    )


@_draws("gather", "scatter", "scatter_add")
def _by_element(draw: Operands) -> Arguments:
    shape = draw.input(draw.extents())
    dim, axis = draw.dim()
    writes = "src" in draw.operation.signature
    distinct = writes and not draw.operation.has(Trait.ACCUMULATES)
    across = [max(extent - 1, 1) if draw.choices.chance(15) else extent for extent in shape]
    index_shape = resized(across, axis, _selected_count(draw, shape[axis], distinct=distinct))
    positions = draw.positions(index_shape, shape[axis], distinct_along=axis if distinct else None)
    arguments = {"dim": dim, "index": draw.holding("index", positions)}
    if writes:  # only the corner of `src` that has the shape of `index` is used
        arguments["src"] = draw.tensor("src", [n + 1 if draw.choices.chance(10) else n for n in index_shape])
    return arguments


@_draws("index_select", "index_copy", "index_add", "index_fill")
def _by_slice(draw: Operands) -> Arguments:
    shape, signature = draw.input(draw.extents()), draw.operation.signature
    dim, axis = draw.dim()
    distinct = "source" in signature and not draw.operation.has(Trait.ACCUMULATES)
    count = _selected_count(draw, shape[axis], distinct=distinct)
    positions = draw.positions((count,), shape[axis], distinct_along=0 if distinct else None)
    arguments = {"dim": dim, "index": draw.holding("index", positions)}
    if "source" in signature:
        arguments["source"] = draw.tensor("source", resized(shape, axis, count))
    if "value" in signature:
        arguments["value"] = draw.number("value")
    if "alpha" in signature:
        arguments["alpha"] = draw.choose("alpha", (1, 1, 2))
    return arguments


@_draws("index", "setitem", "index_put_")
def _by_leading_axes(draw: Operands) -> Arguments:
    """One tensor of positions for each of the first axes."""
    shape, name = draw.input(draw.extents()), draw.operation.name
    indexed = shape[: draw.choices.pick((1, 1, 2, 3))]
    accumulates = name == "index_put_" and draw.choose("accumulate", (False, True))
    distinct = draw.operation.in_place and not accumulates
    count = _selected_count(draw, math.prod(indexed), distinct=distinct)
    flat = draw.positions((count,), math.prod(indexed), distinct_along=0 if distinct else None)
    index = tuple(draw.holding(f"index{n}", axis) for n, axis in enumerate(np.unravel_index(flat, indexed)))
    if name == "index":
        return {"index": index}
    values = draw.tensor("values", (count, *shape[len(indexed) :]))
    if name == "setitem":
        return {"index": index, "value": values}
    return {"indices": index, "values": values, "accumulate": accumulates}


@_draws("masked_scatter")
def _masked_scatter(draw: Operands) -> Arguments:
    shape = draw.input(draw.extents())
    mask = draw.tensor("mask", draw.broadcastable(shape), "bool")
    return {"mask": mask, "source": draw.tensor("source", draw.choices.pick((shape, (math.prod(shape),))))}


def _multiple(domain: Domain, name: str, count: int, factor: int) -> int:
    """About `count` times the factor, within the domain's range."""
    low, high = domain.bounds(name)
    count = max(count if high is None else min(count, high // factor), -(-low // factor))
    if not domain.holds(name, count * factor):
        reject()
    return count * factor


@_draws("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def _shuffle(draw: Operands) -> Arguments:
    domain, argument = draw.domain, draw.operation.required[1]
    sizes = SizeDraws(draw.choices, domain, ("batch", "C", "H", "W", "W"))
    batch = sizes.batch()
    if argument == "groups":
        factor, batch = sizes.of("groups", small=(1, 2, 2, 3, 4)), batch or (domain.clip("batch", 1),)
    else:
        factor = draw.choose(argument, (2, 2, 2, 1, 3, 3, 4, 5, 8))
    if not isinstance(factor, int) or factor < 1:
        reject()
    per_channel = {"upscale_factor": factor**2, "groups": factor}.get(argument, 1)
    per_pixel = factor if argument == "downscale_factor" else 1
    channels = sizes.of("channels", "C")
    weight = math.prod(batch) * min(channels, 8) * per_channel * per_pixel**2
    image = draw.made_cheap([sizes.of("size", "H"), sizes.of("size", "W")], weight)
    if math.prod(image) * weight * channels > 400_000:
        channels = min(channels, 8)
    extents = (_multiple(domain, "size", extent, per_pixel) for extent in image)
    draw.input((*batch, _multiple(domain, "channels", channels, per_channel), *extents))
    return {argument: factor}


def _is_elementwise(operation: Operation) -> bool:
    return all(operation.signature[name].test(Ref("x")) for name in operation.required)


def _case(choices: Choices, domain: Domain, operation: Operation, drawer: Drawer) -> Case:
    draw = Operands(choices, domain, operation, exact=_twin(operation) in _DIVISIONS)
    arguments = drawer(draw)
    for name in domain.arguments:  # those that the drawer did not ask about
        if arguments.get(name, ...) not in domain.allowed(name):
            arguments[name] = draw.choose(name, ())
    case = draw.build.case(*draw.build.parts(operation.name, Ref("x"), draw.results, **arguments))
    try:
        evaluate(case)
    except (InvalidArgument, UndefinedBehavior):  # the domain's arguments or dtype do not fit this shape
        reject()
    return case


def maker(operation: Operation) -> Callable[[Choices, Domain], Case] | None:
    """What draws Cases of an operation without a window; None if nothing does."""
    drawer = _DRAWERS.get(_twin(operation), _elementwise if _is_elementwise(operation) else None)
    return partial(_case, operation=operation, drawer=drawer) if drawer else None
