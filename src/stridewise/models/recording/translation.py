"""Translates PyTorch's low-level operators, such as `aten.slice`, into the operations that a Case can hold.

Arguments arrive by name, defaults included. Each tensor is given as a View (its storage and layout), and each
dtype or memory format as a string.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from stridewise.case import Ref, numpy_dtype
from stridewise.case.arguments import Role, is_integer, replaced
from stridewise.case.operations import OPERATIONS, Kind, Trait, names_with
from stridewise.models.events import RecordedCall, View

Arguments = dict[str, Any]
Results = tuple[View, ...]
Calls = list[RecordedCall]
Translator = Callable[[Arguments, Results], Calls]

_ANY_TENSOR = Ref("tensor")
# These say where a result lives, or how it is computed, and not what it is.
_IGNORED = ("layout", "device", "pin_memory", "non_blocking", "implicit", "sparse_grad")
# The dispatcher's own names for arguments, beside the keywords that `Operation.own_name` knows.
_RENAMED = {
    "self": "input",
    "tensors": "input",
    "padding": "pad",
    "scalar": "other",
    "split_sizes": "split_size",
}


class NotOurs(Exception):
    """Raised for a call of PyTorch that no step of a Case can express."""


def checked_call(op: str, arguments: Mapping[str, Any], results: Results = ()) -> RecordedCall:
    """Build a RecordedCall of `op`, omitting default values. Raise NotOurs if the arguments do not fit."""
    operation, given = OPERATIONS[op], {}
    for name, value in arguments.items():
        if value is None or name in _IGNORED:
            continue
        argument = operation.signature.get(name)
        if argument is None or not argument.accepts(replaced(value, View, lambda view: _ANY_TENSOR)):
            raise NotOurs
        is_default = type(value) is type(argument.default) and value == argument.default
        if argument.required or not is_default:
            given[name] = value
    lacking = set(operation.required) - set(given)
    if lacking and not (operation.has(Trait.CREATES) and lacking == {"input"}):
        raise NotOurs
    if operation.kind is Kind.WRITE:
        results = ()
    call = RecordedCall(op, {name: given[name] for name in operation.signature if name in given}, results)
    # A buffer of a Case holds either a storage's elements or their negatives.
    negated = {view.record for view in call.operands if view.is_negated}
    if negated and any(view.record in negated and not view.is_negated for view in call.operands):
        raise NotOurs
    return call


def _renamed(op: str, arguments: Arguments, results: Results, **changes: Any) -> Calls:
    """Translate a torch operator to `op` by renaming its arguments. `changes` sets further arguments."""
    operation = OPERATIONS[op]
    ours = {operation.own_name(name, _RENAMED): value for name, value in arguments.items()} | changes
    if operation.has(Trait.JOINS, Trait.FOR_EACH):
        ours["input"], *others = ours["input"]
        ours["others"] = tuple(others)
    if "out" not in ours:
        return [checked_call(op, ours, results)]
    out = ours.pop("out")
    # PyTorch resizes an `out` of another shape.
    if f"{op}_out" not in OPERATIONS or (out,) != results:
        raise NotOurs
    return [checked_call(f"{op}_out", {**ours, "first": ours["input"], "input": out})]


def _slice(arguments: Arguments, results: Results) -> Calls:
    tensor, start, end, step = (arguments[name] for name in ("self", "start", "end", "step"))
    dim = arguments["dim"] % len(tensor.shape)
    if end is not None and end >= tensor.shape[dim]:
        end = None
    index = (*(slice(None),) * dim, slice(start or None, end, None if step == 1 else step))
    return [checked_call("getitem", {"input": tensor, "index": index}, results)]


def _view(arguments: Arguments, results: Results) -> Calls:
    return _renamed("view_dtype" if "dtype" in arguments else "view", arguments, results)


def _resize(arguments: Arguments, results: Results) -> Calls:
    (result,) = results
    needed = (result.offset + math.prod(result.shape)) * numpy_dtype(result.dtype).itemsize
    if needed > result.record.byte_count:  # it allocates, and what then lies in the storage is undefined
        raise NotOurs
    return _renamed("resize_", arguments, results)


def _to_copy(arguments: Arguments, results: Results) -> Calls:
    return _renamed("to", arguments, results, copy=results[0].dtype == arguments["self"].dtype)


def _rsub(arguments: Arguments, results: Results) -> Calls:
    if arguments.pop("alpha") != 1:
        raise NotOurs
    return _renamed("rsub", arguments, results)


def _div(arguments: Arguments, results: Results) -> Calls:
    if arguments.get("rounding_mode") == "floor":
        return _renamed("floor_divide", arguments, results, rounding_mode=None)
    return _renamed("div", arguments, results)


def _roll(arguments: Arguments, results: Results) -> Calls:
    return _renamed("roll", arguments, results, dims=arguments["dims"] or None)


def _with_slices(indices: tuple[View | None, ...]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _require_axes(index: tuple[Any, ...]) -> None:
    """Raise NotOurs if an index holds a 0-d tensor, because `x[index]` treats that as a plain integer."""
    if any(isinstance(item, View) and not item.shape for item in index):
        raise NotOurs


def _index(arguments: Arguments, results: Results) -> Calls:
    index = _with_slices(arguments.pop("indices"))
    _require_axes(index)
    return _renamed("index", arguments, results, index=index)


def _index_put_in_place(arguments: Arguments, results: Results) -> Calls:
    arguments.pop("unsafe", None)
    if None not in arguments["indices"] or arguments["accumulate"]:
        return _renamed("index_put_", arguments, results)
    index, values = _with_slices(arguments["indices"]), arguments["values"]
    return [checked_call("setitem", {"input": arguments["self"], "index": index, "value": values})]


def _index_put(arguments: Arguments, results: Results) -> Calls:
    copy = checked_call("clone", {"input": arguments["self"]}, results)
    return [copy, *_index_put_in_place({**arguments, "self": results[0]}, ())]


def _per_axis(values: tuple[int, ...] | int, rank: int) -> tuple[int, ...]:
    """Expand an argument such as `stride=2` to one value for each of `rank` spatial axes, as in (2, 2)."""
    listed = (values,) if isinstance(values, int) else values
    return listed * rank if len(listed) == 1 else listed


def _convolution(arguments: Arguments, results: Results) -> Calls:
    op = "conv_transpose" if arguments["transposed"] else "conv"
    rank = len(arguments["weight"].shape) - 2
    ours = {name: arguments[name] for name in ("input", "weight", "bias", "groups")}
    ours |= {name: _per_axis(arguments[name], rank) for name in OPERATIONS[op].arguments_with(Role.PER_AXIS)}
    return [checked_call(op, ours, results)]


def _windowed(op: str, rank: int, arguments: Arguments, results: Results) -> Calls:
    for name in ("kernel_size", "output_size", "stride", "padding", "dilation"):
        if name in arguments:
            arguments[name] = _per_axis(arguments[name], rank) or None
    # The positions of the maxima, which come second, are no part of our pool.
    return _renamed(op, arguments, results[:1])


def _product(arguments: Arguments, results: Results) -> Calls:
    operands = list(arguments.values())
    # A layer's weights would make each Case as large as the model, and join all its layers into one.
    if len(operands) != 2 or any(view.record.is_parameter for view in operands):
        raise NotOurs
    return [checked_call("matmul", {"input": operands[0], "other": operands[1]}, results)]


def _filled(value: int | None, arguments: Arguments, results: Results) -> Calls:
    """Translate zeros, ones, full or empty. `empty` becomes zeros, as a Case has no undefined elements."""
    (result,) = results
    if "out" in arguments or arguments.get("memory_format") not in (None, "contiguous_format"):
        raise NotOurs
    fill = arguments.get("fill_value", arguments.get("s", value))
    return _renamed("new_full", {}, results, shape=result.shape, fill_value=fill, dtype=result.dtype)


def _filled_like(value: int | None, arguments: Arguments, results: Results) -> Calls:
    keeps_format = arguments["memory_format"] in (None, "preserve_format")
    if value == 0 and keeps_format and results[0].dtype == arguments["self"].dtype:
        return [checked_call("zeros_like", {"input": arguments["self"]}, results)]
    return _renamed("full_like", {"fill_value": value, **arguments}, results)


def _arange(arguments: Arguments, results: Results) -> Calls:
    return _renamed("arange", {"start": 0, **arguments}, results, dtype=results[0].dtype)


def _eye(arguments: Arguments, results: Results) -> Calls:
    return _renamed("eye", {"m": arguments["n"], **arguments}, results, dtype=results[0].dtype)


# The operators that are an operation of the table under another name.
_ALIASES = {
    "unfold": "tensor_unfold",
    **dict.fromkeys(("split_with_sizes", "unsafe_split"), "split"),
    **dict.fromkeys(("clamp_min", "clamp_max"), "clamp"),
    **dict.fromkeys(("clamp_min_", "clamp_max_"), "clamp_"),
    **{f"_{name}": name for name in names_with(Trait.FOR_EACH)},
}
# By the operator's name in the namespace aten. Most operators have the same name in the table.
TRANSLATORS: dict[str, Translator] = {
    **{name: partial(_renamed, name) for name, each in OPERATIONS.items() if each.kind is not Kind.FUNCTION},
    **{name: partial(_renamed, op) for name, op in _ALIASES.items()},
    "slice": _slice,
    "view": _view,
    "_unsafe_view": _view,
    "t_": partial(_renamed, "transpose_", dim0=0, dim1=-1),
    "resize_": _resize,
    "_to_copy": _to_copy,
    "rsub": _rsub,
    "div": _div,
    "roll": _roll,
    "index": _index,
    "index_put": _index_put,
    "index_put_": _index_put_in_place,
    "_index_put_impl_": _index_put_in_place,
    "constant_pad_nd": partial(_renamed, "pad", mode="constant"),
    **{f"reflection_pad{rank}d": partial(_renamed, "pad", mode="reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_renamed, "pad", mode="replicate") for rank in (1, 2, 3)},
    "convolution": _convolution,
    "_convolution": _convolution,
    "im2col": partial(_windowed, "unfold", 2),
    "col2im": partial(_windowed, "fold", 2),
    **{f"max_pool{rank}d_with_indices": partial(_windowed, "max_pool", rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_windowed, "avg_pool", rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": partial(_windowed, "adaptive_max_pool", rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_windowed, "adaptive_avg_pool", rank) for rank in (2, 3)},
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product),
    **dict.fromkeys(("zeros", "new_zeros", "empty", "new_empty"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "new_ones"), partial(_filled, 1)),
    **dict.fromkeys(("full", "new_full", "scalar_tensor"), partial(_filled, None)),
    **dict.fromkeys(("zeros_like", "empty_like"), partial(_filled_like, 0)),
    "ones_like": partial(_filled_like, 1),
    "full_like": partial(_filled_like, None),
    "arange": _arange,
    "eye": _eye,
}

_METHODS = ("chunk", "flatten", "movedim", "narrow", "repeat_interleave", "reshape", "unflatten")
# Functions that reach the dispatcher in pieces, but are one operation of the table, each with its name there.
# A circular pad, for example, arrives as an empty tensor and a series of copies between slices.
WHOLE_CALLS: dict[Any, str] = {
    **{getattr(home, name): name for name in _METHODS for home in (torch, torch.Tensor)},
    torch.Tensor.contiguous: "contiguous",
    torch.Tensor.__getitem__: "getitem",
    torch.Tensor.__setitem__: "setitem",
    torch.nn.functional.pad: "pad",
    torch.channel_shuffle: "channel_shuffle",
}


def whole_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], convert: Callable[[Any], Any]
) -> tuple[str, Arguments]:
    """Translate a call such as `F.pad` or `x[i]` into one operation's name and arguments, or raise NotOurs.

    `convert` is applied to each argument, to replace a tensor by a record of its storage and layout.
    """
    op = WHOLE_CALLS[function]
    if op == "reshape" and args[1:] and all(map(is_integer, args[1:])):
        args = (args[0], args[1:])
    given = {**dict(zip(OPERATIONS[op].signature, args, strict=False)), **kwargs}
    arguments = {name: convert(value) for name, value in given.items()}
    if op in ("getitem", "setitem"):
        # PyTorch reads some lists as tuples, but never one of plain numbers.
        if isinstance(given["index"], list) and not all(isinstance(item, int) for item in given["index"]):
            raise NotOurs
        if not isinstance(given["index"], tuple):
            arguments["index"] = (arguments["index"],)
        _require_axes(arguments["index"])
        if op == "getitem" and any(isinstance(item, View | tuple) for item in arguments["index"]):
            op = "index"
    return op, arguments
