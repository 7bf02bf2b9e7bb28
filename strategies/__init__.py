"""Hypothesis strategies that draw valid Cases, for tests of your own."""

from collections.abc import Callable

from hypothesis import strategies as st

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices, Drawing, strategy
from stridewise.strategies.families import aliasing, chains
from stridewise.strategies.kernels import ops

__all__ = ["OPS", "Domain", "aliasing_programs", "cases", "layout_chains"]

OPS = tuple(ops.CHECKED_OPS)

# The fields of a Domain that describe one call, and so mean nothing for a program of several steps.
_OF_ONE_CALL: tuple[str, ...] = ("batch", "channels", "size", "kernel_size", "stride", "dilation", "padding")
_OF_ONE_CALL += ("output_padding", "groups", "bias", "ndim")
_OF_ONE_CALL += ("src", "dst", "layout", "kernel_layout", "memory_format")


def _within(domain: Domain, make: Callable[[Choices], Case]) -> st.SearchStrategy[Case]:
    drawn = strategy(make, lowers_sizes=True)
    return drawn.filter(domain.where) if domain.where else drawn


def cases(op: str, domain: Domain | None = None, *, gradients: bool = False) -> st.SearchStrategy[Case]:
    """Draw Cases that call one of `OPS` once. With `gradients`, each also has an upstream gradient."""
    domain = domain or Domain()
    return _within(domain, ops.maker(op, domain, gradients=gradients))


def aliasing_programs(domain: Domain | None = None, *, shared: bool = False) -> st.SearchStrategy[Case]:
    """Draw short programs that write through views. With `shared`, their inputs share storage."""
    domain = domain or Domain()
    domain.require_unset("aliasing programs", _OF_ONE_CALL)
    return _within(domain, lambda choices: aliasing.program(Drawing(choices, domain), shared=shared))


def layout_chains(domain: Domain | None = None) -> st.SearchStrategy[Case]:
    """Draw chains of convolutions, pools, bias adds, slices and permutes, in NCHW, NHWC and NCHW4c."""
    domain = domain or Domain()
    domain.require_unset("layout chains", _OF_ONE_CALL)
    domain.require_dtype("layout chains", FLOATS)
    return _within(domain, lambda choices: chains.chain(Drawing(choices, domain)))
