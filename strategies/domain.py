"""A Domain describes the arguments that a user's function supports. Cases are drawn and shrunk within it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stridewise.case import Case, Input
from stridewise.case.arguments import MAX_RANK
from stridewise.case.dtypes import FLOATS, dtype_name
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.case.operations import Operation, Trait
from stridewise.case.parts import FrozenMapping
from stridewise.case.strides import Sizes, format_strides, strides_in_order

Range = int | tuple[int, int] | None

_LOWEST = {"batch": 0, "padding": 0, "output_padding": 0}
_LOWEST |= dict.fromkeys(("channels", "size", "kernel_size", "stride", "dilation", "groups", "ndim"), 1)
# Operations without a window whose input is an image all the same: (N, C, H, W).
SHUFFLES = ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")


def channels_last_strides(shape: Sizes) -> Sizes:
    """Return dense strides with axis 1 innermost, or contiguous ones for a shape without a spatial axis."""
    if len(shape) < 3:
        return format_strides(shape)
    return strides_in_order(shape, (1, *range(len(shape) - 1, 1, -1), 0), skip_empty=True)


def kernel_axes(operation: Operation) -> str:
    """Return the letters of the first two axes of this convolution's weight in PyTorch: "IO" or "OI"."""
    return "IO" if operation.has(Trait.SPREADS) else "OI"


def _plain_shape(view: Input, layout: str | None, leading: str) -> Sizes:
    """Return an input's shape in PyTorch's order of axes, such as NCHW for NHWC with `leading` "NC"."""
    if layout is None:
        return view.shape
    return tuple(view.shape[layout.index(axis)] for axis in plain_layout(leading, len(layout) - 2))


def window_quantities(case: Case) -> dict[str, Sizes]:
    """Return the values that a Case of one convolution, pool, unfold or fold has for the Domain's ranges.

    An example is `{"batch": (2,), "size": (8, 8), "stride": (1, 1), ...}`.
    """
    step = case.steps[0]
    shape = _plain_shape(case.operand(), step.arguments.get("layout"), "NC")
    found = {name: step.per_axis(name) for name in _LOWEST if name in step.operation.signature}
    found["padding"] = tuple(amount for pair in step.padding_pairs() for amount in pair)
    if step.op == "fold":  # the ranges are about the image, which for a fold is the result
        shape = (*shape[:-2], shape[-2] // math.prod(step["kernel_size"]), *step["output_size"])
    channels = [shape[-step.rank - 1]]
    if step.has(Trait.CONVOLUTION):
        leading = kernel_axes(step.operation)
        weight = _plain_shape(case.operand("weight"), step["kernel_layout"], leading)
        found["kernel_size"] = weight[2:]
        channels.append(weight[1] * step["groups"] if step.has(Trait.SPREADS) else weight[0])
    if step.has(Trait.POOL) and step["stride"] is None:
        found["stride"] = step["kernel_size"]
    found["batch"] = shape[: -step.rank - 1]
    found["channels"] = tuple(channels)
    found["size"] = shape[-step.rank :]
    return found


def _quantities(case: Case) -> Mapping[str, Sequence[int]]:
    step = case.steps[0]
    shape = case.operand().shape
    if step.has(Trait.WINDOWED):
        return window_quantities(case)
    if step.op == "layout_transform":
        axes = zip(shape, parse_layout(step["src"]), strict=True)
        return {"size": [extent for extent, axis in axes if not axis.factor]}
    if step.op in SHUFFLES:
        groups = [step["groups"]] if "groups" in step.arguments else []
        return {"batch": shape[:-3], "channels": shape[-3:-2], "size": shape[-2:], "groups": groups}
    return {"size": shape, "ndim": [len(shape)]}


def same_padding(case: Case) -> dict[str, Any]:
    """Return the padding arguments that give a one-step Case TensorFlow's SAME padding (ONNX's SAME_UPPER).

    Each axis then has ceil(size / stride) windows, or for a transposed convolution size * stride results.
    If the total padding of an axis is odd, the extra element goes at the end.
    """
    step, found = case.steps[0], window_quantities(case)
    is_transposed = step.has(Trait.CONVOLUTION) and step.has(Trait.SPREADS)
    axes = (found["size"], found["kernel_size"], found["stride"], found.get("dilation", (1,) * step.rank))
    totals = []
    for size, kernel, stride, dilation in zip(*axes, strict=True):
        last_window_covers = stride if is_transposed else (size - 1) % stride + 1
        totals.append(dilation * (kernel - 1) + 1 - last_window_covers)
    pairs = tuple((max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in totals)
    is_even = all(before == after for before, after in pairs)
    arguments: dict[str, Any] = {"padding": tuple(before for before, _ in pairs) if is_even else pairs}
    if is_transposed:
        arguments["output_padding"] = tuple(max(-total, 0) for total in totals)
    return arguments


def _has_special_values(case: Case) -> bool:
    arrays = (buffer.array().astype("f8") for buffer in case.buffers if buffer.dtype in FLOATS)
    return any(not np.isfinite(array).all() or np.signbit(array[array == 0]).any() for array in arrays)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The limits within which Cases are drawn.

    A range is one value or `(lowest, highest)`, both included. None sets no limit.
    """

    dtypes: Sequence[Any] = ("float32",)
    batch: Range = None
    channels: Range = None  # of the input and of the output, over all groups
    size: Range = None  # each spatial extent of the image; where there is none, each extent of the input
    ndim: Range = None  # of an input that is no image
    kernel_size: Range = None
    stride: Range = None
    dilation: Range = None
    padding: Range | Literal["same"] = None
    output_padding: Range = None
    groups: Range = None
    bias: bool | None = None  # always, never, or both
    pad_value: float | None = None  # of layout_transform
    src: str | Sequence[str] | None = None  # the layout that layout_transform reads, or a list of them
    dst: str | Sequence[str] | None = None  # and the one that it writes
    layout: str | None = None  # the order of the axes of a convolution's or a pool's images, such as NHWC
    kernel_layout: str | None = None  # and of a convolution's weight, such as HWIO
    # With "channels_last", shapes are in PyTorch's order, and tensors are packed with channels innermost.
    memory_format: Literal["channels_last"] | None = None
    # Other arguments of the operation, by name: one value, or a list of the allowed ones.
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    contiguous: bool = False  # only contiguous tensors that own their storage
    unbatched: bool = True  # also inputs without a batch axis
    asymmetric_padding: bool = False  # also (before, after) pairs, which torch.nn.functional does not take
    special_values: bool = True  # also inf, NaN and -0.0
    subnormals: bool = True  # also the smallest number, where the data are not summed
    tiles: Sequence[int] = ()  # most Cases have extents near multiples of these
    where: Callable[[Case], bool] | None = None

    def __post_init__(self) -> None:
        listed = self.dtypes if isinstance(self.dtypes, list | tuple | set | frozenset) else [self.dtypes]
        if isinstance(listed, set | frozenset):
            listed = sorted(listed, key=str)
        if not listed:
            raise ValueError("dtypes is empty")
        object.__setattr__(self, "dtypes", tuple(map(dtype_name, listed)))
        object.__setattr__(self, "arguments", FrozenMapping(self.arguments))
        if isinstance(self.padding, str) and self.padding.lower() == "same":
            object.__setattr__(self, "padding", "same")
        self._check_ranges()
        self._check_layouts()
        for name, allowed in self.arguments.items():
            if isinstance(allowed, list) and not allowed:
                raise ValueError(f"the list of values for {name} is empty")
        if not isinstance(self.tiles, list | tuple) or any(type(n) is not int or n < 1 for n in self.tiles):
            raise ValueError(f"tiles must be a list of positive integers; got {self.tiles!r}")

    def _check_ranges(self) -> None:
        for name, lowest in _LOWEST.items():
            value = getattr(self, name)
            if value is None or (name, value) == ("padding", "same"):
                continue
            pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
            whole = len(pair) == 2 and all(type(end) is int for end in pair)
            if not (whole and lowest <= pair[0] <= pair[1]):
                same = '"same", ' if name == "padding" else ""
                raise ValueError(
                    f"{name} must be {same}an integer or (lowest, highest), from {lowest} up; got {value!r}"
                )
        if self.bounds("ndim")[0] >= MAX_RANK:
            raise ValueError(f"ndim must be below {MAX_RANK}; got {self.ndim!r}")
        if self.padding == "same" and self.output_padding is not None:
            raise ValueError('padding="same" decides output_padding too; leave that out')

    def _check_layouts(self) -> None:
        for name in ("src", "dst"):
            value = getattr(self, name)
            if value is None:
                continue
            if not (isinstance(value, str | list | tuple) and value):
                raise ValueError(f"{name} must be a layout such as NCHW4c, or a list of them; got {value!r}")
            for layout in self.allowed(name):
                parse_layout(layout)
        for value in (self.layout, self.kernel_layout):
            if value is not None and not isinstance(value, str):
                raise ValueError(f"a layout is one string, such as NHWC; got {value!r}")
        memory_format = str(self.memory_format).removeprefix("torch.").removesuffix("_3d")
        if self.memory_format is not None:
            if memory_format != "channels_last":
                raise ValueError(f'memory_format must be "channels_last"; got {self.memory_format!r}')
            if self.contiguous or self.layout or self.kernel_layout:
                raise ValueError("memory_format fixes the strides, so it excludes contiguous and the layouts")
            object.__setattr__(self, "memory_format", memory_format)

    @property
    def fixes_order(self) -> bool:
        """Whether the domain prescribes an order of axes by `layout`, `kernel_layout` or `memory_format`."""
        return bool(self.layout or self.kernel_layout or self.memory_format)

    def require_unset(self, what: str, fields: Sequence[str]) -> None:
        """Raise ValueError if the domain sets one of `fields`. `what` names the Cases in the message."""
        if given := [name for name in fields if getattr(self, name) is not None]:
            raise ValueError(f"{what} cannot be drawn within a domain's {given[0]}; filter with `where`")

    def require_dtype(self, what: str, dtypes: Sequence[str]) -> None:
        """Raise ValueError unless the domain has one of `dtypes`. `what` names the Cases in the message."""
        if not set(self.dtypes) & set(dtypes):
            needed, given = ", ".join(dtypes), ", ".join(self.dtypes)
            raise ValueError(f"{what} need one of the dtypes {needed}; got {given}")

    def allowed(self, argument: str) -> tuple[Any, ...]:
        """Return the values that the domain lists for an operation's argument, such as "dim", or ()."""
        if argument in self.arguments:
            value = self.arguments[argument]
            return tuple(map(_as_tuples, value if isinstance(value, list) else [value]))
        if argument in ("layout", "kernel_layout"):
            return (getattr(self, argument),)
        value = getattr(self, argument) if argument in ("src", "dst", "pad_value") else None
        if value is None:
            return ()
        return tuple(value) if isinstance(value, list | tuple) else (value,)

    def fixes(self, argument: str) -> bool:
        """Tell whether the domain leaves no choice for this argument, so the user's function may omit it."""
        if argument in self.arguments or argument not in _LOWEST:
            return len(self.allowed(argument)) == 1
        low, high = self.bounds(argument)
        return low == high or (argument in ("padding", "output_padding") and self.padding == "same")

    def bounds(self, name: str) -> tuple[int, int | None]:
        """Return the lowest and highest value that the field `name` allows. None means no upper limit."""
        value = getattr(self, name)
        if value is None or value == "same":
            return _LOWEST[name], None
        return (value, value) if isinstance(value, int) else (value[0], value[1])

    def clip(self, name: str, value: int) -> int:
        """Clamp `value` to the range that the domain's field `name`, such as "stride", allows."""
        low, high = self.bounds(name)
        return max(low, value if high is None else min(value, high))

    def holds(self, name: str, value: int) -> bool:
        return self.clip(name, value) == value

    def _admits_padding(self, case: Case) -> bool:
        step = case.steps[0]
        if not step.has(Trait.WINDOWED):
            return True
        if self.padding == "same":
            return all(step.per_axis(name) == value for name, value in same_padding(case).items())
        return self.asymmetric_padding or not any(isinstance(one, tuple) for one in step.per_axis("padding"))

    def _admits_placement(self, view: Input) -> bool:
        packed = channels_last_strides(view.shape) if self.memory_format else format_strides(view.shape)
        return not (self.contiguous or self.memory_format) or (view.owns_storage and view.strides == packed)

    def _admits_sizes(self, case: Case) -> bool:
        for name, values in _quantities(case).items():
            if getattr(self, name) is not None and not all(self.holds(name, value) for value in values):
                return False
            if (name, values) == ("batch", ()) and (self.memory_format or not self.unbatched):
                return False
        return True

    def admits(self, case: Case) -> bool:
        """Tell whether a valid one-step Case lies within every limit of the domain."""
        step = case.steps[0]
        takes = step.operation.signature
        return (
            case.operand().dtype in self.dtypes
            and self._admits_sizes(case)
            and self._admits_padding(case)
            and all(step[name] in self.allowed(name) for name in takes if self.allowed(name))
            and all(map(self._admits_placement, case.inputs))
            and ("bias" not in takes or self.bias in (None, step["bias"] is not None))
            and (self.special_values or not _has_special_values(case))
            and (self.where is None or self.where(case))
        )
