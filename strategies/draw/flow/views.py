"""Further views: more spellings, and views that leave their source's elements."""

from functools import partial
from typing import Any

from stridewise.case import Ref
from stridewise.case.strides import reach
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.ops.views import view_dtype
from stridewise.oracle.strided.geometry import view_strides
from stridewise.oracle.strided.storage import StridePromise
from stridewise.strategies.draw import view_steps
from stridewise.strategies.draw.flow.builder import FlowBuilder, Transform

_MAX_RANK = 5


def unflatten(build: FlowBuilder, source: Ref) -> Ref:
    if not build.has_elements(source):
        return view_steps.squeeze(build, source)
    dim, extent = view_steps.draw_axis(build.choices, build.shape(source))
    return build.step("unflatten", source, dim=dim, sizes=view_steps.draw_new_shape(build.choices, extent))


def movedim(build: FlowBuilder, source: Ref) -> Ref:
    choices, rank = build.choices, build.tensor(source).rank
    if rank < 2:
        return view_steps.permute(build, source)
    if choices.chance(25):
        axes, places = view_steps.two_dims(choices, rank), view_steps.two_dims(choices, rank)
        return build.step("movedim", source, source=axes, destination=places)
    axis, place = view_steps.two_dims(choices, rank)
    return build.step("movedim", source, source=axis, destination=place)


def unbind(build: FlowBuilder, source: Ref) -> Ref:
    if not build.has_elements(source):
        return view_steps.squeeze(build, source)
    shape = build.shape(source)
    axis = shape.index(min(shape))  # each position is a result
    return build.choices.pick(build.parts("unbind", source, shape[axis], dim=axis))


def itself(build: FlowBuilder, source: Ref) -> Ref:
    """A step that changes nothing, and may even give back the same object."""
    tensor = build.tensor(source)
    op = build.choices.pick(("detach", "to", "expand", "getitem", "dropout", "dropout"))
    arguments: dict[str, dict[str, Any]] = {
        "dropout": {"p": 0.5, "training": False},
        "to": {"dtype": tensor.dtype},
        "expand": {"shape": tensor.shape},
        "getitem": {"index": (...,)},
    }
    return build.step(op, source, **arguments.get(op, {}))


def merged_axes(build: FlowBuilder, source: Ref) -> Ref:
    """A `view` that merges axes, and so compiles only if the source has the strides that PyTorch promises."""
    tensor = build.tensor(source)
    if tensor.storage.promise is StridePromise.NONE or not build.has_elements(source):
        return source
    rows, columns = tensor.shape[0], tensor.shape[-1]
    count = tensor.count
    shapes = [(count,), (count,), (rows, count // rows), (count // columns, columns)]
    shapes = [shape for shape in shapes if view_strides(*tensor.geometry, shape) is not None]
    return build.step("view", source, shape=build.choices.pick(shapes)) if shapes else source


def anywhere_in_storage(build: FlowBuilder, source: Ref) -> dict[str, Any]:
    """Arguments for as_strided that may reach the source's gaps, and what lies before and behind it."""
    choices, tensor = build.choices, build.tensor(source)
    size = tensor.storage.data.size // tensor.itemsize
    offset = choices.pick((None, None, 0, tensor.offset, choices.integer(0, size - 1)))
    room = size - (tensor.offset if offset is None else offset)
    if choices.chance(25):
        shape, strides = list(tensor.shape), tensor.strides
    else:
        steps = (1, 1, 2, 3, *tensor.strides)
        strides = tuple(choices.pick(steps) for _ in range(choices.pick((1, 2, 2))))
        shape = [choices.pick((2, 3, 4, tensor.count)) for _ in strides]
    while reach(tuple(shape), strides) > room:
        longest = max(range(len(shape)), key=lambda axis: (shape[axis] - 1) * strides[axis])
        shape[longest] -= 1
    return {"shape": tuple(shape), "strides": strides, "storage_offset": offset}


def _as_integer(build: FlowBuilder, source: Ref, old: str, new: str) -> Ref:
    """The source as `new`, if it has the dtype `old` and its strides allow that view."""
    tensor = build.tensor(source)
    if tensor.dtype != old or tensor.storage.promise is not StridePromise.EXACT:
        return source
    try:
        view_dtype(tensor, new)
    except InvalidArgument:
        return source
    return build.step("view_dtype", source, dtype=new)


def as_wider_integer(build: FlowBuilder, source: Ref) -> Ref:
    return _as_integer(build, source, "int32", "int64")


# How often each is drawn. Elements keep distinct addresses.
_VIEWS: dict[Transform, int] = {
    view_steps.subscript: 8,
    view_steps.permute: 5,
    view_steps.reshape: 3,
    view_steps.select_or_narrow: 1,
    view_steps.squeeze: 1,
    view_steps.diagonal: 1,
    view_steps.part: 2,
    view_steps.change_format: 2,
    partial(view_steps.unfold_view, writable=True): 1,
    unflatten: 2,
    movedim: 2,
    unbind: 1,
    itself: 2,
}


def any_view(build: FlowBuilder, source: Ref, counts: tuple[int, ...] = (0, 0, 0, 1, 1, 2)) -> Ref:
    """The source behind one of these numbers of views, through which it can be written."""
    if build.changes_width and build.choices.chance(35):
        source = _as_integer(build, source, "int64", "int32")
    for _ in range(build.choices.pick(counts)):
        if build.reinterprets and build.choices.chance(60):
            source = view_steps.reinterpret(build, source)
        elif build.tensor(source).rank <= _MAX_RANK:
            source = build.choices.weighted(_VIEWS)(build, source)
    return source
