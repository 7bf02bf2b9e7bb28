"""The signature of every operation that a Step may name. Names and defaults are PyTorch's."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Kind(Enum):
    VIEW = "view"  # may share the input's storage; reshape, contiguous and `to` copy when they must
    COPY = "copy"  # a fresh tensor
    FUNCTION = "function"  # a fresh tensor, from a function that is no tensor method
    WRITE = "write"  # changes the elements of `input`
    METADATA = "metadata"  # changes the shape and strides of `input`


@dataclass(frozen=True)
class Operation:
    name: str
    kind: Kind
    required: tuple[str, ...]
    defaults: Mapping[str, Any]

    @property
    def in_place(self) -> bool:
        return self.kind in (Kind.WRITE, Kind.METADATA)


OPERATIONS: dict[str, Operation] = {}


def _define(kind: Kind, names: str, *required: str, **defaults: Any) -> None:
    for name in names.split():
        OPERATIONS[name] = Operation(name, kind, ("input", *required), defaults)


# `index` is always a tuple. A tuple inside it stands for a list of positions.
_define(Kind.VIEW, "getitem", "index")
_define(Kind.VIEW, "select", "dim", "position")
_define(Kind.VIEW, "narrow", "dim", "start", "length")
_define(Kind.VIEW, "transpose", "dim0", "dim1")
_define(Kind.VIEW, "t")
_define(Kind.VIEW, "permute", "dims")
_define(Kind.VIEW, "view reshape expand", "shape")
_define(Kind.VIEW, "view_dtype", "dtype")
_define(Kind.VIEW, "flatten", start_dim=0, end_dim=-1)
_define(Kind.VIEW, "squeeze", dim=None)
_define(Kind.VIEW, "unsqueeze", "dim")
_define(Kind.VIEW, "diagonal", offset=0, dim1=0, dim2=1)
_define(Kind.VIEW, "tensor_unfold", "dimension", "size", "step")
_define(Kind.VIEW, "split", "split_size", dim=0)
_define(Kind.VIEW, "chunk", "chunks", dim=0)
_define(Kind.VIEW, "as_strided", "shape", "strides", storage_offset=None)
_define(Kind.VIEW, "contiguous", memory_format="contiguous_format")
_define(Kind.VIEW, "to", dtype=None, memory_format="preserve_format", copy=False)

_define(Kind.COPY, "clone", memory_format="preserve_format")
_define(Kind.COPY, "zeros_like neg relu")
_define(Kind.COPY, "flip", "dims")
_define(Kind.COPY, "index", "index")
_define(Kind.COPY, "add sub", "other", alpha=1)
_define(Kind.COPY, "rsub mul div gt ge lt le eq ne", "other")
_define(Kind.COPY, "clamp", min=None, max=None)
_define(Kind.COPY, "masked_fill", "mask", "value")
_define(Kind.COPY, "slice_scatter", "src", dim=0, start=None, end=None, step=1)
_define(Kind.COPY, "select_scatter", "src", "dim", "position")
_define(Kind.COPY, "diagonal_scatter", "src", offset=0, dim1=0, dim2=1)

_define(Kind.WRITE, "setitem", "index", "value")
_define(Kind.WRITE, "copy_", "src")
_define(Kind.WRITE, "fill_", "value")
_define(Kind.WRITE, "zero_ relu_")
_define(Kind.WRITE, "add_ sub_", "other", alpha=1)
_define(Kind.WRITE, "mul_ div_", "other")
_define(Kind.WRITE, "clamp_", min=None, max=None)
_define(Kind.WRITE, "masked_fill_", "mask", "value")
_define(Kind.WRITE, "index_put_", "indices", "values", accumulate=False)

_define(Kind.METADATA, "transpose_", "dim0", "dim1")
_define(Kind.METADATA, "squeeze_", dim=None)
_define(Kind.METADATA, "unsqueeze_", "dim")

# `kernel_size`, or a convolution's `stride`, is a tuple whose length is the spatial rank. `layout`
# and `kernel_layout` say how operands and result are arranged; None is PyTorch's order.
_WINDOW = {"dilation": 1, "padding": 0, "stride": 1}
_CONV = {"bias": None, "stride": 1, "padding": 0, "groups": 1, "dilation": 1}
_LAYOUTS = {"layout": None, "kernel_layout": None}
_POOL = {"stride": None, "padding": 0, "ceil_mode": False, "layout": None}
_define(Kind.FUNCTION, "unfold", "kernel_size", **_WINDOW)
_define(Kind.FUNCTION, "fold", "output_size", "kernel_size", **_WINDOW)
_define(Kind.FUNCTION, "conv", "weight", **_CONV, **_LAYOUTS)
_define(Kind.FUNCTION, "conv_transpose", "weight", **_CONV, output_padding=0, **_LAYOUTS)
_define(Kind.FUNCTION, "max_pool", "kernel_size", dilation=1, **_POOL)
_define(Kind.FUNCTION, "avg_pool", "kernel_size", count_include_pad=True, **_POOL)
_define(Kind.FUNCTION, "layout_transform", "src", "dst", pad_value=0)

CONVOLUTIONS = ("conv", "conv_transpose")
POOLS = ("max_pool", "avg_pool")
MULTIPLE_RESULTS = ("split", "chunk")
DIFFERENTIABLE = ("unfold", "fold", "tensor_unfold", "conv_transpose")
MEMORY_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
