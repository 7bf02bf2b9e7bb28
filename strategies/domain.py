"""The inputs that a kernel claims to handle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.case import Case
from stridewise.case.dtypes import dtype_name
from stridewise.case.layouts import parse_layout

Range = int | tuple[int, int] | None

_LOWEST = {"batch": 0, "padding": 0, "output_padding": 0}
_LOWEST |= dict.fromkeys(("channels", "size", "kernel_size", "stride", "dilation", "groups"), 1)


@dataclass(frozen=True, kw_only=True)
class Domain:
    """A range is one value or `(lowest, highest)`, both included. None leaves it to the strategies."""

    dtypes: Sequence[Any] = ("float32",)
    batch: Range = None
    channels: Range = None  # of the input and of the output, over all groups
    size: Range = None  # each spatial extent of the image; for layout_transform, each extent
    kernel_size: Range = None
    stride: Range = None
    dilation: Range = None
    padding: Range = None
    output_padding: Range = None
    groups: Range = None
    bias: bool | None = None  # always, never, or both
    pad_value: float | None = None  # of layout_transform
    contiguous: bool = False  # only contiguous tensors that own their storage
    unbatched: bool = True  # also inputs without a batch axis
    asymmetric_padding: bool = False  # also (before, after) pairs, which torch.nn.functional does not take
    special_values: bool = True  # also inf, NaN and -0.0
    where: Callable[[Case], bool] | None = None

    def __post_init__(self) -> None:
        listed = self.dtypes if isinstance(self.dtypes, list | tuple | set | frozenset) else [self.dtypes]
        names = tuple(
            map(dtype_name, sorted(listed, key=str) if isinstance(listed, set | frozenset) else listed)
        )
        if not names:
            raise ValueError("dtypes is empty")
        object.__setattr__(self, "dtypes", names)
        for name, lowest in _LOWEST.items():
            value = getattr(self, name)
            pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
            whole = len(pair) == 2 and all(type(end) is int for end in pair)
            if value is not None and not (whole and lowest <= pair[0] <= pair[1]):
                raise ValueError(
                    f"{name} must be an integer or (lowest, highest), from {lowest} up; got {value!r}"
                )

    def bounds(self, name: str) -> tuple[int, int | None]:
        value = getattr(self, name)
        if value is None:
            return _LOWEST[name], None
        return (value, value) if isinstance(value, int) else (value[0], value[1])

    def clip(self, name: str, value: int) -> int:
        low, high = self.bounds(name)
        return max(low, value if high is None else min(value, high))

    def holds(self, name: str, value: int) -> bool:
        return self.clip(name, value) == value

    def _quantities(self, case: Case) -> dict[str, Sequence[int]]:
        step, shape = case.steps[0], case.inputs[0].shape
        if step.op == "layout_transform":
            return {
                "size": [
                    n for n, axis in zip(shape, parse_layout(step["src"]), strict=True) if not axis.factor
                ]
            }
        found: dict[str, Sequence[int]] = {name: step.per_axis(name) for name in ("stride", "dilation")}
        found["padding"] = [amount for pair in step.padding_pairs() for amount in pair]
        if step.op == "fold":
            channels = shape[-2] // math.prod(step["kernel_size"])
            shape = (*shape[:-2], channels, *step["output_size"])
        found |= {
            "batch": shape[: -step.rank - 1],
            "channels": [shape[-step.rank - 1]],
            "size": shape[-step.rank :],
        }
        if step.op != "conv_transpose":
            return {**found, "kernel_size": step["kernel_size"]}
        weight = case.input(step["weight"].name).shape
        found["channels"] = [*found["channels"], weight[1] * step["groups"]]
        return {
            **found,
            "kernel_size": weight[2:],
            "groups": [step["groups"]],
            "output_padding": step.per_axis("output_padding"),
        }

    def admits(self, case: Case) -> bool:
        """Is a valid one-step Case within the ranges, dtypes and predicate? Shrinking must not leave them."""
        step = case.steps[0]
        return (
            case.inputs[0].dtype in self.dtypes
            and all(
                self.holds(name, value) for name, values in self._quantities(case).items() for value in values
            )
            and (step.op != "conv_transpose" or self.bias in (None, step["bias"] is not None))
            and (step.op != "layout_transform" or self.pad_value in (None, step["pad_value"]))
            and (self.where is None or self.where(case))
        )
