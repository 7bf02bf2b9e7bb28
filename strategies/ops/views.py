"""Draws views. If a view does not suit a tensor's shape, its function draws another kind instead.

No two elements of a drawn view share an address, unless the function says otherwise.
"""

import math
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from stridewise.case import Ref, Step, numpy_dtype
from stridewise.case.strides import Geometry, Sizes, format_strides, is_dense, reach, replace_axis
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.strided.geometry import resolve_shape, view_strides
from stridewise.oracle.strided.storage import StridePromise
from stridewise.strategies.draw.builder import CaseBuilder
from stridewise.strategies.draw.call_builder import MAX_ELEMENTS, CallBuilder
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.ops.scale import DoesNotFit, Resizing, Scale
from stridewise.strategies.ops.tables import draws, draws_call, scales

_FORMATS = {4: "channels_last", 5: "channels_last_3d"}


def has_promised_strides(build: CaseBuilder, source: Ref) -> bool:
    """Tell whether PyTorch guarantees the tensor's strides. If not, a reshape of it may or may not copy."""
    return build.tensor(source).storage.promise is StridePromise.EXACT


def draw_slice(choices: Choices, extent: int) -> slice:
    kind = choices.weighted({"tail": 4, "head": 4, "stepped": 5, "any": 4, "whole": 2, "empty": 1})
    last = max(extent - 1, 0)
    if kind == "tail":
        return slice(min(choices.pick((1, 1, 2, -1, -2)), last), None)
    if kind == "head":
        return slice(choices.pick((-1, 1, 2, extent + 2)) if extent > 1 else 1)
    if kind == "stepped":
        return slice(min(choices.integer(0, 2), last) or None, None, choices.pick((2, 2, 3, 4)))
    start = choices.integer(0, last)
    if kind == "any":
        stop = choices.integer(start + 1, last + 1)
        return slice(choices.either_end(start, extent), stop, choices.pick((None, None, 2)))
    return slice(None) if kind == "whole" else slice(start, start)


def draw_index(choices: Choices, shape: Sizes) -> tuple[Any, ...]:
    """Draw a subscript of integers, slices, None and `...` that is valid for this shape."""
    if not shape:
        return choices.pick(((...,), (None,)))
    chosen = {choices.below(len(shape)) for _ in range(choices.pick((1, 1, 2)))}
    items: list[Any] = [slice(None)] * (max(chosen) + 1)
    for axis in chosen:
        if shape[axis] and choices.chance(30):
            items[axis] = choices.either_end(choices.below(shape[axis]), shape[axis])
        else:
            items[axis] = draw_slice(choices, shape[axis])
    if len(items) == len(shape) and choices.chance(20):
        items[: min(chosen)] = [...]
    if choices.chance(10):
        items.insert(choices.integer(0, len(items)), None)
    return tuple(items)


@draws("getitem")
def subscript(build: CaseBuilder, source: Ref) -> Ref:
    return build.step("getitem", source, index=draw_index(build, build.shape(source)))


def index_on(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the index that applies `item` to one axis, such as `[:, :, item]` for the axis 2."""
    return (*(slice(None),) * axis, item)


def halves(extent: int) -> tuple[slice, slice]:
    """Return the first and the last half of an axis. The middle of an odd one is in neither."""
    return slice(extent // 2), slice(-(extent // 2), None)


def evens_and_odds(extent: int) -> tuple[slice, slice]:
    """Return slices for the even and the odd indices of an axis, cut to the same length."""
    return slice(0, extent // 2 * 2, 2), slice(1, None, 2)


def along(build: CaseBuilder, source: Ref, axis: int, item: int | slice) -> Ref:
    """Index one axis of the source by this integer or slice."""
    return build.step("getitem", source, index=index_on(axis, item))


@draws("narrow")
@draws("select", lowest_rank=2)  # a NumPy kernel would get a number, and no array, from a vector
def select_or_narrow(build: CaseBuilder, source: Ref) -> Ref:
    shape = build.shape(source)
    if not build.has_elements(source):
        return subscript(build, source)
    dim = build.dim(len(shape))
    start = build.below(shape[dim])
    op = build.op("narrow" if build.chance(50) else "select")
    if op == "select":
        return build.step(op, source, dim=dim, position=build.either_end(start, shape[dim]))
    spelled = build.extras.either_end(start, shape[dim])
    return build.step(op, source, dim=dim, start=spelled, length=build.integer(1, shape[dim] - start))


@scales("narrow")
def _scale_narrow(step: Step, resizing: Resizing) -> dict[str, Any]:
    start = step["start"] + resizing.old[step["dim"]] if step["start"] < 0 else step["start"]
    first, end = (resizing.position(place, step["dim"]) for place in (start, start + step["length"]))
    return {"start": first, "length": end - first}


@scales("select", "select_scatter", "slice_scatter")
def _scale_positions(step: Step, resizing: Resizing) -> dict[str, Any]:
    names = (name for name in ("position", "start", "end") if step.arguments.get(name))
    return {name: resizing.position(step[name], step["dim"]) for name in names}


def two_dims(choices: Choices, rank: int) -> tuple[int, int]:
    """Draw two different axes, each of which may count from the end."""
    first = choices.below(rank)
    second = (first + choices.integer(1, rank - 1)) % rank
    return choices.either_end(first, rank), choices.either_end(second, rank)


@draws("t", lowest_rank=2, highest_rank=2)
@draws("transpose", lowest_rank=2)
def permute(build: CaseBuilder, source: Ref) -> Ref:
    """Reorder the axes by `t`, `transpose` or `permute`."""
    rank = build.rank(source)
    if rank <= 2 and not build.chance(50):
        op = build.op("t")
    else:
        op = build.op("transpose" if rank >= 2 and build.chance(35) else "permute")
    if op == "t":
        return build.step(op, source)
    if op == "transpose":
        dim0, dim1 = two_dims(build, rank)
        return build.step(op, source, dim0=dim0, dim1=dim1)
    shift = rank if build.extras.chance(20) else 0
    return build.step(op, source, dims=tuple(axis - shift for axis in build.permutation(rank)))


@draws_call("permute")
def _permute_call(build: CallBuilder) -> None:
    rank = len(build.given.get("dims", ()))
    permute(build, build.add_source(build.draw_shape(rank, rank) if rank else build.draw_shape(2)))


@draws("movedim", lowest_rank=2)
def movedim(build: CaseBuilder, source: Ref) -> Ref:
    rank = build.rank(source)
    if rank < 2:
        return permute(build, source)
    if build.extras.chance(25):
        axes, places = two_dims(build, rank), two_dims(build, rank)
        return build.step("movedim", source, source=axes, destination=places)
    axis, place = two_dims(build, rank)
    return build.step("movedim", source, source=axis, destination=place)


def draw_new_shape(build: CaseBuilder, count: int) -> Sizes:
    """Draw a shape with this many elements. Its last extent may be given as -1."""
    if not count:
        return build.pick(((0,), (2, 0), (0, 1, 3)))
    shape, rest = [], count
    for _ in range(build.integer(0, 2)):
        extent = build.pick([n for n in (2, 3, 4, 5, 6, 8, rest, 1) if rest % n == 0])
        divisors = [n for n in range(1, 17) if rest % n == 0]
        shape.append(build.widened(extent, [*divisors, *(rest // n for n in divisors)]))
        rest //= shape[-1]
    return (*shape, -1 if build.extras.chance(40) else rest)


@draws("reshape", "flatten")
def reshape(build: CaseBuilder, source: Ref) -> Ref:
    """Give the source another shape. The result is a view if the strides allow it, and otherwise a copy."""
    tensor = build.tensor(source)
    if not has_promised_strides(build, source):
        return permute(build, source)
    op = build.op("flatten" if tensor.rank and build.chance(30) else "reshape")
    if op == "flatten":
        first = build.below(tensor.rank)
        last = build.integer(first, tensor.rank - 1) if build.chance(40) else -1
        start = build.widened(first, [first - tensor.rank])
        return build.step("flatten", source, start_dim=start, end_dim=last)
    shape = draw_new_shape(build, tensor.count)
    viewable = view_strides(*tensor.geometry, resolve_shape(shape, tensor.count)) is not None
    return build.step("view" if viewable and build.extras.chance(50) else "reshape", source, shape=shape)


@draws("unflatten", "view")
def unflatten(build: CaseBuilder, source: Ref) -> Ref:
    """Split one axis into several, which gives a view whatever the strides are."""
    if not build.has_elements(source):
        return squeeze(build, source)
    shape = build.shape(source)
    dim = build.dim(len(shape))
    sizes = draw_new_shape(build, shape[dim])
    if build.op("unflatten") == "view":
        return build.step("view", source, shape=replace_axis(shape, dim, *sizes))
    return build.step("unflatten", source, dim=dim, sizes=sizes)


def merged_axes(build: CaseBuilder, source: Ref) -> Ref:
    """Merge axes of `source` by `view`, which can fail if a compiler's strides differ from PyTorch's."""
    tensor = build.tensor(source)
    if tensor.storage.promise is StridePromise.NONE or not build.has_elements(source):
        return source
    rows, columns, count = tensor.shape[0], tensor.shape[-1], tensor.count
    shapes = [(count,), (count,), (rows, count // rows), (count // columns, columns)]
    shapes = [shape for shape in shapes if view_strides(*tensor.geometry, shape) is not None]
    return build.step("view", source, shape=build.pick(shapes)) if shapes else source


def _with_product(entries: Sizes, product: int, scale: Scale) -> list[int]:
    """Return smaller sizes for the shape `entries` that multiply to `product`, or raise DoesNotFit."""
    for base in (list(map(scale, entries)), list(entries)):
        if math.prod(base) == product:
            return base
        for axis in sorted(range(len(base)), key=lambda axis: -entries[axis]):
            rest = math.prod(base) // base[axis]
            if entries[axis] > 1 and product % rest == 0:
                return [*base[:axis], product // rest, *base[axis + 1 :]]
    raise DoesNotFit


@scales("view", "reshape")
def _scale_reshape(step: Step, resizing: Resizing) -> dict[str, Any]:
    """Return a new `shape` argument for a reshape whose input shrank, splitting and merging the same axes."""
    target, scale = resizing.old_result, resizing.scale
    if 0 in resizing.old:
        return {"shape": tuple(map(scale, target))}
    # How many elements the leading axes hold, before and after scaling.
    counts = (accumulate(shape, int.__mul__, initial=1) for shape in (resizing.old, resizing.new))
    leading = dict(zip(*counts, strict=True))
    shape: list[int] = []
    for stop in range(1, len(target) + 1):
        count = math.prod(target[:stop])
        if count in leading:
            shape += _with_product(target[len(shape) : stop], leading[count] // math.prod(shape), scale)
    return {"shape": tuple(shape)}


@scales("unflatten")
def _scale_unflatten(step: Step, resizing: Resizing) -> dict[str, Any]:
    axis = step["dim"] % len(resizing.old)
    sizes = resizing.old_result[axis : axis + len(step["sizes"])]
    return {"sizes": tuple(_with_product(sizes, resizing.new[axis], resizing.scale))}


def draw_squeeze(build: CaseBuilder, shape: Sizes) -> tuple[str, int | None]:
    """Draw "squeeze" or "unsqueeze", and a `dim` for it."""
    ones = [axis for axis, extent in enumerate(shape) if extent == 1]
    if ones and build.extras.chance(70):
        dim = build.either_end(build.pick(ones), len(shape)) if build.chance(70) else None
        return "squeeze", dim
    op = build.op("squeeze" if shape and build.chance(10) else "unsqueeze")
    return op, build.dim(len(shape) if op == "squeeze" else len(shape) + 1)


@draws("unsqueeze")
@draws("squeeze", lowest_rank=2)
def squeeze(build: CaseBuilder, source: Ref) -> Ref:
    op, dim = draw_squeeze(build, build.shape(source))
    return build.step(op, source, dim=dim)


@draws("expand")
def expand(build: CaseBuilder, source: Ref) -> Ref:
    """Add an `expand` that grows the axes of size 1 or adds a leading axis, so elements share addresses."""
    shape = build.shape(source)
    room = MAX_ELEMENTS / max(math.prod(shape), 1)
    longest = int(room ** (1 / max(shape.count(1), 1)))
    lengths = [n for n in (1, 1, 1, 1, 4, 5, 7, 8, 9, 16, 17, 33, 65, 129, 257, 1025) if n <= longest]
    grown = []
    for extent in shape:
        if extent == 1:
            grown.append(build.extent(build.widened(build.integer(2, 3), lengths)))
        else:
            grown.append(build.extras.pick((extent, -1)))
    leading = build.widened(() if 1 in shape else (2,), [(), (2,)])
    return build.step("expand", source, shape=(*leading, *grown))


@scales("expand")
def _scale_expand(step: Step, resizing: Resizing) -> dict[str, Any]:
    own = [None] * (len(step["shape"]) - len(resizing.old)) + list(resizing.old)
    pairs = zip(step["shape"], own, strict=True)
    return {"shape": tuple(-1 if extent in (-1, had) else resizing.scale(extent) for extent, had in pairs)}


def draw_diagonal(choices: Choices, rank: int) -> dict[str, int]:
    dim1, dim2 = two_dims(choices, rank)
    return {"offset": choices.pick((0, 0, 1, -1, 2)), "dim1": dim1, "dim2": dim2}


@draws("diagonal", lowest_rank=2)
def diagonal(build: CaseBuilder, source: Ref) -> Ref:
    rank = build.rank(source)
    if rank < 2:
        return subscript(build, source)
    return build.step("diagonal", source, **draw_diagonal(build, rank))


@draws("tensor_unfold", growth=4)
def tensor_unfold(build: CaseBuilder, source: Ref, *, writable: bool = False) -> Ref:
    """Draw a Tensor.unfold. Its windows may overlap, and so share addresses, unless it is `writable`."""
    shape = build.shape(source)
    axis = build.integer(0, max(len(shape) - 1, 0))
    extent = shape[axis] if shape else 1
    size = min(extent, build.pick((1, 1, 2, 2, 2, 3, 3, 4, 9, extent, extent, 0)))
    size = max(size, 1) if build.is_single_call else size  # a kernel need not handle empty windows
    step = max(1, size + build.pick((0, 1, 2) if writable else (0, 1, 2, -1, -1, -size)))
    dimension = build.either_end(axis, max(len(shape), 1))
    return build.step("tensor_unfold", source, dimension=dimension, size=size, step=build.widened(step, [2]))


@draws("chunk", "split")
def part(build: CaseBuilder, source: Ref) -> Ref:
    """Cut the source by `chunk` or `split`, and return one of the parts."""
    shape = build.shape(source)
    if not build.has_elements(source):
        return subscript(build, source)
    dim = build.dim(len(shape))
    wanted = build.widened(build.pick((1, 2, 2, 3, 3)), [4])
    cut = build.integer(0, shape[dim])
    kind = build.op(build.pick(("chunk", "split", "split by a list")))
    if kind == "chunk":
        return build.pick(build.parts("chunk", source, dim=dim, chunks=wanted))
    size = -(-shape[dim] // wanted) if kind == "split" else (cut, shape[dim] - cut)
    return build.pick(build.parts("split", source, dim=dim, split_size=size))


@scales("split")
def _scale_split(step: Step, resizing: Resizing) -> dict[str, Any]:
    size, dim = step["split_size"], step["dim"]
    if isinstance(size, tuple):
        ends = (resizing.position(end, dim) for end in accumulate(size, initial=0))
        return {"split_size": tuple(stop - start for start, stop in pairwise(ends))}
    return {"split_size": -(-size * resizing.new[dim] // resizing.old[dim]) if resizing.old[dim] else size}


@draws("unbind", lowest_rank=2)
def unbind(build: CaseBuilder, source: Ref) -> Ref:
    if not build.has_elements(source):
        return squeeze(build, source)
    shape = build.shape(source)
    shortest = shape.index(min(shape))  # each position on the axis becomes a result
    dim = build.widened(shortest, range(-len(shape), len(shape)))
    return build.pick(build.parts("unbind", source, dim=dim))


@draws("dropout")
def unchanged(build: CaseBuilder, source: Ref) -> Ref:
    """Add a step that changes nothing, and that may even return the same tensor object."""
    tensor = build.tensor(source)
    op = build.op(build.pick(("detach", "to", "expand", "getitem", "dropout", "dropout")))
    arguments: dict[str, dict[str, Any]] = {
        "dropout": {"p": build.widened(0.5, [0.0]), "training": False},
        "to": {"dtype": tensor.dtype},
        "expand": {"shape": tensor.shape},
        "getitem": {"index": (...,)},
    }
    return build.step(op, source, **arguments.get(op, {}))


def change_format(build: CaseBuilder, source: Ref) -> Ref:
    """Call `contiguous`, `to` or `clone` with a memory format. The result is the source itself, or a copy."""
    tensor = build.tensor(source)
    last = _FORMATS.get(tensor.rank, "contiguous_format")
    ops = ("contiguous", "contiguous", "to", "clone")
    op = build.pick(ops) if has_promised_strides(build, source) else "clone"
    formats = ["contiguous_format", last, last] + (["preserve_format"] if op == "clone" else [])
    return build.step(op, source, memory_format=build.pick(formats))


def as_strided(build: CaseBuilder, source: Ref) -> Ref:
    """Draw an as_strided that stays within the elements of `source`, or an index if `source` is not dense."""
    tensor = build.tensor(source)
    if not tensor.count or not is_dense(*tensor.geometry) or not has_promised_strides(build, source):
        return subscript(build, source)
    skipped = build.integer(0, min(tensor.count - 1, 3)) if build.chance(40) else None
    room = tensor.count - (skipped or 0)
    step = build.pick((1, 1, 2))
    columns = build.integer(1, min(-(-room // step), 6))
    geometry: Geometry = ((columns,), (step,))
    if build.chance(50):
        pitch = columns * step + build.integer(0, 1)
        rows = build.integer(1, min((room - (columns - 1) * step - 1) // pitch + 1, 6))
        geometry = build.pick((((rows, columns), (pitch, step)), ((columns, rows), (step, pitch))))
    offset = None if skipped is None else tensor.offset + skipped
    return build.step("as_strided", source, shape=geometry[0], strides=geometry[1], storage_offset=offset)


def anywhere_in_storage(build: CaseBuilder, source: Ref) -> dict[str, Any]:
    """Draw arguments for as_strided that may reach any element of the storage, also outside the source."""
    tensor = build.tensor(source)
    offset = build.pick((None, None, 0, tensor.offset, build.below(tensor.capacity)))
    room = tensor.capacity - (tensor.offset if offset is None else offset)
    if build.chance(25):
        shape, strides = list(tensor.shape), tensor.strides
    else:
        steps = (1, 1, 2, 3, *tensor.strides)
        strides = tuple(build.pick(steps) for _ in range(build.pick((1, 2, 2))))
        shape = [build.pick((2, 3, 4, tensor.count)) for _ in strides]
    while reach(tuple(shape), strides) > room:
        longest = max(range(len(shape)), key=lambda axis: (shape[axis] - 1) * strides[axis])
        shape[longest] -= 1
    return {"shape": tuple(shape), "strides": strides, "storage_offset": offset}


@scales("as_strided", "as_strided_", "resize_")
def _refuse_scaling(step: Step, resizing: Resizing) -> dict[str, Any]:
    """When a model's tensors are made smaller, refuse that for this step's input: its strides are fixed."""
    if resizing.old != resizing.new:
        raise DoesNotFit
    return {}


def reinterpret(build: CaseBuilder, source: Ref) -> Ref:
    """View `source`'s bytes as an integer dtype. If that is impossible, index `source` instead.

    Floats are avoided because the bytes could be NaNs, whose exact bits a backend need not keep.
    """
    tensor = build.tensor(source)
    packed = tensor.rank and tensor.count and tensor.strides == format_strides(tensor.shape)

    def fits(dtype: str) -> bool:
        size = numpy_dtype(dtype).itemsize
        whole = packed and all(n * tensor.itemsize % size == 0 for n in (tensor.offset, tensor.shape[-1]))
        return dtype != tensor.dtype and (size == tensor.itemsize or bool(whole))

    dtypes = [dtype for dtype in ("int32", "int32", "int64", "int16", "uint8", "int8") if fits(dtype)]
    if not dtypes or tensor.dtype == "bool" or not has_promised_strides(build, source):
        return subscript(build, source)
    return build.step("view_dtype", source, dtype=build.pick(dtypes))


def reinterpret_if_possible(build: CaseBuilder, source: Ref, old: str, new: str) -> Ref:
    """View `source` as the dtype `new` if it has the dtype `old` and suitable strides. Else return it."""
    if build.dtype_of(source) == old and has_promised_strides(build, source):
        with suppress(InvalidArgument):
            build.preview("view_dtype", source, dtype=new)
            return build.step("view_dtype", source, dtype=new)
    return source
