"""Cures for known defects in TVM's pools, reductions and products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.indexing import IMPORTER
from stridewise.backends.tvm.lazy import relax, s_tir, te, topi
from stridewise.case.dtypes import FLOATS

_MAXIMA = ("tvm.relax.op:max", *(f"tvm.relax.op.nn:max_pool{rank}d" for rank in (1, 2, 3)))


@wrapping(f"{IMPORTER}._avg_pool2d", f"{IMPORTER}._avg_pool3d")
def divide_by_the_given_divisor(original: Any, importer: Any, node: Any) -> Any:
    """Imports an average pool that has a divisor_override as each window's sum divided by that number."""
    if len(node.args) < 7 or node.args[6] is None:
        return original(importer, node)
    image, kernel, stride, padding, _, _, divisor = importer.retrieve_args(node)
    rank = 2 if "2d" in node.target.__name__ else 3
    shape = tuple(node.meta["val"].shape)
    kernel, stride, padding = (np.broadcast_to(n, rank).tolist() for n in (kernel, stride or kernel, padding))

    def pooled(x: Any) -> Any:
        leading = [0] * (len(shape) - rank)
        # With ceil_mode, the last window can reach beyond the padding.
        padded = topi.nn.pad(x, leading + padding, leading + np.add(padding, kernel).tolist())
        taps = [te.reduce_axis((0, extent)) for extent in kernel]

        def window_sum(*index: Any) -> Any:
            places = (i * step + tap for i, step, tap in zip(index[-rank:], stride, taps, strict=True))
            return te.sum(padded[(*index[:-rank], *places)], axis=taps)

        return topi.divide(te.compute(shape, window_sum), divisor)

    return importer.block_builder.emit_te(pooled, image)


@wrapping("tvm.relax.op.linear_algebra:matmul")
def keep_the_dtype_of_products(original: Any, left: Any, right: Any, out_dtype: Any = None) -> Any:
    """Keeps TVM's PyTorch importer from forcing a float32 result on a matmul of another dtype."""
    is_imposed = out_dtype == "float32" and left.ty.dtype != "float32"
    return original(left, right, None if is_imposed else out_dtype)


def _marked_maximum(maximum: Callable[[Any], Any], x: Any, number: float) -> Any:
    """Return `maximum(x)`, but with `number` (-inf or NaN) wherever the true maximum is that number."""
    x = relax.BlockBuilder.current().normalize(x)
    dtype = str(x.ty.dtype)
    if dtype not in FLOATS:
        return maximum(x)
    wide = relax.op.astype(x, "float64")
    if math.isnan(number):
        marks, wanted = relax.op.isnan(wide), 1
    else:
        marks, wanted = relax.op.not_equal(wide, relax.const(number, "float64")), 0
    is_the_maximum = relax.op.equal(maximum(relax.op.astype(marks, "int32")), relax.const(wanted, "int32"))
    return relax.op.where(is_the_maximum, relax.const(number, dtype), maximum(x))


@wrapping(*_MAXIMA)
def keep_a_maximum_of_minus_infinity(original: Any, x: Any, *arguments: Any, **attributes: Any) -> Any:
    """Changes a maximum to -inf where all of its elements are -inf."""
    return _marked_maximum(lambda x: original(x, *arguments, **attributes), x, -math.inf)


@wrapping(*_MAXIMA)
def keep_a_maximum_of_nan(original: Any, x: Any, *arguments: Any, **attributes: Any) -> Any:
    """Changes a maximum to NaN where one of its elements is NaN."""
    return _marked_maximum(lambda x: original(x, *arguments, **attributes), x, math.nan)


@wrapping("tvm.s_tir.dlight.gpu:Fallback.apply")
def bind_pools_of_uneven_windows(original: Any, rule: Any, function: Any, *options: Any) -> Any:
    """Gives each output of an adaptive pool its own GPU thread, if TVM finds no default schedule for it."""
    scheduled = original(rule, function, *options)
    if scheduled is not None:
        return scheduled
    if '"adaptive_pool_sum_l' not in function.script():  # the name of that pool's block
        return None
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        outer, inner = schedule.split(schedule.fuse(*schedule.get_loops(block)), [None, 32])
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    return schedule
