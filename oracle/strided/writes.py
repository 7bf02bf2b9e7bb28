"""Operations that change a tensor's elements, or its shape and strides."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS
from stridewise.case.strides import Sizes
from stridewise.oracle.strided import elementwise, overlap, views
from stridewise.oracle.strided.promotion import Operand, category, checked_scalar, convert
from stridewise.oracle.strided.rules import (
    ElementRule,
    WriteRule,
)
from stridewise.oracle.strided.storage import Strided


def require_fit(destination: Sizes, source: Sizes) -> None:
    pairs = zip(destination[::-1], source[::-1], strict=False)
    fits = len(source) <= len(destination) and all(extent in (1, wanted) for wanted, extent in pairs)
    WriteRule.FITS_DESTINATION.require(fits, destination=destination, source=source)


def copy_(input: Strided, src: Strided) -> None:
    if overlap.same_view(input, src):
        return
    require_fit(input.shape, src.shape)
    overlap.check_write(input, src)
    if input.count:
        input.array[...] = convert(src.array, input.dtype)


def fill_(input: Strided, value: Operand) -> None:
    if isinstance(value, Strided):
        ElementRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
        copy_(input, Strided.holding(value.array))
    else:
        input.array[...] = checked_scalar(value, input.dtype)


def zero_(input: Strided) -> None:
    fill_(input, 0)


def masked_fill_(input: Strided, mask: Strided, value: Operand) -> None:
    ElementRule.BOOL_MASK.require(mask.dtype == "bool", dtype=mask.dtype)
    require_fit(input.shape, mask.shape)
    if isinstance(value, Strided):
        ElementRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
        scalar = value.array.astype(np.float64 if value.dtype in FLOATS else value.array.dtype).item()
    else:
        scalar = value
    filling = checked_scalar(scalar, input.dtype)
    if input.count:
        overlap.refuse_partial_overlap(input, views.expand(mask, input.shape))
        overlap.require_distinct_addresses(input)
        overlap.require_independent(input, mask)
        np.copyto(input.array, filling, where=mask.array)


def _update(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    sources = [value for value in arguments.values() if isinstance(value, Strided)]
    for source in sources:
        require_fit(input.shape, source.shape)
    result = function(input, **arguments)
    keeps_kind = category(result.dtype) <= category(input.dtype)
    WriteRule.CASTS_DOWN.require(keeps_kind, result=result.dtype, destination=input.dtype)
    overlap.check_write(input, *sources)
    input.array[...] = convert(result.array, input.dtype)


def _restride(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    input.shape, input.strides = function(input, **arguments).geometry


add_ = partial(_update, elementwise.add)
sub_ = partial(_update, elementwise.sub)
mul_ = partial(_update, elementwise.mul)
div_ = partial(_update, elementwise.div)
clamp_ = partial(_update, elementwise.clamp)
relu_ = partial(_update, elementwise.relu)

transpose_ = partial(_restride, views.transpose)
squeeze_ = partial(_restride, views.squeeze)
unsqueeze_ = partial(_restride, views.unsqueeze)
