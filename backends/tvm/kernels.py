"""Defines TVM tensor expressions for operations that Relax lacks. A script gets those that it calls."""

import math
from typing import Any

import tvm
from tvm import te, tirx, topi


def unfold(x: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    rank = len(kernel)
    *batch, channels = list(x.shape)[:-rank]
    before, after = ([0] * (len(batch) + 1) + list(side) for side in zip(*padding, strict=True))
    padded = topi.nn.pad(x, before, after) if any(before + after) else x
    axes = zip(list(padded.shape)[-rank:], kernel, dilation, stride, strict=True)
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, d, s in axes]

    def element(*index: Any) -> Any:
        axes = zip(index[-2 * rank : -rank], dilation, index[-rank:], stride, strict=True)
        return padded(*index[: -2 * rank], *(tap * d + window * s for tap, d, window, s in axes))

    patches = te.compute([*batch, channels, *kernel, *counts], element, name="patches")
    return topi.reshape(patches, [*batch, channels * math.prod(kernel), math.prod(counts)])


def fold(x: Any, output_size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    """Compute fold by summing, for each output element, the taps that reach it, so that no writes race."""
    rank = len(kernel)
    *batch, rows, _ = x.shape
    taps = [te.reduce_axis((0, tirx.IntImm("int64", k)), name=f"tap{i}") for i, k in enumerate(kernel)]

    def element(*index: Any) -> Any:
        row, col, valid = index[-rank - 1], 0, []
        axes = zip(index[-rank:], output_size, taps, kernel, dilation, padding, stride, strict=True)
        for position, n, tap, k, d, (before, after), s in axes:
            count = (n + before + after - d * (k - 1) - 1) // s + 1
            start = position + before - tap * d
            valid += [start >= 0, start // s < count, tirx.EQ(start % s, tirx.IntImm("int64", 0))]
            row, col = row * k + tap, col * count + start // s
        zero = tirx.const(0, x.dtype)
        return te.sum(te.if_then_else(te.all(*valid), x(*index[: -rank - 1], row, col), zero), taps)

    return te.compute([*batch, rows // math.prod(kernel), *output_size], element, name="fold")


def sliding_windows(x: Any, axis: int, size: int, step: int) -> Any:
    """Compute Tensor.unfold: windows of `size` elements, `step` apart, along one axis."""
    shape = [*x.shape, size]
    shape[axis] = (shape[axis] - size) // step + 1

    def element(*index: Any) -> Any:
        return x(*index[:axis], index[axis] * step + index[-1], *index[axis + 1 : -1])

    return te.compute(shape, element, name="windows")


def bitcast(x: Any, dtype: str) -> Any:
    """Compute Tensor.view(dtype), which reads the same bytes as another dtype, in little-endian order."""
    old, new = (8 if name == "bool" else tvm.DataType(name).bits for name in (str(x.dtype), dtype))
    word = f"uint{max(old, new)}"

    def bits(*index: Any) -> Any:
        value = x(*index) if str(x.dtype) == "bool" else tirx.reinterpret(f"uint{old}", x(*index))
        return value.astype(word)

    def element(*index: Any) -> Any:
        if old == new:
            value = bits(*index)
        elif old > new:
            shift = (index[-1] % (old // new) * new).astype(word)
            value = bits(*index[:-1], index[-1] // (old // new)) >> shift
        else:
            value = tirx.const(0, word)
            for part in range(new // old):
                shift = tirx.const(part * old, word)
                value |= bits(*index[:-1], index[-1] * (new // old) + part) << shift
        value = value.astype(f"uint{new}")
        return value.astype("bool") if dtype == "bool" else tirx.reinterpret(dtype, value)

    shape = x.shape if old == new else [*x.shape[:-1], x.shape[-1] * old // new]
    return te.compute(shape, element, name="bitcast")
