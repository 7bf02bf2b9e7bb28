"""Holds a program of several steps while it is drawn."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.strided import overlap
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import EXACT_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import Flavour, Use

# Narrow integers would overflow, and what follows an overflow is not promised.
ARITHMETIC_DTYPES = (*FLOATS, "int32", "int64")
# Any other dtype has the weight 1. Compilers generate separate code for bool.
_DTYPE_WEIGHTS = {"float32": 10, "bool": 4, "int64": 3}
_ATTEMPTS = 4


class ProgramBuilder(Builder):
    """A Builder that also tracks which tensors later steps may use, and which ones the program returns."""

    # The inputs leave room for a few multiplications by small numbers.
    use = Use(terms=16)

    def __init__(
        self,
        choices: Choices,
        domain: Domain,
        flavours: Mapping[Flavour, int] = EXACT_DATA,
        *,
        dtypes: Iterable[str] | None = None,
        varied_dtypes: bool = False,
        reinterprets: bool = True,
    ) -> None:
        """Draw one of `dtypes` for the program. `varied_dtypes` instead favours float32, bool and int64.

        Only with `reinterprets` may the program view a tensor's bytes as another dtype.
        """
        super().__init__(choices, domain, flavours)
        self.dtype = draw_dtype(choices, domain, dtypes)
        self.reinterprets = reinterprets and choices.chance(5)
        if varied_dtypes:
            self.dtype = choices.weighted({dtype: _DTYPE_WEIGHTS.get(dtype, 1) for dtype in domain.dtypes})
        # Other data, and reinterpreted bits, contain subnormal numbers, which accelerators flush to zero.
        self.compares = self.data.flavour == "exact" and not self.reinterprets
        self.computes = self.compares and self.dtype in ARITHMETIC_DTYPES
        # Views between int64 and pairs of int32 are the only ones on which arithmetic stays exact.
        has_both = reinterprets and varied_dtypes and self.dtype == "int64" and "int32" in domain.dtypes
        self.changes_width = has_both and self.computes and choices.chance(45)
        self.live: list[Ref] = []  # what later statements may read and write
        self.kept: list[Ref] = []  # what the program returns

    def input_name(self) -> str:
        return "xyzuw"[len(self.inputs)] if len(self.inputs) < 5 else f"x{len(self.inputs)}"

    def new_input(self, shape: Sizes, dtype: str, *, writable: bool = False) -> Ref:
        return self.input(self.input_name(), shape, dtype, self.use, writable=writable)

    def new_input_holding(self, values: Array) -> Ref:
        return self.input_holding(self.input_name(), values)

    @property
    def first_input(self) -> Ref:
        return Ref(self.inputs[0].name)

    def scalar(self, dtype: str) -> Any:
        """Draw a number that a tensor of this dtype can be filled with."""
        if dtype == "bool":
            return self.choices.pick((True, False))
        return self.choices.pick((9, 0, 5, *((-3, 2.5) if self.computes else ())))

    def computes_on(self, ref: Ref) -> bool:
        """Tell whether the program may do arithmetic on this tensor."""
        return self.computes and self.tensor(ref).dtype in ARITHMETIC_DTYPES

    def share_storage(self, first: Ref, second: Ref) -> bool:
        return self.tensor(first).storage is self.tensor(second).storage

    def keep(self, value: Ref) -> None:
        """Make the tensor an output. Later steps may also use it, unless its elements share addresses."""
        self.kept.append(value)
        if not overlap.repeats_an_address(self.tensor(value)):
            self.live.append(value)

    def attempt(self, statement: "Statement") -> None:
        """Call `statement` to add steps. If they are invalid or undefined, undo them and retry a few times.

        Whether a write is defined depends on which addresses its operands share. The oracle checks that, so
        the functions that draw steps need not.
        """
        counts = len(self.buffers), len(self.inputs), len(self.steps)
        live, kept = list(self.live), list(self.kept)
        for _ in range(_ATTEMPTS):
            try:
                statement(self)
                self.tensor(self.first_input)  # this runs the steps that have not run yet
            except (InvalidArgument, UndefinedBehavior):
                self.rewind(*counts)
                self.live, self.kept = list(live), list(kept)
            else:
                return

    def finished(self) -> Case:
        """Return the Case, without the steps and inputs that none of its results depends on."""
        outputs = self.kept or [self.step("clone", self.live[0])]
        return pruned(self.case(*dict.fromkeys(outputs)))


# A drawer adds one or a few steps on a tensor, and returns their result.
Drawer = Callable[[ProgramBuilder, Ref], Ref]
# A write adds steps that change the given tensor.
Write = Callable[[ProgramBuilder, Ref], object]
# A statement adds steps on tensors that it picks itself.
Statement = Callable[[ProgramBuilder], None]
