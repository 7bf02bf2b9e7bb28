"""Reads the arguments of the oracle's array functions, and collects every validity rule that they break."""

import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from stridewise.oracle.arrays.accumulation import Array, is_numeric
from stridewise.oracle.arrays.foreign import as_array
from stridewise.oracle.arrays.sliding import Ints, Pairs, Window
from stridewise.oracle.errors import InvalidArgument, Rule, UndefinedBehavior, UndefinedCall

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]

MAX_RANK = 3


class GradientRule(Rule):
    OUTPUT = (
        "GRAD-1",
        "grad_output has the shape of the forward result, and its dtype unless both are floating-point",
    )
    TENSOR_UNFOLD = (
        "GRAD-2",
        "for Tensor.unfold, input_shape is a shape, dimension is one of its axes, size is from 0 to the "
        "extent of that axis, and step is at least 1",
    )


def is_integer(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, int | np.integer) and not isinstance(value, bool))


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


class Checks:
    """Reads the arguments of one call and notes the rules that they break, for `finish` to raise an error.

    A method returns None, or an empty tuple, for an argument that it cannot read. Callers skip the rules
    that depend on an unreadable or invalid argument, so that one mistake cites one rule.
    """

    def __init__(self, types: Rule, *, broadcast: bool = False) -> None:
        """Start checking one call's arguments. `types` is the rule to cite for an argument of a wrong type.

        If `broadcast` is true, a size with one entry, such as (n,), means n on every axis.
        """
        self._types = types
        self.rules = type(types)  # rules that several operations share are looked up here, by name
        self._broadcast = broadcast
        self._broken: dict[Rule, dict[str, object]] = {}
        self._unspecified: list[str] = []

    def require(self, rule: Rule, holds: object, **values: object) -> bool:
        if not holds:
            self._broken.setdefault(rule, {}).update(values)
        return bool(holds)

    def specified(self, corner: UndefinedCall, holds: object, **values: object) -> bool:
        """Return the condition `holds`. If false, note that the call is undefined for the reason `corner`."""
        if not holds:
            self._unspecified.append(str(corner.error(**values)))
        return bool(holds)

    def finish(self) -> None:
        if self._broken:
            message = ". ".join(rule.cite(values) for rule, values in self._broken.items())
            raise InvalidArgument(message, tuple(rule.number for rule in self._broken))
        if self._unspecified:
            raise UndefinedBehavior(". ".join(self._unspecified))

    def wrong_type(self, name: str, value: object) -> None:
        self._broken.setdefault(self._types, {})[name] = repr(value)

    def array(self, name: str, value: Any) -> Array | None:
        try:
            array = as_array(value)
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
        """Return the number of spatial axes, which is the length of the first sequence among `sizes`, or 2.

        A length outside 1 to 3 is noted as a broken rule, and gives 0.
        """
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

    def _pairs(self, name: str, value: object, rank: int) -> Pairs:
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

    def padding(self, value: object, rank: int) -> Pairs:
        rule, pairs = self.rules["PADDING"], self._pairs("padding", value, rank)
        return pairs if pairs and self.require(rule, min(map(min, pairs)) >= 0, padding=value) else ()

    def window(self, kernel_size: Any, stride: Any, dilation: Any, padding: Any, rank: int) -> Window:
        return Window(
            self.positive(self.rules["KERNEL"], "kernel_size", kernel_size, rank),
            self.positive(self.rules["STRIDE"], "stride", stride, rank),
            self.positive(self.rules["DILATION"], "dilation", dilation, rank),
            self.padding(padding, rank),
        )

    def image(self, shape: Ints | None, rank: int) -> Ints:
        """Check the shape of a channels-first image, batched or not, and return its spatial extents."""
        if shape is None or not rank:
            return ()
        if not self.require(
            self.rules["RANK"], len(shape) - rank in (1, 2), input_shape=shape, spatial_axes=rank
        ):
            return ()
        self.require(self.rules["EMPTY"], 0 not in shape[-rank - 1 :], input_shape=shape)
        return () if 0 in shape[-rank:] else shape[-rank:]

    def fits(self, rule: Rule, window: Window, extents: Ints) -> bool:
        """Tell whether the dilated kernel fits the padded image, and note `rule` as broken if it does not.

        If a size is already known to be invalid, return False and note nothing.
        """
        if not (extents and window.kernel and window.dilation and window.padding):
            return False
        spans, padded = window.spans(), window.padded(extents)
        return self.require(rule, all(map(operator.le, spans, padded)), dilated_kernel=spans, padded=padded)

    def _entries(self, value: object, rank: int) -> Sequence[Any] | None:
        if not is_sequence(value):
            return None
        if not rank:
            return ()
        if len(value) == rank:
            return value
        return [value[0]] * rank if self._broadcast and len(value) == 1 else None
