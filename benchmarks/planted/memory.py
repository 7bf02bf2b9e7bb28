"""Pointer arithmetic on NumPy arrays, for bugs that misread strides and offsets."""

import numpy as np


def storage_of(array):
    """The whole allocation that `array` is a view of, flat."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.ravel(order="K")


def offset_of(array):
    return (array.ctypes.data - storage_of(array).ctypes.data) // array.itemsize if array.size else 0


def strides_of(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def dense_strides(shape):
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def read(array, strides=None, offset=None):
    """What a kernel sees if it believes in these strides and this offset. Stray addresses wrap around."""
    if not array.size:
        return array
    strides = strides_of(array) if strides is None else strides
    steps = (
        index * stride for index, stride in zip(np.indices(array.shape, sparse=True), strides, strict=True)
    )
    return storage_of(array).take(sum(steps, offset_of(array) if offset is None else offset), mode="wrap")


def read_with_stride(array, axis, stride):
    strides = list(strides_of(array))
    strides[axis] = stride
    return read(array, strides)


def read_as_contiguous(array):
    return read(array, dense_strides(array.shape))


def is_channels_last(array):
    return np.moveaxis(array, 1, -1).flags.c_contiguous and not array.flags.c_contiguous


def is_dense(array):
    """Contiguous after some permutation of the axes."""
    return array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous


def keep_mantissa_bits(array, bits):
    """Truncate float32 as TF32 (10 bits) or bfloat16 (7 bits) would."""
    return (array.view(np.int32) & np.int32(-1 << (23 - bits))).view(np.float32)
