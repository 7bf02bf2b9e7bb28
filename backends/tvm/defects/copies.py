"""Patches for known defects in importing gathers and scatters into TVM, and conditions for meeting them."""

from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import steps_of
from stridewise.backends.tvm.defects import indexing
from stridewise.backends.tvm.defects.indexing import IMPORTER, shape_of, with_arguments
from stridewise.backends.tvm.lazy import relax
from stridewise.case import Case


@wrapping(f"{IMPORTER}._index_tensor")
def pair_the_index_vectors(original: Any, importer: Any, node: Any) -> Any:
    """Makes TVM's importer apply several index vectors together, as PyTorch does, and not in turn."""
    is_unpaired = indexing.is_taken_axis_by_axis(importer, node)
    return original(importer, indexing.with_every_axis_indexed(importer, node) if is_unpaired else node)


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


def pads_no_axis(case: Case) -> bool:
    return any(not step["pad"] for step in steps_of(case, "pad"))
