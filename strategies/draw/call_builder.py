"""Builds the Cases of `check`, which each call one operation once, within a user's domain."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from stridewise.case import Case, Ref
from stridewise.case.dtypes import DTYPES, FLOATS, INTEGERS, Array
from stridewise.case.operations import Operation, Trait
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA
from stridewise.strategies.draw.choices import Choices, FirstChoices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.placement import draw_placement
from stridewise.strategies.draw.program_builder import ProgramBuilder
from stridewise.strategies.draw.retrying import has_an_answer
from stridewise.strategies.draw.sizes import SizeDraws, halved_until

T = TypeVar("T")

MAX_ELEMENTS = 20_000
_RANKS = (1, 2, 2, 2, 3, 3, 4, 4, 5)


def _adds_or_multiplies(operation: Operation) -> bool:
    return operation.has(Trait.ARITHMETIC, Trait.ACCUMULATES) or "accumulate" in operation.signature


def dtypes_of(operation: Operation) -> Sequence[str]:
    """Return the dtypes that the input of this operation can have."""
    needs_numbers = _adds_or_multiplies(operation) or operation.has(Trait.SUMS, Trait.POOL)
    return FLOATS + INTEGERS if needs_numbers else DTYPES


def made_cheap(build: ProgramBuilder, extents: list[int], growth: int) -> list[int]:
    """Halve extents until their product times `growth` is at most MAX_ELEMENTS, if the domain allows."""
    extents = halved_until(build.domain, extents, lambda now: math.prod(now) * growth <= MAX_ELEMENTS)
    return [build.choices.lowered(extent, build.domain.bounds("size")[0]) for extent in extents]


class CallBuilder(ProgramBuilder):
    """Builds a program of one step, which calls `operation`. All its tensors are inputs."""

    is_single_call = True

    def __init__(self, choices: Choices, domain: Domain, operation: Operation) -> None:
        super().__init__(choices, domain, ANY_DATA, dtypes=dtypes_of(operation))
        self.operation = operation
        self.extras = FirstChoices()
        self.given = {name: choices.pick(domain.allowed(name)) for name in domain.arguments}
        self.use = Use(terms=16, factors=2) if _adds_or_multiplies(operation) else MOVED

    def draw_shape(
        self, lowest_rank: int = 1, highest_rank: int = 0, *, growth: int = 1, may_be_empty: bool = False
    ) -> Sizes:
        """Draw an input shape within the domain, small enough for a result `growth` times as large."""
        choices, domain = self.choices, self.domain
        rank = domain.clip("ndim", min(max(choices.pick(_RANKS), lowest_rank), highest_rank or max(_RANKS)))
        if not lowest_rank <= rank <= (highest_rank or rank):
            reject()
        # Kernels vectorize along the innermost axis, so that one is large twice as often.
        sizes = SizeDraws(choices, domain, [*map(str, range(rank)), str(rank - 1)], far=True)
        shape = made_cheap(self, [sizes.of("size", str(axis)) for axis in range(rank)], growth)
        if may_be_empty and domain.size is None and choices.chance(5):
            shape[choices.integer(0, rank - 1)] = 0
        return tuple(shape)

    def use_exact_data(self) -> None:
        """Fill the inputs that are added from now on with small whole numbers."""
        self.data.flavour = "exact"

    def add_source(self, shape: Sizes) -> Ref:
        """Add the input that is the first argument of the operation under test."""
        return self.new_input(shape, self.dtype, writable=self.operation.in_place)

    def new_input_holding(self, values: Array) -> Ref:
        placement = None if self.contiguous else draw_placement(self.choices, values.shape, writable=True)
        return self.input_holding(self.input_name(), values, placement)

    def scalar(self, dtype: str) -> Any:
        numbers = {"bool": (True, False), "uint8": (7, 0)} | dict.fromkeys(FLOATS, (7.0, 0.0, -1.5))
        return self.choices.pick(numbers.get(dtype, (7, 0, -3)))

    def op(self, drawn: str) -> str:
        return self.operation.out_of_place or self.operation.name

    def widened(self, drawn: T, others: Sequence[T]) -> T:
        return self.choices.pick(others) if others and self.choices.chance(40) else drawn

    def extent(self, drawn: int) -> int:
        return self.domain.clip("size", drawn)

    def parts(self, op: str, input: Ref, **arguments: Any) -> tuple[Ref, ...]:
        assert op in (self.operation.name, self.operation.out_of_place), f"{op} is an extra step"
        return super().parts(self.operation.name, input, **arguments | self.given)

    def finished(self) -> Case:
        (step,) = self.steps
        case = pruned(self.case(*map(Ref, step.results)))
        return case if has_an_answer(case) else reject()  # the domain's arguments may not fit this shape
