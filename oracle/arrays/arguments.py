"""Reading the array functions' arguments, and collecting every rule that they break."""

import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from stridewise.oracle.arrays.accumulation import Array, is_numeric
from stridewise.oracle.arrays.sliding import Ints, Pairs, Window
from stridewise.oracle.errors import Rule, UndefinedBehavior, Violation, refuse

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]

MAX_RANK = 3


def is_integer(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, int | np.integer) and not isinstance(value, bool))


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


class Checks:
    """The verdict on one call.

    A reader returns None, or an empty tuple, for an argument that it cannot read. Callers skip the rules
    that depend on such an argument, or on one that broke a rule, so that one mistake cites one rule.
    """

    def __init__(self, types: Rule, *, broadcast: bool = False) -> None:
        self._types = types
        self._broadcast = broadcast
        self._broken: dict[Rule, dict[str, object]] = {}
        self._unspecified: list[str] = []

    def require(self, rule: Rule, holds: object, **values: object) -> bool:
        if not holds:
            self._broken.setdefault(rule, {}).update(values)
        return bool(holds)

    def specified(self, corner: str, holds: object, **values: object) -> bool:
        """Like `require`, for a corner that PyTorch sometimes accepts."""
        if not holds:
            self._unspecified.append(f"{corner}; got {', '.join(f'{k}={v}' for k, v in values.items())}")
        return bool(holds)

    def finish(self) -> None:
        if self._broken:
            refuse(Violation(rule, values) for rule, values in self._broken.items())
        if self._unspecified:
            raise UndefinedBehavior(". ".join(self._unspecified))

    def wrong_type(self, name: str, value: object) -> None:
        self._broken.setdefault(self._types, {})[name] = repr(value)

    def array(self, name: str, value: Any) -> Array | None:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError):
            self.wrong_type(name, type(value))
            return None
        if not is_numeric(array.dtype):
            self.wrong_type(name, array.dtype if array.ndim else value)
            return None
        return array

    def integer(self, name: str, value: object) -> int | None:
        if is_integer(value):
            return int(value)
        self.wrong_type(name, value)
        return None

    def rank(self, **sizes: object) -> int:
        """The length of the first sequence among `sizes`, else 2; 0 if there is no such operation."""
        rank = next((len(size) for size in sizes.values() if is_sequence(size)), 2)
        if 1 <= rank <= MAX_RANK:
            return rank
        for name, value in sizes.items():
            self.wrong_type(name, value)
        return 0

    def per_axis(self, name: str, value: object, rank: int) -> Ints:
        if is_integer(value):
            return (int(value),) * rank
        entries = self._entries(value, rank)
        if entries is not None and all(map(is_integer, entries)):
            return tuple(map(int, entries))
        self.wrong_type(name, value)
        return ()

    def pairs(self, name: str, value: object, rank: int) -> Pairs:
        if is_integer(value):
            return ((int(value), int(value)),) * rank
        entries = self._entries(value, rank)
        if entries is not None:
            pairs = [entry if is_sequence(entry) else (entry, entry) for entry in entries]
            if all(len(pair) == 2 and is_integer(pair[0]) and is_integer(pair[1]) for pair in pairs):
                return tuple([(int(before), int(after)) for before, after in pairs])
        self.wrong_type(name, value)
        return ()

    def positive(self, rule: Rule, name: str, value: object, rank: int) -> Ints:
        values = self.per_axis(name, value, rank)
        return values if values and self.require(rule, min(values) >= 1, **{name: values}) else ()

    def padding(self, rule: Rule, value: object, rank: int) -> Pairs:
        pairs = self.pairs("padding", value, rank)
        return pairs if pairs and self.require(rule, min(map(min, pairs)) >= 0, padding=value) else ()

    def image(self, rank_rule: Rule, empty_rule: Rule, shape: Ints | None, rank: int) -> Ints:
        """The spatial extents of a channels-first shape, with or without a batch axis."""
        if shape is None or not rank:
            return ()
        if not self.require(rank_rule, len(shape) - rank in (1, 2), input_shape=shape, spatial_axes=rank):
            return ()
        self.require(empty_rule, 0 not in shape[-rank - 1 :], input_shape=shape)
        return () if 0 in shape[-rank:] else shape[-rank:]

    def fits(self, rule: Rule, window: Window, extents: Ints) -> bool:
        """Whether the dilated kernel is known to fit into the padded extents."""
        if not (extents and window.kernel and window.dilation and window.padding):
            return False
        spans, padded = window.spans(), window.padded(extents)
        return self.require(rule, all(map(operator.le, spans, padded)), dilated_kernel=spans, padded=padded)

    def _entries(self, value: object, rank: int) -> Sequence[Any] | None:
        if not is_sequence(value):
            return None
        if not rank or len(value) == rank:
            return value if rank else ()
        return [value[0]] * rank if self._broadcast and len(value) == 1 else None
