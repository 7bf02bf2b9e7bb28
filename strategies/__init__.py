"""Hypothesis strategies that draw valid Cases, for tests of your own."""

from collections.abc import Callable, Sequence
from functools import partial

from hypothesis import strategies as st

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices, strategy
from stridewise.strategies.families import aliasing, chains
from stridewise.strategies.kernels import ops

__all__ = ["OPS", "Domain", "aliasing_programs", "cases", "layout_chains"]

OPS = tuple(ops.CHECKED_OPS)

_WINDOW = ("kernel_size", "stride", "dilation", "padding", "output_padding")
_SIZES = ("batch", "channels", "size", *_WINDOW, "groups", "bias", "ndim")
_LAYOUTS = ("src", "dst", "layout", "kernel_layout", "memory_format")


def _refuse_fields(domain: Domain | None, what: str, names: Sequence[str]) -> None:
    if given := [name for name in names if domain and getattr(domain, name) is not None]:
        raise ValueError(f"{what} cannot be drawn within a domain's {given[0]}; filter with `where` instead")


def _require_dtype(domain: Domain | None, what: str, allowed: Sequence[str]) -> None:
    if domain and not set(domain.dtypes) & set(allowed):
        raise ValueError(
            f"{what} need one of the dtypes {', '.join(allowed)}; got {', '.join(domain.dtypes)}"
        )


def _within(domain: Domain | None, make: Callable[[Choices, Domain], Case]) -> st.SearchStrategy[Case]:
    chosen = domain or Domain()
    drawn = strategy(lambda choices: make(choices, chosen), lowers_sizes=True)
    return drawn.filter(chosen.where) if chosen.where else drawn


def cases(op: str, domain: Domain | None = None, *, gradients: bool = False) -> st.SearchStrategy[Case]:
    """Draw Cases that call one of `OPS` once. With `gradients`, each also has an upstream gradient."""
    make = ops.maker(op, domain or Domain(), gradients=gradients)
    return _within(domain, lambda choices, _: make(choices))


def aliasing_programs(domain: Domain | None = None, *, shared: bool = False) -> st.SearchStrategy[Case]:
    """Draw short programs that write through views. With `shared`, their inputs share storage."""
    _refuse_fields(domain, "aliasing programs", _SIZES + _LAYOUTS)
    return _within(domain, partial(aliasing.program, shared=shared))


def layout_chains(domain: Domain | None = None) -> st.SearchStrategy[Case]:
    """Draw chains of convolutions, pools, bias adds, slices and permutes, in NCHW, NHWC and NCHW4c."""
    _refuse_fields(domain, "layout chains", _SIZES + _LAYOUTS)
    _require_dtype(domain, "layout chains", FLOATS)
    return _within(domain, chains.chain)
