"""Cures for known defects of the operators of Relax and of TOPI, TVM's library of kernels."""

from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.indexing import shape_of
from stridewise.backends.tvm.lazy import relax, te, topi
from stridewise.case.strides import addresses, format_strides


@wrapping("tvm.topi.nn:conv2d_NCHWc_OIHWo")
def convolve_groups_that_split_a_block(original: Any, data: Any, kernel: Any, *options: Any) -> Any:
    """Replaces TVM's grouped convolution in a layout like NCHW4c if a group ends inside a 4c block."""
    batch, blocks, _, _, block = data.shape
    out_blocks, inputs, *taps, out_block = kernel.shape
    outputs = out_blocks * out_block // (blocks * block // inputs)  # of one group, as `inputs` is
    if int(inputs % block) == 0 and int(outputs % out_block) == 0:
        return original(data, kernel, *options)
    stride, (top, left, bottom, right), dilation, _, _, dtype = options
    padded = topi.nn.pad(data, (0, 0, top, left, 0), (0, 0, bottom, right, 0))
    axes = zip(padded.shape[2:4], taps, dilation, stride, strict=True)
    positions = [(n - d * (k - 1) - 1) // s + 1 for n, k, d, s in axes]
    i, h, w = (te.reduce_axis((0, extent)) for extent in (inputs, *taps))

    def element(n: Any, outer: Any, y: Any, x: Any, inner: Any) -> Any:
        channel = (outer * out_block + inner) // outputs * inputs + i
        row, column = y * stride[0] + h * dilation[0], x * stride[1] + w * dilation[1]
        pixel = padded[n, channel // block, row, column, channel % block]
        return te.sum(pixel.astype(dtype) * kernel[outer, i, h, w, inner].astype(dtype), axis=[i, h, w])

    return te.compute((batch, out_blocks, *positions, out_block), element, name="conv2d_grouped")


@wrapping("tvm.relax.op:scatter_elements")
def scatter_by_the_strides_of_the_data(
    original: Any, data: Any, indices: Any, updates: Any, axis: int = 0, reduction: str = "update"
) -> Any:
    """Replaces a scatter by one on flattened tensors, if its index has a shape that TVM gets wrong."""
    shape, corner = shape_of(data), shape_of(indices)
    axis %= len(shape) or 1
    # TOPI flattens the axes before this one, and those after it. The first of each group may be shorter.
    finds_the_places = corner[1:axis] == shape[1:axis] and corner[axis + 2 :] == shape[axis + 2 :]
    if finds_the_places or corner != shape_of(updates):
        return original(data, indices, updates, axis, reduction)
    strides = list(format_strides(shape))
    step = relax.const(strides[axis], "int64")
    strides[axis] = 0
    starts = relax.const(addresses(corner, tuple(strides), 0), "int64")
    positions = relax.op.add(starts, relax.op.multiply(relax.op.astype(indices, "int64"), step))
    flat = original(*map(relax.op.flatten, (data, positions, updates)), 0, reduction)
    return relax.op.reshape(flat, shape)


@wrapping("tvm.relax.op:arange")
def count_up_and_subtract(arange: Any, start: Any, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Computes an integer arange with a negative step as its start minus an ascending range."""
    if not (isinstance(step, int) and step < 0):
        return arange(start, end, step, dtype)
    distances = arange(0, start - end, -step, "int64")
    return relax.op.astype(relax.op.subtract(relax.const(start, "int64"), distances), dtype or "int64")


@wrapping("tvm.relax.backend.gpu_generic:gpu_2d_continuous_cumsum")
def scan_with_one_thread_in_a_row(original: Any, **dtypes: Any) -> Any:
    """Runs TVM's GPU cumsum with one thread for each row, so that threads cannot race on a row's sums."""
    return original(tx_len=1, **dtypes)
