"""The exceptions for calls that have no right answer, and the specification's sentences that they cite."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum


class InvalidArgument(ValueError):
    """Raised for a call that a framework must refuse. `rules` holds the numbers of the broken rules."""

    def __init__(self, message: str, rules: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.rules = rules


class UndefinedBehavior(Exception):
    """Raised if a result depends on the order of element writes, or PyTorch leaves it unspecified."""


class UnsupportedOperation(AttributeError, NotImplementedError):
    """Raised for an operation that the oracle lacks. It is an AttributeError, so that hasattr() works."""


def _cited(text: str, values: Mapping[str, object]) -> str:
    listed = ", ".join(f"{name}={value}" for name, value in values.items())
    return f"{text}; got {listed}" if values else text


@dataclass(frozen=True)
class UndefinedCall:
    """Describes a kind of call with no single right result. Errors and docs quote the description, `text`."""

    text: str

    def error(self, **values: object) -> UndefinedBehavior:
        return UndefinedBehavior(_cited(self.text, values))

    def raise_if(self, applies: object, **values: object) -> None:
        if applies:
            raise self.error(**values)


# Where a rule comes from.
DOCUMENTED = "documented"  # PyTorch's documentation states all of it
OBSERVED = "observed"  # eager PyTorch behaves so
OWN = "own"  # PyTorch has no such operation


class Rule(Enum):
    """A numbered condition that a valid call must meet. docs/specification.md lists all the rules."""

    def __init__(self, number: str, text: str, basis: str = OBSERVED) -> None:
        self.number, self.text, self.basis = number, text, basis

    def cite(self, values: Mapping[str, object]) -> str:
        return _cited(f"[{self.number}] {self.text}", values)

    def error(self, **values: object) -> InvalidArgument:
        return InvalidArgument(self.cite(values), (self.number,))

    def require(self, holds: object, **values: object) -> None:
        if not holds:
            raise self.error(**values)
