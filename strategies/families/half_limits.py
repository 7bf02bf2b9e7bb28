"""Sums in float16 whose results lie around its largest value, or among its subnormal ones.

The data are small integers times a power of two, so a sum in float32 is exact. If all terms of a sum have
one sign, no partial sum exceeds the total, and a backend that sums in float16 gets it right too. If they
cancel, only a sum in a wider dtype is right, so such Cases are for backends with the feature `wide_sums`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case
from stridewise.case.dtypes import Array
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.draw.choices import Drawing, Maker

_LARGEST_DIGIT = 7
_HIGHEST, _LOWEST = 13, -24  # float16 is exact for small integers times 2 ** n in this range
_OVERFLOW = 16  # 2 ** 16 is beyond float16


def _scaled(case: Case, digits: Mapping[str, Array], scale: int) -> Case:
    """Fill the inputs of a one-step Case with `digits`, which maps their names to arrays of small integers.

    Each array is multiplied by a power of two, chosen so that the result is multiplied by 2 ** scale.
    """
    step = case.steps[0]
    exponents = {step["input"].name: scale}
    if weight := step.arguments.get("weight"):
        exponents = {step["input"].name: scale // 2, weight.name: scale - scale // 2}
    if bias := step.arguments.get("bias"):
        exponents[bias.name] = scale
    arrays = [buffer.array() for buffer in case.buffers]
    for view in case.inputs:
        exponent = min(max(exponents.get(view.name, 0), _LOWEST), _HIGHEST)
        view.on(arrays[view.buffer])[...] = np.ldexp(digits[view.name], exponent)
    return replace(case, buffers=tuple(map(Buffer.of, arrays)))


def _scale_at_overflow(case: Case, digits: Mapping[str, Array]) -> int:
    """Return n such that about half of the Case's nonzero results overflow float16 if scaled by 2 ** n."""
    results = np.abs(evaluate(_scaled(case, digits, 0)).outputs[0].array.astype(np.float64))
    usual = results[(results > 0) & np.isfinite(results)]
    return _OVERFLOW - round(math.log2(np.median(usual))) if usual.size else 0


def near_limits(draw: Drawing, make: Maker, *, cancelling: bool = False) -> Case:
    """Draw a Case with `make`. If the domain has float16, use data whose sums lie near float16's limits.

    With `cancelling`, the terms of each sum have mixed signs.
    """
    if "float16" not in draw.domain.dtypes:
        return make(draw)
    # What counts here is the values, and other properties have the large shapes.
    case = make(draw.within(dtypes=("float16",), batch=(1, 3), channels=(1, 12), size=(1, 9)))
    random = np.random.default_rng(draw.integer(0, 99))
    digits = {view.name: random.integers(1, _LARGEST_DIGIT + 1, view.shape) * 1.0 for view in case.inputs}
    if cancelling:
        digits = {name: values * random.choice((1, -1), values.shape) for name, values in digits.items()}
        return _scaled(case, digits, _scale_at_overflow(case, digits) + draw.pick((0, -1, 1)))
    if draw.chance(40):
        weight = case.steps[0].arguments.get("weight")
        digits = {name: v if weight and name == weight.name else -v for name, v in digits.items()}
    if draw.chance(30):
        return _scaled(case, digits, _LOWEST + draw.pick((0, 4, -2, 8)))
    return _scaled(case, digits, _scale_at_overflow(case, digits) + draw.pick((0, -1, -2)))
