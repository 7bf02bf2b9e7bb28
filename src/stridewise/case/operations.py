"""The table of the operations that a Step may call, with the arguments and the meaning of each.

Names and defaults are PyTorch's. Validation, printing, oracle.Tensor's methods and docs/operations.md follow
from this table. Code selects operations by `Kind` (view, copy, write...) or `Trait` (a tag like POOL).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from stridewise.case import arguments as arg
from stridewise.case.arguments import AXIS, INTEGER, OPERAND, SIZES, STEPS, TENSOR, Argument, Role


class Kind(Enum):
    VIEW = "view"  # shares the storage of `input`, unless it has the trait MAY_COPY
    COPY = "copy"  # a fresh tensor
    FUNCTION = "function"  # a fresh tensor, from a window, convolution, pool or change of layout
    WRITE = "write"  # changes the elements of `input`
    METADATA = "metadata"  # changes the shape and strides of `input`


class Trait(Enum):
    ACCUMULATES = "adds its source to the chosen elements, once for each time that they are chosen"
    ALONG_AXIS = "chooses positions along the axis `dim` by the tensor `index`"
    ARITHMETIC = "computes each element from the operands' elements at that index, and may round"
    AVERAGES = "divides each sum by a number of elements"
    COMPARISON = "compares element by element, and gives bool"
    CONVOLUTION = "sums products with a weight"
    CREATES = "makes a tensor from numbers alone; `input` lends only its device, and maybe dtype and shape"
    DIFFERENTIABLE = "may be the step of a Case with an upstream gradient"
    FOR_EACH = "writes `input` and each of `others`, as the operation that it is `built_on` writes one tensor"
    IGNORES_VALUES = "does not read the elements of `input`, unless told to accumulate"
    INDEXED = "may choose elements by tensors or lists of positions"
    JOINS = "takes one list of tensors in PyTorch: `input`, then `others`"
    LOCATES = "gives the positions of elements, and not their values"
    MATRIX_PRODUCT = "sums products along the last axis of `input`"
    MAXIMUM = "takes the largest of several elements, so the data decide which one matters"
    MAY_COPY = "gives a view where it can, and else a copy"
    NEIGHBOUR = "is drawn for what it does to the steps around it, and is no op for `check`"
    NO_METHOD = "is a function in PyTorch, and no method of a tensor"
    OPAQUE = "is a custom operator, into which a compiler cannot look"
    OUT = "is the operation that it is `built_on`, applied to `first`, with `input` as its `out=`"
    POOL = "reduces each window to one element"
    REINTERPRETS = "shows the same bytes as another dtype"
    SEES_STORAGE = "depends on where `input` lies in its storage"
    SEVERAL_RESULTS = "gives a tuple of tensors"
    SPREADS = "adds each element of `input` into windows of the result"
    SUMS = "adds up the elements of a window or of axes, and may round"
    WINDOWED = "slides a window over 1 to 3 spatial axes, which `Step.rank` counts"


# PyTorch's keywords that the table spells differently, unless the operation has an argument of that name.
_KEYWORDS = {
    "axis": "dim",
    "index": "position",
    "size": "shape",
    "split_size_or_sections": "split_size",
    "stride": "strides",
    "tensor": "source",
    "value": "src",
}


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    kind: Kind
    meaning: str
    signature: Mapping[str, Argument]  # `input` first, then the other required arguments
    traits: frozenset[Trait]
    torch_name: str  # the name of PyTorch's method or function
    syntax: str = ""  # how Python's operators spell it, while every optional argument has its default
    in_functional: bool = False  # whether the function is in torch.nn.functional only
    out_of_place: str | None = None  # "add" for add_
    built_on: str | None = None  # "add" for add_out, and "add_" for foreach_add_

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name, argument in self.signature.items() if argument.required)

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        return {name: argument.default for name, argument in self.signature.items() if not argument.required}

    @property
    def in_place(self) -> bool:
        return self.kind in (Kind.WRITE, Kind.METADATA)

    def has(self, *traits: Trait) -> bool:
        """Tell whether the operation is tagged with any of these traits, such as `Trait.POOL`."""
        return not self.traits.isdisjoint(traits)

    def own_name(self, keyword: str, more: Mapping[str, str] = {}) -> str:
        """Translate a PyTorch keyword to this operation's argument name: "axis" to "dim", or as in `more`."""
        if keyword in self.signature:
            return keyword
        return more.get(keyword) or _KEYWORDS.get(keyword, keyword)

    def arguments_with(self, role: Role) -> tuple[str, ...]:
        return tuple(name for name, argument in self.signature.items() if argument.role is role)


OPERATIONS: dict[str, Operation] = {}


def _define(name: str, kind: Kind, meaning: str, /, *traits: Trait, **details: Any) -> None:
    """Add an operation to OPERATIONS. Each keyword set to an Argument declares one of its arguments."""
    takes = {key: details.pop(key) for key, value in list(details.items()) if isinstance(value, Argument)}
    details.setdefault("torch_name", name)
    OPERATIONS[name] = Operation(name, kind, meaning, {"input": TENSOR} | takes, frozenset(traits), **details)


def _define_in_place(name: str, *traits: Trait) -> None:
    """Add to OPERATIONS the in-place form of an operation, such as `add_` for `add`."""
    plain, meaning = OPERATIONS[name], f"`{name}`, in place."
    kind = Kind.METADATA if plain.kind is Kind.VIEW else Kind.WRITE
    _define(f"{name}_", kind, meaning, *plain.traits, *traits, out_of_place=name, **plain.signature)


def _define_out(name: str) -> None:
    """Add to OPERATIONS a form like `add_out`. Its argument `input` is what PyTorch takes as `out=`."""
    takes = {"first" if key == "input" else key: value for key, value in OPERATIONS[name].signature.items()}
    meaning, traits = f"`{name}`, with `out=input`.", (Trait.OUT, Trait.NO_METHOD, Trait.IGNORES_VALUES)
    _define(f"{name}_out", Kind.WRITE, meaning, *traits, torch_name=name, built_on=name, **takes)


def _define_for_each(name: str, **takes: Argument) -> None:
    """Add to OPERATIONS the form of an in-place operation for a list of tensors, like `_foreach_add_`."""
    meaning, traits = f"`{name}` on `input` and on each of `others`.", (Trait.FOR_EACH, Trait.NO_METHOD)
    details = {"torch_name": f"_foreach_{name}", "built_on": name, "others": arg.TENSORS, **takes}
    _define(f"foreach_{name}", Kind.WRITE, meaning, *traits, **details)


_DIAGONAL = {"offset": INTEGER.optional(0), "dim1": AXIS.optional(0), "dim2": AXIS.optional(1)}
_PRESERVE = arg.FORMAT.optional("preserve_format")
_ONE, _PADDING, _LAYOUT = STEPS.optional(1), arg.PADDING.optional(0), arg.LAYOUT.optional()
# The length of `kernel_size`, or of a convolution's `stride`, is the number of spatial axes. `layout` and
# `kernel_layout` say how operands and result are arranged; None is PyTorch's order.
_WINDOW = {"kernel_size": arg.EXTENTS, "dilation": _ONE, "padding": _PADDING, "stride": _ONE}
_CONV = {"weight": TENSOR, "bias": TENSOR.optional(), "stride": _ONE, "padding": _PADDING}
_CONV |= {"groups": INTEGER.optional(1), "dilation": _ONE}
_POOL = {"stride": STEPS.optional(), "padding": _PADDING, "ceil_mode": arg.FLAG.optional(False)}

# fmt: off
_define("getitem", Kind.VIEW, "Indexes by integers, slices, None and `...`.",
        syntax="{input}[{index}]", torch_name="__getitem__", index=arg.BASIC_INDEX)
_define("select", Kind.VIEW, "One position of an axis, without that axis.", dim=AXIS, position=INTEGER)
_define("narrow", Kind.VIEW, "A range of an axis.", dim=AXIS, start=INTEGER, length=INTEGER)
_define("transpose", Kind.VIEW, "Swaps two axes.", dim0=AXIS, dim1=AXIS)
_define("t", Kind.VIEW, "Swaps the axes of a matrix.")
_define("permute", Kind.VIEW, "Axis i of the result is axis `dims[i]` of `input`.", dims=arg.AXES)
_define("view", Kind.VIEW, "The same elements in row-major order, in another shape.", shape=SIZES)
_define("reshape", Kind.VIEW, "`view` if the strides allow it, else a copy.", Trait.MAY_COPY, shape=SIZES)
_define("expand", Kind.VIEW, "Repeats axes of size 1, and adds leading ones, with stride 0.", shape=SIZES)
_define("view_dtype", Kind.VIEW, "The same bytes as another dtype; the last axis takes up a change of width.",
        Trait.REINTERPRETS, Trait.SEES_STORAGE, torch_name="view", dtype=arg.DTYPE)
_define("flatten", Kind.VIEW, "Merges a range of axes, as `reshape` would.",
        Trait.MAY_COPY, start_dim=AXIS.optional(0), end_dim=AXIS.optional(-1))
_define("squeeze", Kind.VIEW, "Drops axes of size 1: all, or those named.", dim=arg.AXIS_OR_AXES.optional())
_define("unsqueeze", Kind.VIEW, "Adds an axis of size 1.", dim=AXIS)
_define("diagonal", Kind.VIEW, "Replaces two axes by a last one that runs along their diagonal.", **_DIAGONAL)
_define("tensor_unfold", Kind.VIEW, "Replaces an axis by its windows; a new last axis runs inside each.",
        Trait.DIFFERENTIABLE, torch_name="unfold", dimension=AXIS, size=INTEGER, step=INTEGER)
_define("split", Kind.VIEW, "Cuts an axis into parts of one size, or of the listed sizes.",
        Trait.SEVERAL_RESULTS, split_size=arg.SIZE_OR_SIZES, dim=AXIS.optional(0))
_define("chunk", Kind.VIEW, "`split` into parts of ceil(extent / chunks).",
        Trait.SEVERAL_RESULTS, chunks=INTEGER, dim=AXIS.optional(0))
_define("as_strided", Kind.VIEW, "Any view of the storage. The offset counts from the storage's start.",
        Trait.SEES_STORAGE, shape=SIZES, strides=SIZES, storage_offset=INTEGER.optional())
_define("contiguous", Kind.VIEW, "`input` if it is packed in the format, else a copy that is.",
        Trait.MAY_COPY, memory_format=arg.FORMAT.optional("contiguous_format"))
_define("to", Kind.VIEW, "`input` if it has the dtype and its strides suggest the format, else a copy.",
        Trait.MAY_COPY, dtype=arg.DTYPE.optional(), memory_format=_PRESERVE, copy=arg.FLAG.optional(False))
_define("unflatten", Kind.VIEW, "Splits one axis into several.", dim=AXIS, sizes=SIZES)
_define("movedim", Kind.VIEW, "Moves axes to new places; the others keep their order.",
        source=arg.AXIS_OR_AXES, destination=arg.AXIS_OR_AXES)
_define("unbind", Kind.VIEW, "`select` at each position of an axis.",
        Trait.SEVERAL_RESULTS, dim=AXIS.optional(0))
_define("detach", Kind.VIEW, "The same view, through which no gradient flows.")
_define("dropout", Kind.VIEW, "`input` itself, outside training or if `p` is 0.",
        Trait.NO_METHOD, in_functional=True, p=arg.NUMBER, training=arg.FLAG)

_define("clone", Kind.COPY, "A dense copy, by default in the same order of axes.", memory_format=_PRESERVE)
_define("zeros_like", Kind.COPY, "Zeros, laid out as a clone is.", Trait.NO_METHOD, Trait.IGNORES_VALUES)
_define("neg", Kind.COPY, "-input.", Trait.ARITHMETIC)
_define("relu", Kind.COPY, "max(input, 0).", Trait.ARITHMETIC)
_define("flip", Kind.COPY, "Reverses axes.", dims=arg.AXES)
_define("index", Kind.COPY, "Indexes by lists, index tensors or masks, beside what `getitem` takes.",
        Trait.INDEXED, syntax="{input}[{index}]", torch_name="__getitem__", index=arg.INDEX)
_define("add", Kind.COPY, "input + alpha * other.",
        Trait.ARITHMETIC, syntax="{input} + {other}", other=OPERAND, alpha=arg.NUMBER.optional(1))
_define("sub", Kind.COPY, "input - alpha * other.",
        Trait.ARITHMETIC, syntax="{input} - {other}", other=OPERAND, alpha=arg.NUMBER.optional(1))
_define("rsub", Kind.COPY, "other - input.",
        Trait.ARITHMETIC, syntax="{other} - {input}", torch_name="__rsub__", other=OPERAND)
_define("mul", Kind.COPY, "input * other.", Trait.ARITHMETIC, syntax="{input} * {other}", other=OPERAND)
_define("div", Kind.COPY, "True division.", Trait.ARITHMETIC, syntax="{input} / {other}", other=OPERAND)
_define("floor_divide", Kind.COPY, "Division, rounded down.",
        Trait.ARITHMETIC, syntax="{input} // {other}", other=OPERAND)
_define("remainder", Kind.COPY, "What `floor_divide` leaves over; it has the sign of `other`.",
        Trait.ARITHMETIC, syntax="{input} % {other}", other=OPERAND)
_define("gt", Kind.COPY, "input > other.", Trait.COMPARISON, syntax="{input} > {other}", other=OPERAND)
_define("ge", Kind.COPY, "input >= other.", Trait.COMPARISON, syntax="{input} >= {other}", other=OPERAND)
_define("lt", Kind.COPY, "input < other.", Trait.COMPARISON, syntax="{input} < {other}", other=OPERAND)
_define("le", Kind.COPY, "input <= other.", Trait.COMPARISON, syntax="{input} <= {other}", other=OPERAND)
_define("eq", Kind.COPY, "input == other.", Trait.COMPARISON, syntax="{input} == {other}", other=OPERAND)
_define("ne", Kind.COPY, "input != other.", Trait.COMPARISON, syntax="{input} != {other}", other=OPERAND)
_define("clamp", Kind.COPY, "Raises elements to `min`, then lowers them to `max`.",
        Trait.ARITHMETIC, min=arg.NUMBER.optional(), max=arg.NUMBER.optional())
_define("masked_fill", Kind.COPY, "`value` where `mask` holds, else `input`.", mask=arg.MASK, value=arg.FILL)
_define("slice_scatter", Kind.COPY, "`input` with a slice of one axis replaced by `src`.", src=TENSOR,
        dim=AXIS.optional(0), start=INTEGER.optional(), end=INTEGER.optional(), step=INTEGER.optional(1))
_define("select_scatter", Kind.COPY, "`input` with one position of an axis replaced by `src`.",
        src=TENSOR, dim=AXIS, position=INTEGER)
_define("diagonal_scatter", Kind.COPY, "`input` with a diagonal replaced by `src`.", src=TENSOR, **_DIAGONAL)
_define("pixel_shuffle", Kind.COPY, "Spreads each group of factor² channels over squares of pixels.",
        Trait.NO_METHOD, upscale_factor=INTEGER)
_define("pixel_unshuffle", Kind.COPY, "Gathers each square of pixels into factor² channels.",
        Trait.NO_METHOD, downscale_factor=INTEGER)
_define("channel_shuffle", Kind.COPY, "Cuts the channels into groups, and takes one from each in turn.",
        Trait.NO_METHOD, groups=INTEGER)

_define("cat", Kind.COPY, "Joins tensors along an axis.",
        Trait.JOINS, Trait.NO_METHOD, others=arg.TENSORS, dim=AXIS.optional(0))
_define("stack", Kind.COPY, "Joins tensors of one shape along a new axis.",
        Trait.JOINS, Trait.NO_METHOD, others=arg.TENSORS, dim=AXIS.optional(0))
_define("roll", Kind.COPY, "Shifts along axes and wraps around; without `dims`, in row-major order.",
        shifts=arg.SIZE_OR_SIZES, dims=arg.AXIS_OR_AXES.optional())
_define("pad", Kind.COPY, "Pads by (before, after) for each axis from the last; a negative amount crops.",
        Trait.NO_METHOD, in_functional=True,
        pad=SIZES, mode=arg.PAD_MODE.optional("constant"), value=arg.FILL_NUMBER.optional())
_define("repeat", Kind.COPY, "Repeats the whole tensor along each axis.", repeats=SIZES)
_define("repeat_interleave", Kind.COPY, "Repeats each position of an axis; without `dim`, each element.",
        repeats=arg.COUNTS, dim=AXIS.optional(), output_size=INTEGER.optional())
_define("tril", Kind.COPY, "Zeros above a diagonal of the last two axes.", diagonal=INTEGER.optional(0))
_define("triu", Kind.COPY, "Zeros below a diagonal of the last two axes.", diagonal=INTEGER.optional(0))
_define("where", Kind.COPY, "`input` where `condition` holds, else `other`.",
        condition=arg.MASK, other=arg.FILL)

_ALONG = {"dim": AXIS, "index": arg.POSITIONS}
_define("gather", Kind.COPY, "For each element of `index`, that of `input` at this position along `dim`.",
        Trait.ALONG_AXIS, **_ALONG)
_define("index_select", Kind.COPY, "The listed positions of an axis.", Trait.ALONG_AXIS, **_ALONG)
_define("scatter", Kind.COPY, "`input` with `src` at the elements that `gather` would read.",
        Trait.ALONG_AXIS, **_ALONG, src=arg.FILL)
_define("scatter_add", Kind.COPY, "`input` with `src` added to the elements that `gather` would read.",
        Trait.ALONG_AXIS, Trait.ACCUMULATES, **_ALONG, src=TENSOR)
_define("index_copy", Kind.COPY, "`input` with `source` at the listed positions of an axis.",
        Trait.ALONG_AXIS, **_ALONG, source=TENSOR)
_define("index_add", Kind.COPY, "`input` with alpha * source added at the listed positions of an axis.",
        Trait.ALONG_AXIS, Trait.ACCUMULATES, **_ALONG, source=TENSOR, alpha=arg.NUMBER.optional(1))
_define("index_fill", Kind.COPY, "`input` with `value` at the listed positions of an axis.",
        Trait.ALONG_AXIS, **_ALONG, value=arg.FILL)
_define("masked_scatter", Kind.COPY, "`input` with the first elements of `source` where `mask` holds.",
        mask=arg.MASK, source=TENSOR)

_CREATES = (Trait.CREATES, Trait.IGNORES_VALUES)
_define("new_full", Kind.COPY, "One value in a shape, by default in the dtype of `input`.",
        *_CREATES, shape=SIZES, fill_value=arg.FILL_NUMBER, dtype=arg.DTYPE.optional())
_define("full_like", Kind.COPY, "One value, laid out as a clone is.", *_CREATES, Trait.NO_METHOD,
        fill_value=arg.FILL_NUMBER, dtype=arg.DTYPE.optional(), memory_format=_PRESERVE)
_define("arange", Kind.COPY, "start, start + step, ... before `end`; by default int64, or float32 of floats.",
        *_CREATES, Trait.NO_METHOD,
        start=arg.NUMBER, end=arg.NUMBER, step=arg.NUMBER.optional(1), dtype=arg.DTYPE.optional())
_define("eye", Kind.COPY, "An n by m matrix with ones on its diagonal, by default in float32.",
        *_CREATES, Trait.NO_METHOD, n=INTEGER, m=INTEGER, dtype=arg.DTYPE.optional())

_define("setitem", Kind.WRITE, "Assigns to the indexed elements.", Trait.INDEXED, Trait.IGNORES_VALUES,
        syntax="{input}[{index}] = {value}", torch_name="__setitem__", index=arg.INDEX, value=arg.FILL)
_define("copy_", Kind.WRITE, "Assigns `src`, broadcast and converted.", Trait.IGNORES_VALUES, src=TENSOR)
_define("fill_", Kind.WRITE, "Sets every element to `value`.", Trait.IGNORES_VALUES, value=arg.FILL)
_define("zero_", Kind.WRITE, "Sets every element to 0.", Trait.IGNORES_VALUES)
_define("index_put_", Kind.WRITE, "Assigns or adds `values` at the indexed elements.", Trait.INDEXED,
        Trait.IGNORES_VALUES, indices=arg.INDEX_TENSORS, values=TENSOR, accumulate=arg.FLAG.optional(False))
_define_in_place("masked_fill", Trait.IGNORES_VALUES)
for _name in ("relu", "add", "sub", "mul", "div", "clamp", "transpose", "squeeze", "unsqueeze",
              "scatter_add", "index_add", "as_strided"):
    _define_in_place(_name)
for _name in ("tril", "triu", "scatter", "index_copy", "index_fill", "masked_scatter"):
    _define_in_place(_name, Trait.IGNORES_VALUES)
_define("resize_", Kind.METADATA, "Makes `input` contiguous in a new shape, from its offset on.",
        Trait.SEES_STORAGE, shape=SIZES)
for _name in ("add", "sub", "mul", "clamp", "cat", "stack", "gather", "index_select", "tril", "triu"):
    _define_out(_name)
_define_for_each("add_", other=arg.OPERANDS, alpha=arg.NUMBER.optional(1))
_define_for_each("mul_", other=arg.OPERANDS)
_define_for_each("copy_", src=arg.TENSORS)
_define_for_each("zero_")

_KEEPDIM = arg.FLAG.optional(False)
_define("sum", Kind.COPY, "Adds up along axes, by default all. Integers and bools give int64.",
        Trait.NEIGHBOUR, Trait.SUMS,
        dim=arg.AXIS_OR_AXES.optional(), keepdim=_KEEPDIM, dtype=arg.DTYPE.optional())
_define("amax", Kind.COPY, "The largest element along axes, by default all.",
        Trait.NEIGHBOUR, Trait.MAXIMUM, dim=arg.AXIS_OR_AXES.optional(), keepdim=_KEEPDIM)
_define("argmax", Kind.COPY, "The position of the first largest element; without `dim`, in row-major order.",
        Trait.NEIGHBOUR, Trait.MAXIMUM, Trait.LOCATES, dim=AXIS.optional(), keepdim=_KEEPDIM)
_define("matmul", Kind.COPY, "The product of vectors or matrices. Leading axes broadcast.",
        Trait.NEIGHBOUR, Trait.SUMS, Trait.MATRIX_PRODUCT, syntax="{input} @ {other}", other=TENSOR)
_CUSTOM = (Trait.NEIGHBOUR, Trait.OPAQUE, Trait.NO_METHOD)
_define("custom_copy", Kind.COPY, "A contiguous copy.", *_CUSTOM)
_define("custom_shift_", Kind.WRITE, "Sets `input[..., i]` to `source[..., i - 1]`, for each i from 1 up.",
        *_CUSTOM, source=TENSOR)

_SLIDES = (Trait.NO_METHOD, Trait.WINDOWED)
_define("unfold", Kind.FUNCTION, "Copies each window of an image into a column.",
        *_SLIDES, Trait.DIFFERENTIABLE, **_WINDOW)
_define("fold", Kind.FUNCTION, "Adds each column into its window of an image.",
        *_SLIDES, Trait.DIFFERENTIABLE, Trait.SPREADS, Trait.SUMS, output_size=arg.EXTENTS, **_WINDOW)
_define("conv", Kind.FUNCTION, "The dot product of each window with each kernel.",
        *_SLIDES, Trait.CONVOLUTION, Trait.DIFFERENTIABLE, Trait.SUMS,
        **_CONV, layout=_LAYOUT, kernel_layout=_LAYOUT)
_define("conv_transpose", Kind.FUNCTION, "Each element adds a scaled copy of its kernels to the result.",
        *_SLIDES, Trait.CONVOLUTION, Trait.DIFFERENTIABLE, Trait.SPREADS, Trait.SUMS,
        **_CONV, output_padding=STEPS.optional(0), layout=_LAYOUT, kernel_layout=_LAYOUT)
_define("max_pool", Kind.FUNCTION, "The largest element of each window.",
        *_SLIDES, Trait.POOL, Trait.DIFFERENTIABLE, Trait.MAXIMUM,
        kernel_size=arg.EXTENTS, dilation=_ONE, **_POOL, layout=_LAYOUT)
_define("avg_pool", Kind.FUNCTION, "The mean of each window.",
        *_SLIDES, Trait.POOL, Trait.DIFFERENTIABLE, Trait.SUMS, Trait.AVERAGES,
        kernel_size=arg.EXTENTS, count_include_pad=arg.FLAG.optional(True), **_POOL, layout=_LAYOUT,
        divisor_override=arg.EXTRA_INTEGER.optional())
_ADAPTIVE = (Trait.NEIGHBOUR, Trait.NO_METHOD, Trait.DIFFERENTIABLE)
_define("adaptive_max_pool", Kind.FUNCTION, "The largest element of each of so many windows.",
        *_ADAPTIVE, Trait.MAXIMUM, output_size=arg.EXTENTS)
_define("adaptive_avg_pool", Kind.FUNCTION, "The mean of each of so many windows.",
        *_ADAPTIVE, Trait.SUMS, Trait.AVERAGES, output_size=arg.EXTENTS)
_define("layout_transform", Kind.FUNCTION, "Copies between layouts, such as NCHW and NCHW4c.",
        Trait.NO_METHOD, src=arg.LAYOUT, dst=arg.LAYOUT, pad_value=arg.FILL_NUMBER.optional(0))
# fmt: on


def names_with(trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, operation in OPERATIONS.items() if trait in operation.traits)


CONVOLUTIONS = names_with(Trait.CONVOLUTION)
POOLS = names_with(Trait.POOL)

# The lowest valid value of each argument with the role PER_AXIS, in the order in which shrinking lowers them.
LOWEST = {"kernel_size": 1, "output_size": 1, "stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
