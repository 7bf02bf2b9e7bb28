"""Translates the operators of PyTorch's dispatcher into the operations that a Case can hold.

Arguments arrive under the names of the operator's schema, defaults included, with Views for tensors and names
for dtypes and memory formats.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from stridewise.case import Ref, numpy_dtype
from stridewise.case.arguments import is_integer
from stridewise.case.operations import OPERATIONS, Kind, Trait, names_with
from stridewise.models.events import Call, View, map_views

Arguments = dict[str, Any]
Results = tuple[View, ...]
Translator = Callable[[Arguments, Results], list[Call]]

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


def checked_call(op: str, arguments: Mapping[str, Any], results: Results = ()) -> Call:
    """Make a Call without its default arguments, or raise NotOurs if the operation does not take them."""
    operation, given = OPERATIONS[op], {}
    for name, value in arguments.items():
        if value is None or name in _IGNORED:
            continue
        argument = operation.signature.get(name)
        if argument is None or not argument.accepts(map_views(value, lambda view: _ANY_TENSOR)):
            raise NotOurs
        if argument.required or type(value) is not type(argument.default) or value != argument.default:
            given[name] = value
    lacking = set(operation.required) - set(given)
    if lacking and not (operation.has(Trait.CREATES) and lacking == {"input"}):
        raise NotOurs
    if operation.kind is Kind.WRITE:
        results = ()
    call = Call(op, {name: given[name] for name in operation.signature if name in given}, results)
    # A buffer of a Case holds either a storage's elements or their negatives.
    negated = {view.memory for view in call.operands if view.is_negated}
    if negated and any(view.memory in negated and not view.is_negated for view in call.operands):
        raise NotOurs
    return call


def _renamed(op: str, arguments: Arguments, results: Results) -> list[Call]:
    """Translate an operator that differs from the operation `op` only in the names of its arguments."""
    operation = OPERATIONS[op]
    ours = {operation.own_name(name, _RENAMED): value for name, value in arguments.items()}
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


def _slice(arguments: Arguments, results: Results) -> list[Call]:
    tensor, start, end, step = (arguments[name] for name in ("self", "start", "end", "step"))
    dim = arguments["dim"] % len(tensor.shape)
    if end is not None and end >= tensor.shape[dim]:
        end = None
    index = (*(slice(None),) * dim, slice(start or None, end, None if step == 1 else step))
    return [checked_call("getitem", {"input": tensor, "index": index}, results)]


def _view(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("view_dtype" if "dtype" in arguments else "view", arguments, results)


def _t_in_place(arguments: Arguments, results: Results) -> list[Call]:
    return [checked_call("transpose_", {"input": arguments["self"], "dim0": 0, "dim1": -1}, results)]


def _resize(arguments: Arguments, results: Results) -> list[Call]:
    (result,) = results
    needed = (result.offset + math.prod(result.shape)) * numpy_dtype(result.dtype).itemsize
    if needed > result.memory.byte_count:  # it allocates, and what then lies in the storage is undefined
        raise NotOurs
    return _renamed("resize_", arguments, results)


def _to_copy(arguments: Arguments, results: Results) -> list[Call]:
    keeps_dtype = results[0].dtype == arguments["self"].dtype
    return _renamed("to", {**arguments, "copy": keeps_dtype}, results)


def _rsub(arguments: Arguments, results: Results) -> list[Call]:
    if arguments.pop("alpha") != 1:
        raise NotOurs
    return _renamed("rsub", arguments, results)


def _div(arguments: Arguments, results: Results) -> list[Call]:
    if arguments.get("rounding_mode") == "floor":
        return _renamed("floor_divide", {**arguments, "rounding_mode": None}, results)
    return _renamed("div", arguments, results)


def _roll(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("roll", {**arguments, "dims": arguments["dims"] or None}, results)


def _pad(mode: str, arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("pad", {**arguments, "mode": mode}, results)


def _with_slices(indices: tuple[View | None, ...]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index(arguments: Arguments, results: Results) -> list[Call]:
    index = _with_slices(arguments.pop("indices"))
    # In square brackets, a tensor without axes counts as an integer, and would give a view.
    if any(isinstance(item, View) and not item.shape for item in index):
        raise NotOurs
    return _renamed("index", {**arguments, "index": index}, results)


def _index_put_in_place(arguments: Arguments, results: Results) -> list[Call]:
    arguments.pop("unsafe", None)
    if None not in arguments["indices"] or arguments["accumulate"]:
        return _renamed("index_put_", arguments, results)
    index = _with_slices(arguments["indices"])
    return [
        checked_call("setitem", {"input": arguments["self"], "index": index, "value": arguments["values"]})
    ]


def _index_put(arguments: Arguments, results: Results) -> list[Call]:
    copy = checked_call("clone", {"input": arguments["self"]}, results)
    return [copy, *_index_put_in_place({**arguments, "self": results[0]}, ())]


def _per_axis(values: tuple[int, ...] | int, rank: int) -> tuple[int, ...]:
    """Return one value for each spatial axis, where the dispatcher lets one number stand for all."""
    listed = (values,) if isinstance(values, int) else values
    return listed * rank if len(listed) == 1 else listed


def _convolution(arguments: Arguments, results: Results) -> list[Call]:
    rank, transposed = len(arguments["weight"].shape) - 2, arguments["transposed"]
    spatial = ("stride", "padding", "dilation", *(("output_padding",) if transposed else ()))
    ours = {name: arguments[name] for name in ("input", "weight", "bias", "groups")}
    ours |= {name: _per_axis(arguments[name], rank) for name in spatial}
    return [checked_call("conv_transpose" if transposed else "conv", ours, results)]


def _windowed(op: str, rank: int, arguments: Arguments, results: Results) -> list[Call]:
    for name in ("kernel_size", "output_size", "stride", "padding", "dilation"):
        if name in arguments:
            arguments[name] = _per_axis(arguments[name], rank) or None
    # The positions of the maxima, which come second, are no part of our pool.
    return _renamed(op, arguments, results[:1])


def _product(arguments: Arguments, results: Results) -> list[Call]:
    operands = list(arguments.values())
    # A layer's weights would make each Case as large as the model, and join all its layers into one.
    if len(operands) != 2 or any(view.memory.is_parameter for view in operands):
        raise NotOurs
    return [checked_call("matmul", {"input": operands[0], "other": operands[1]}, results)]


def _filled(value: int | None, arguments: Arguments, results: Results) -> list[Call]:
    """Translate zeros, ones, full or empty. The last gives zeros, as a Case has no undefined elements."""
    (result,) = results
    if "out" in arguments or arguments.get("memory_format") not in (None, "contiguous_format"):
        raise NotOurs
    fill = arguments.get("fill_value", arguments.get("s", value))
    return [
        checked_call("new_full", {"shape": result.shape, "fill_value": fill, "dtype": result.dtype}, results)
    ]


def _filled_like(value: int | None, arguments: Arguments, results: Results) -> list[Call]:
    keeps_format = arguments["memory_format"] in (None, "preserve_format")
    if value == 0 and keeps_format and results[0].dtype == arguments["self"].dtype:
        return [checked_call("zeros_like", {"input": arguments["self"]}, results)]
    return _renamed("full_like", {"fill_value": value, **arguments}, results)


def _arange(arguments: Arguments, results: Results) -> list[Call]:
    ours = {"start": 0, **arguments, "dtype": results[0].dtype}
    return _renamed("arange", ours, results)


def _eye(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("eye", {"m": arguments["n"], **arguments, "dtype": results[0].dtype}, results)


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
    "t_": _t_in_place,
    "resize_": _resize,
    "_to_copy": _to_copy,
    "rsub": _rsub,
    "div": _div,
    "roll": _roll,
    "index": _index,
    "index_put": _index_put,
    "index_put_": _index_put_in_place,
    "_index_put_impl_": _index_put_in_place,
    "constant_pad_nd": partial(_pad, "constant"),
    **{f"reflection_pad{rank}d": partial(_pad, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad, "replicate") for rank in (1, 2, 3)},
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


def index_as_tuple(index: Any) -> tuple[Any, ...]:
    """Return the `index` of `x[index]` as a tuple, or raise NotOurs for a list that may mean a tuple."""
    if isinstance(index, tuple):
        return index
    # PyTorch reads some lists as tuples, but never one of plain numbers.
    if isinstance(index, list) and not all(isinstance(item, int) for item in index):
        raise NotOurs
    return (index,)


def whole_call(op: str, args: tuple[Any, ...], keywords: Arguments, results: Results) -> Call:
    """Translate a call of a torch function in WHOLE_CALLS into one operation, or raise NotOurs."""
    if op == "reshape" and args[1:] and all(map(is_integer, args[1:])):
        args = (args[0], args[1:])
    if op in ("getitem", "setitem"):
        # The dispatcher sees the number that PyTorch takes out of a tensor without axes.
        if any(isinstance(item, View) and not item.shape for item in args[1]):
            raise NotOurs
        if op == "getitem" and any(isinstance(item, View | tuple) for item in args[1]):
            op = "index"
    arguments = {**dict(zip(OPERATIONS[op].signature, args, strict=False)), **keywords}
    call = checked_call(op, arguments, results)
    # Autocast converts the operand of some.
    if any(result.dtype != call.arguments["input"].dtype for result in results):
        raise NotOurs
    return call
