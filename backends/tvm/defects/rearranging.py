"""Patches for known defects of Relax's scatter, arange and cumsum, and conditions for meeting them."""

from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.tvm.defects.indexing import shape_of
from stridewise.backends.tvm.lazy import relax
from stridewise.case import Case
from stridewise.case.strides import addresses, format_strides


@wrapping("tvm.relax.op:scatter_elements")
def scatter_by_the_strides_of_the_data(
    original: Any, data: Any, indices: Any, updates: Any, axis: int = 0, reduction: str = "update"
) -> Any:
    """Scatters into the flattened data where TVM would go wrong because the index has a smaller shape."""
    shape, corner = shape_of(data), shape_of(indices)
    axis %= len(shape) or 1
    # TOPI flattens the axes before this one, and those after it. The first of each group may be shorter.
    finds_the_places = corner[1:axis] == shape[1:axis] and corner[axis + 2 :] == shape[axis + 2 :]
    if finds_the_places or corner != shape_of(updates):
        return original(data, indices, updates, axis, reduction)
    strides = list(format_strides(shape))
    step, strides[axis] = relax.const(strides[axis], "int64"), 0
    starts = relax.const(addresses(corner, tuple(strides), 0), "int64")
    positions = relax.op.add(starts, relax.op.multiply(relax.op.astype(indices, "int64"), step))
    flat = original(*map(relax.op.flatten, (data, positions, updates)), 0, reduction)
    return relax.op.reshape(flat, shape)


@wrapping("tvm.relax.op:arange")
def count_up_and_subtract(
    original: Any, start: Any, end: Any = None, step: Any = 1, dtype: Any = None
) -> Any:
    """Computes an integer arange with a negative step as its start minus an ascending range."""
    if not (isinstance(step, int) and step < 0):
        return original(start, end, step, dtype)
    distances = original(0, start - end, -step, "int64")
    return relax.op.astype(relax.op.subtract(relax.const(start, "int64"), distances), dtype or "int64")


@wrapping("tvm.relax.backend.gpu_generic:gpu_2d_continuous_cumsum")
def scan_with_one_thread_in_a_row(original: Any, **dtypes: Any) -> Any:
    """Runs the GPU cumsum with one thread per row, so that no two threads update a row's sums at once."""
    return original(tx_len=1, **dtypes)


def scatters_into_a_corner(case: Case) -> bool:
    scatters = (event for event in history(case) if event.step.op.startswith("scatter"))
    return any(event.operands[event.step["index"].name].shape != event.input.shape for event in scatters)


def counts_down(case: Case) -> bool:
    return any(step.op == "arange" and step["step"] < 0 for step in case.steps)
