"""Builds the Cases of `check`, which each call one operation once, within a user's domain."""

from collections.abc import Sequence
from typing import Any, TypeVar

from stridewise.case import Ref
from stridewise.case.dtypes import DTYPES, FLOATS, INTEGERS, Array
from stridewise.case.operations import Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ANY_DATA, ProgramBuilder
from stridewise.strategies.draw.choices import Drawing, FirstChoices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.placement import draw_placement
from stridewise.strategies.draw.sizes import SizeDraws

T = TypeVar("T")

MAX_ELEMENTS = 20_000
_RANKS = (1, 2, 2, 2, 3, 3, 4, 4, 5)


def _adds_or_multiplies(operation: Operation) -> bool:
    return operation.has(Trait.ARITHMETIC, Trait.ACCUMULATES) or "accumulate" in operation.signature


def dtypes_of(operation: Operation) -> Sequence[str]:
    """Return the dtypes that the input of this operation can have."""
    needs_numbers = _adds_or_multiplies(operation) or operation.has(Trait.SUMS, Trait.POOL)
    return FLOATS + INTEGERS if needs_numbers else DTYPES


class CallBuilder(ProgramBuilder):
    """Builds a program of one step, which calls `operation`. All its tensors are inputs."""

    is_single_call = True

    def __init__(self, draw: Drawing, operation: Operation) -> None:
        super().__init__(draw, ANY_DATA, dtypes=dtypes_of(operation))
        self.operation = operation
        self.extras = FirstChoices()
        self.given = {name: draw.pick(draw.domain.allowed(name)) for name in draw.domain.arguments}
        self.use = Use(terms=16, factors=2) if _adds_or_multiplies(operation) else MOVED

    def draw_shape(
        self, lowest_rank: int = 1, highest_rank: int = 0, *, growth: int = 1, may_be_empty: bool = False
    ) -> Sizes:
        """Draw an input shape within the domain, small enough for a result `growth` times as large."""
        domain = self.domain
        rank = max(self.pick(_RANKS), lowest_rank)
        rank = domain.clip("ndim", min(rank, highest_rank or max(_RANKS)))
        if not lowest_rank <= rank <= (highest_rank or rank):
            reject()
        # Kernels vectorize along the innermost axis, so that one is large twice as often.
        sizes = SizeDraws(self, [*map(str, range(rank)), str(rank - 1)], far=True)
        shape = sizes.limited([sizes.of("size", str(axis)) for axis in range(rank)], MAX_ELEMENTS / growth)
        if may_be_empty and domain.size is None and self.chance(5):
            shape[self.below(rank)] = 0
        return tuple(shape)

    def add_source(self, shape: Sizes) -> Ref:
        """Add the input that is the first argument of the operation under test."""
        return self.new_input(shape, self.dtype, writable=self.operation.in_place)

    def new_input_holding(self, values: Array) -> Ref:
        placement = None if self.contiguous else draw_placement(self, values.shape, writable=True)
        return self.input_holding(self.input_name(), values, placement)

    def scalar(self, dtype: str) -> Any:
        numbers = {"bool": (True, False), "uint8": (7, 0)} | dict.fromkeys(FLOATS, (7.0, 0.0, -1.5))
        return self.pick(numbers.get(dtype, (7, 0, -3)))

    def op(self, drawn: str) -> str:
        return self.operation.out_of_place or self.operation.name

    def widened(self, drawn: T, others: Sequence[T]) -> T:
        return self.pick(others) if others and self.chance(40) else drawn

    def extent(self, drawn: int) -> int:
        return self.domain.clip("size", drawn)

    def parts(self, op: str, input: Ref, **arguments: Any) -> tuple[Ref, ...]:
        assert op in (self.operation.name, self.operation.out_of_place), f"{op} is an extra step"
        return super().parts(self.operation.name, input, **arguments | self.given)
