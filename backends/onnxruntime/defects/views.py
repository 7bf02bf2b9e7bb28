"""Cures for known defects in exporting windows, views and indexing to ONNX, and their conditions."""

from typing import Any

import numpy as np

from stridewise.backends.lazy import aten, torch
from stridewise.backends.onnxruntime.defects.overriding import cast, described, translating
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.predicates import events_of, steps_of
from stridewise.backends.torch.defects.conditions import restrides, works_in_place
from stridewise.case import Case, Ref


@translating("aten.im2col.default")
def unfold_a_batch_of_one(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Exports an unbatched unfold by adding a batch axis of size 1, and removing it from the result."""
    if len(x.shape) == 4:
        return translate(x, *window)
    batch = described(op.Unsqueeze(x, [0]), x.dtype, type(x.shape)([1, *x.shape]))
    return op.Squeeze(translate(batch, *window), [0])


@translating("aten.col2im.default")
def fold_a_batch_of_one(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Exports an unbatched fold by adding a batch axis of size 1, and removing it from the result."""
    if len(x.shape) == 3:
        return translate(x, *window)
    return op.Squeeze(translate(op.Unsqueeze(x, [0]), *window), [0])


@translating("aten.copy.default")
def broadcast_the_source(translate: Original, op: Any, x: Any, source: Any, *rest: Any) -> Any:
    """Makes the exported `copy` broadcast its source to the shape of its destination."""
    copy = translate(x, source, *rest)
    return copy if getattr(source, "shape", None) == x.shape else op.Expand(copy, op.Shape(x))


@translating("aten.squeeze.dim")
def squeeze_only_axes_of_size_one(translate: Original, op: Any, x: Any, dim: int) -> Any:
    """Makes the exported `squeeze` leave an axis alone if its size is not 1, as PyTorch does."""
    if len(x.shape) > 0 and x.shape[dim] != 1:
        return op.Identity(x)
    return translate(x, dim)


@translating("aten.diagonal.default")
def gather_what_the_sum_spoils(translate: Original, op: Any, x: Any, *which: int, **options: int) -> Any:
    """Corrects each NaN or 0 in an exported `diagonal`, which is a sum, by reading it from the input."""
    summed = translate(x, *which, **options)
    if not x.dtype.is_floating_point() or 0 in x.shape:
        return summed
    positions = described(op.Reshape(op.Range(0, op.Size(x), 1), op.Shape(x)), x.dtype.INT64, x.shape)
    gathered = op.Gather(op.Reshape(x, [-1]), translate(positions, *which, **options))
    is_sound = op.Greater(op.Abs(summed), op.Neg(op.Abs(summed)))
    return op.Where(is_sound, summed, gathered)  # the gathered elements come second, because of L153


@translating("aten.diagonal.default")
def sum_small_integers_as_int32(translate: Original, op: Any, x: Any, *which: int, **options: int) -> Any:
    """Exports the diagonal of 8-bit and 16-bit integers by way of int32."""
    if x.dtype.name not in ("INT8", "UINT8", "INT16"):
        return translate(x, *which, **options)
    return op.Cast(translate(cast(op, x, x.dtype.INT32), *which, **options), to=x.dtype)


@wrapping("torch.onnx._internal.exporter._decomp:create_onnx_friendly_decomposition_table")
def scatter_the_diagonal_by_index(make_table: Original, translated: Any) -> Any:
    """Exports diagonal_scatter as an index_put, instead of as an in-place write to a diagonal view."""

    def decompose(x: Any, source: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
        steps = torch.arange(source.shape[-1])
        at = [steps + max(-offset, 0), steps + max(offset, 0)]
        written = x.movedim((dim1, dim2), (0, 1)).index_put(at, source.movedim(-1, 0).to(x.dtype))
        return aten.copy(x, written.movedim((0, 1), (dim1, dim2)))  # with the strides of x

    table = make_table(translated)
    return {op: decompose if op is aten.diagonal_scatter.default else table[op] for op in table}


def _widen_the_indices(translate: Original, op: Any, x: Any, indices: Any, *rest: Any, **options: Any) -> Any:
    wide = [i if i is None or i.dtype.name != "INT32" else cast(op, i, i.dtype.INT64) for i in indices]
    return translate(x, wide, *rest, **options)


@translating("aten.index_put.default", "aten._unsafe_index_put.default")
def write_by_int64_indices(*call: Any, **options: Any) -> Any:
    """Casts the int32 indices of index_put to int64."""
    return _widen_the_indices(*call, **options)


@translating("aten.index.Tensor", "aten._unsafe_index.Tensor")
def read_by_int64_indices(*call: Any, **options: Any) -> Any:
    """Casts the int32 indices of a read such as `x[indices]` to int64 in the exported graph."""
    return _widen_the_indices(*call, **options)


@translating("aten.scatter.src", "aten.scatter_add.default")
def cut_the_source_to_the_index(translate: Original, op: Any, x: Any, dim: int, index: Any, src: Any) -> Any:
    """Crops a scatter's source to the shape of its index before it is exported."""
    if not len(index.shape) or not len(src.shape) or src.shape == index.shape:
        return translate(x, dim, index, src)
    corner = op.Slice(src, [0] * len(index.shape), op.Shape(index))
    return translate(x, dim, index, described(corner, src.dtype, index.shape))


def unfolds_without_a_batch(case: Case) -> bool:
    return any(len(event.input.shape) == event.step.rank + 1 for event in events_of(case, "unfold"))


def unfolds_nothing(case: Case) -> bool:
    return any(0 in event.input.shape for event in events_of(case, "unfold"))


def shuffles_nothing(case: Case) -> bool:
    return any(0 in event.input.shape for event in events_of(case, "pixel_shuffle", "pixel_unshuffle"))


def squeezes_a_longer_axis(case: Case) -> bool:
    """Does the Case ask squeeze to drop an axis whose size is not 1?"""
    for event in events_of(case, "squeeze", "squeeze_"):
        dim, shape = event.step["dim"], event.input.shape
        if shape and dim is not None and any(shape[axis] != 1 for axis in np.atleast_1d(dim)):
            return True
    return False


def needs_a_missing_view(case: Case) -> bool:
    """Does the Case need a view as another dtype, or both as_strided and an in-place operation?"""
    retypes = case.mixes_dtypes or bool(steps_of(case, "view_dtype"))
    return retypes or (restrides(case) and works_in_place(case))


def repeats_by_a_tensor(case: Case) -> bool:
    return any(isinstance(step["repeats"], Ref) for step in steps_of(case, "repeat_interleave"))


def joins_only_empty_vectors(case: Case) -> bool:
    """Does the Case have a cat whose operands all have the shape (0,)? With `out=`, one may differ."""
    for event in events_of(case, "cat", "cat_out"):
        others = [x for x in event.operands.values() if x.shape != (0,)]
        if len(others) <= (1 if event.step.op == "cat_out" else 0):
            return True
    return False
