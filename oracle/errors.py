"""The ways in which a call can lack a right answer, and the numbered rules that say so."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class InvalidArgument(ValueError):
    """A framework must refuse this call. `rules` holds the numbers of the rules that it breaks."""

    def __init__(self, message: str, rules: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.rules = rules


class UndefinedBehavior(Exception):
    """The result depends on the order of element writes, or PyTorch leaves it unspecified."""


class UnsupportedOperation(AttributeError, NotImplementedError):
    """The operation is outside the model. An AttributeError too, so that hasattr() works."""


class Violation(NamedTuple):
    rule: "Rule"
    values: dict[str, object]

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.values.items())
        return f"[{self.rule.number}] {self.rule.text}; got {values}"


@dataclass(frozen=True)
class Rule:
    """One constraint of docs/specification.md."""

    number: str
    text: str

    def broken(self, **values: object) -> Violation:
        return Violation(self, values)

    def error(self, **values: object) -> InvalidArgument:
        return InvalidArgument(str(self.broken(**values)), (self.number,))

    def require(self, holds: object, **values: object) -> None:
        if not holds:
            raise self.error(**values)


def refuse(violations: Iterable[Violation]) -> None:
    """Raise one error that cites every violation, if there is any."""
    found = list(violations)
    if found:
        raise InvalidArgument(". ".join(map(str, found)), tuple(v.rule.number for v in found))
