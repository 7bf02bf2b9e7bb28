"""Cures for known defects in exporting convolutions, pools and reductions, and their conditions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.onnxruntime.defects.overriding import for_every_axis, onnx_ir, translating
from stridewise.backends.patches import Original, Patch
from stridewise.backends.predicates import history
from stridewise.case import Case

_TOO_SMALL_FOR = {"sum": ("bool", "int8", "uint8", "int16"), "amax": ("int16",)}


@translating("aten.convolution.default")
def repeat_the_output_padding(translate: Original, op: Any, x: Any, weight: Any, *rest: Any) -> Any:
    """Expands a convolution's output_padding of one element, such as [1], to one value for each axis."""
    return translate(x, weight, *rest[:-2], *for_every_axis(rest[-2:], len(weight.shape) - 2))


@translating("aten.conv2d.default", "aten.conv3d.default")
def repeat_a_convolutions_lists(translate: Original, op: Any, x: Any, weight: Any, *rest: Any) -> Any:
    """Makes the exporter repeat a convolution's one-element stride, padding or dilation for each axis."""
    return translate(x, weight, *for_every_axis(rest, len(weight.shape) - 2))


@contextmanager
def repeat_a_pools_lists() -> Iterator[None]:
    """Makes the exporter repeat a pool's one-element size, stride or dilation per axis: [2] as [2, 2]."""

    def in_pools_of(rank: int) -> Patch:
        @translating(f"aten.max_pool{rank}d.default", f"aten.avg_pool{rank}d.default")
        def repeat(translate: Original, op: Any, x: Any, *window: Any) -> Any:
            repeated = for_every_axis(window, rank)
            repeated[2:3] = window[2:3]  # the translation repeats the padding itself
            return translate(x, *repeated)

        return repeat

    with in_pools_of(2)(), in_pools_of(3)():
        yield


@translating("aten.avg_pool2d.default", "aten.avg_pool3d.default")
def rescale_to_the_divisor(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Makes an exported average pool honour divisor_override, by rescaling the mean of each window."""
    means = translate(x, *window)
    if len(window) < 6 or window[5] is None:
        return means
    rank = len(window[0])
    pool = getattr(torch.nn.functional, f"avg_pool{rank}d")
    ones = torch.ones(1, *x.shape[-rank:], dtype=torch.float64)
    factors = op.Constant(value=onnx_ir.tensor((pool(ones, *window) / pool(ones, *window[:5])).numpy()))
    return op.CastLike(op.Mul(op.CastLike(means, factors), factors), means)


def needs_a_missing_pool(case: Case) -> bool:
    """Does the Case have an adaptive pool that the ONNX exporter cannot turn into an ordinary pool?"""
    for event in history(case):
        step = event.step
        if step.op == "adaptive_avg_pool" and len(step["output_size"]) == 3:
            return True
        if step.op == "adaptive_max_pool":
            axes = zip(reversed(event.input.shape), reversed(step["output_size"]), strict=False)
            if any(not size or extent % size for extent, size in axes):
                return True
    return False


def reduces_to_a_small_integer(case: Case) -> bool:
    return any(x.dtype in _TOO_SMALL_FOR.get(e.step.op, ()) for e in history(case) for x in e.results)
