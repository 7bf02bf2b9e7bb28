"""Cures for known defects in importing PyTorch's subscripts, gathers and scatters into TVM."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.lazy import relax, topi

IMPORTER = "tvm.relax.frontend.torch.exported_program_translator:ExportedProgramImporter"


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(int(extent) for extent in tensor.ty.shape.values)


def with_arguments(importer: Any, node: Any, *arguments: Any) -> Any:
    """Return an object that TVM's importer takes for this node of torch's graph, but with new arguments."""
    # Some converters look up each tensor among the arguments, as if it were a node.
    importer.env.update({argument: argument for argument in arguments if isinstance(argument, relax.Expr)})
    return SimpleNamespace(args=arguments, kwargs=node.kwargs, target=node.target, meta=node.meta)


def _with_every_axis_indexed(importer: Any, node: Any) -> Any:
    """Rewrite the graph node of a subscript so that an arange indexes each axis that had no index."""
    tensor, indices, *rest = importer.retrieve_args(node)
    indexed = [axis for axis, index in enumerate(indices) if index is not None]
    if any(indices[axis].ty.dtype == "bool" for axis in indexed):
        return node
    whole = [axis for axis in range(tensor.ty.ndim) if axis not in indexed]
    # The indexed axes become one group, which stays in place if they are neighbours, or else goes first.
    group = max(indices[axis].ty.ndim for axis in indexed)
    start = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
    complete = []
    for axis, extent in enumerate(shape_of(tensor)):
        if axis in indexed:
            index, later = indices[axis], len(whole) - start
            if later:
                index = relax.op.reshape(index, relax.ShapeExpr((*shape_of(index), *[1] * later)))
        else:
            later = len(whole) - 1 - whole.index(axis) + (group if whole.index(axis) < start else 0)
            index = relax.const(np.arange(extent).reshape(extent, *[1] * later), "int64")
        complete.append(importer.block_builder.emit(index))
    return with_arguments(importer, node, tensor, complete, *rest)


@wrapping(f"{IMPORTER}._index_put")
def write_whole_axes_apart(original: Any, importer: Any, node: Any) -> Any:
    """Imports `x[i, :, j] = v` with an arange for each `:`, if some axis other than the first has a `:`."""
    shares_an_axis = None in node.args[1][1:]
    return original(importer, _with_every_axis_indexed(importer, node) if shares_an_axis else node)


@wrapping(f"{IMPORTER}._index_put")
def index_the_trailing_axes(original: Any, importer: Any, node: Any) -> Any:
    """Imports `x[i] = v` as `x[i, j] = v`, with an arange j for each trailing axis that has no index."""
    tensor, indices, *_ = importer.retrieve_args(node)
    is_short = len(indices) < tensor.ty.ndim
    return original(importer, _with_every_axis_indexed(importer, node) if is_short else node)


def _indices_beside_whole_axes(importer: Any, node: Any) -> list[Any]:
    """Return [i, j] for a subscript like x[i, :, j]. Return [] unless it has a `:` and several tensors."""
    indices = importer.retrieve_args(node)[1]
    tensors = [index for index in indices if index is not None]
    return tensors if 1 < len(tensors) < len(indices) else []


def _is_taken_axis_by_axis(importer: Any, node: Any) -> bool:
    """Is this a subscript like x[i, :, j] whose indices are vectors, single rows or single columns?

    TVM's importer applies such index tensors one after another, and not together.
    """
    shapes = [shape_of(index) for index in _indices_beside_whole_axes(importer, node)]
    return bool(shapes) and all(len(shape) == 1 or (len(shape) == 2 and 1 in shape) for shape in shapes)


@wrapping(f"{IMPORTER}._index_tensor")
def read_whole_axes_apart(original: Any, importer: Any, node: Any) -> Any:
    """Imports x[i, :, j] with an arange for each `:`, unless all indices have a shape like (n,) or (n, 1)."""
    broadcasts = _indices_beside_whole_axes(importer, node) and not _is_taken_axis_by_axis(importer, node)
    return original(importer, _with_every_axis_indexed(importer, node) if broadcasts else node)


def _counted_from_the_start(index: Any, extent: int) -> Any:
    if index.ty.dtype == "bool":
        return index
    zero, length = (relax.const(number, index.ty.dtype) for number in (0, extent))
    return relax.op.where(relax.op.less(index, zero), relax.op.add(index, length), index)


@wrapping("tvm.relax.op:take")
def take_negative_positions_from_the_end(original: Any, tensor: Any, index: Any, axis: int) -> Any:
    """Makes Relax's `take` count negative indices from the end of the axis, as PyTorch does."""
    return original(tensor, _counted_from_the_start(index, shape_of(tensor)[axis]), axis)


@wrapping("tvm.relax.op:index_tensor")
def index_negative_positions_from_the_end(original: Any, tensor: Any, indices: Any) -> Any:
    """Makes Relax's `index_tensor` count negative indices from the end of their axes, as PyTorch does."""
    return original(tensor, list(map(_counted_from_the_start, indices, shape_of(tensor))))


def _broadcast(tensor: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast a Relax tensor to a shape. As in PyTorch, surplus leading axes of size 1 are dropped."""
    surplus = list(range(tensor.ty.ndim - len(shape)))
    if surplus:
        tensor = relax.op.squeeze(tensor, surplus)
    return relax.op.broadcast_to(tensor, relax.ShapeExpr(shape))


@wrapping("tvm.relax.op:index_put")
def broadcast_the_values(original: Any, tensor: Any, indices: Any, values: Any, accumulate: bool) -> Any:
    """Broadcasts the values of an index_put until there is one for each selected element."""
    selection = np.broadcast_shapes(*map(shape_of, indices.fields))
    if math.prod(shape_of(values)) < math.prod(selection):
        values = _broadcast(values, selection)
    return original(tensor, indices, values, accumulate)


@wrapping("tvm.relax.op:index_put")
def scatter_on_the_device(original: Any, tensor: Any, indices: Any, values: Any, accumulate: bool) -> Any:
    """Replaces Relax's index_put by scatter_nd, which compiles for a GPU, unless an index is a mask."""
    if len(indices.fields) != tensor.ty.ndim or any(index.ty.dtype == "bool" for index in indices.fields):
        return original(tensor, indices, values, accumulate)
    selection = np.broadcast_shapes((1,), *map(shape_of, indices.fields))

    # One operator does all this, since TVM compiles each operator on constants in order to fold it.
    def stacked(*parts: Any) -> Any:
        wide = (topi.cast(part, "int64") for part in parts)
        places = (topi.floor_mod(part, max(n, 1)) for part, n in zip(wide, shape_of(tensor), strict=True))
        return topi.stack([topi.broadcast_to(place, selection) for place in places], -1)

    positions = relax.BlockBuilder.current().emit_te(stacked, *indices.fields)
    reduction = "add" if accumulate else "update"
    return relax.op.scatter_nd(tensor, positions, _broadcast(values, selection), reduction)


@wrapping(f"{IMPORTER}._as_strided")
def follow_the_order_in_memory(original: Any, importer: Any, node: Any) -> Any:
    """Makes TVM's importer read as_strided from the storage in memory order, not from the flattened view."""
    reshaped = importer.block_builder.normalize(original(importer, node))  # what it refuses stays refused
    view, operand = node.meta["val"], node.args[0].meta["val"]
    if operand.is_contiguous() and operand.storage_offset() == view.storage_offset():
        return reshaped
    tensors = (other for other in node.graph.nodes if hasattr(other.meta.get("val"), "untyped_storage"))
    owner = next(other for other in tensors if other.meta["val"].untyped_storage() is view.untyped_storage())
    axes = sorted(range(owner.meta["val"].ndim), key=owner.meta["val"].stride, reverse=True)
    memory = relax.op.flatten(relax.op.permute_dims(importer.env[owner], axes))
    start = view.storage_offset()
    elements = importer.block_builder.emit(
        relax.op.strided_slice(memory, [0], [start], [start + view.numel()])
    )
    return importer.block_builder.emit(relax.op.reshape(elements, relax.ShapeExpr(list(view.shape))))


@wrapping(f"{IMPORTER}._slice_scatter")
def clamp_the_start(original: Any, importer: Any, node: Any) -> Any:
    """Clamps a negative start of slice_scatter that lies before the beginning of its axis."""
    if len(node.args) > 3 and isinstance(node.args[3], int):
        node.update_arg(3, max(node.args[3], -node.meta["val"].shape[node.args[2]]))
    return original(importer, node)


@wrapping(f"{IMPORTER}._index_tensor")
def pair_the_index_vectors(original: Any, importer: Any, node: Any) -> Any:
    """Makes TVM's importer take x[i[k], :, j[k]] for x[i, :, j], and not every combination of i and j."""
    is_unpaired = _is_taken_axis_by_axis(importer, node)
    return original(importer, _with_every_axis_indexed(importer, node) if is_unpaired else node)


@wrapping(f"{IMPORTER}._index_select")
def select_by_a_vector(original: Any, importer: Any, node: Any) -> Any:
    """Restores the axis that TVM's importer drops when index_select has a 0-d index."""
    selected = original(importer, node)
    if importer.env[node.args[2]].ty.ndim:
        return selected
    return importer.block_builder.emit(relax.op.expand_dims(selected, node.args[1]))


@wrapping(f"{IMPORTER}._scatter")
def cut_the_source_to_the_index(original: Any, importer: Any, node: Any) -> Any:
    """Crops a scatter's source to the shape of its index before TVM imports it."""
    tensor, axis, index, source = importer.retrieve_args(node)
    ends = list(shape_of(index))
    if list(shape_of(source)) == ends:
        return original(importer, node)
    corner = relax.op.strided_slice(source, list(range(len(ends))), [0] * len(ends), ends)
    updates = importer.block_builder.emit(corner)
    return original(importer, with_arguments(importer, node, tensor, axis, index, updates))
