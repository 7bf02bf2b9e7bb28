"""Restates operations of PyTorch's dispatcher as those of our table.

Arguments arrive under the names of the operator's schema, defaults included, with Views for tensors and
names for dtypes and memory formats.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stridewise.case import Ref, numpy_dtype
from stridewise.case.operations import OPERATIONS, Kind, Trait, names_with
from stridewise.models.events import Call, View, map_views

Arguments = dict[str, Any]
Results = tuple[View, ...]
Translator = Callable[[Arguments, Results], list[Call]]

_ANY_TENSOR = Ref("tensor")
# These say where a result lives, or how it is computed, and not what it is.
_IGNORED = ("layout", "device", "pin_memory", "non_blocking", "implicit", "sparse_grad")


class NotOurs(Exception):
    """Our table has no operation that takes these arguments."""


def checked_call(op: str, arguments: Mapping[str, Any], results: Results = ()) -> Call:
    """The call without its default arguments. Raises NotOurs unless the operation's signature takes it."""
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


def _renamed(op: str, names: Mapping[str, str], arguments: Arguments, results: Results) -> list[Call]:
    ours = {{"self": "input", **names}.get(name, name): value for name, value in arguments.items()}
    if OPERATIONS[op].has(Trait.JOINS):
        ours["input"], *others = ours.pop("tensors")
        ours["others"] = tuple(others)
    if OPERATIONS[op].has(Trait.FOR_EACH):
        ours["input"], *others = ours["input"]
        ours["others"] = tuple(others)
    if "out" not in ours:
        return [checked_call(op, ours, results)]
    out = ours.pop("out")
    # PyTorch resizes an `out` of another shape.
    if f"{op}_out" not in OPERATIONS or (out,) != results:
        raise NotOurs
    return [checked_call(f"{op}_out", {**ours, "first": ours["input"], "input": out})]


def _as(op: str, **names: str) -> Translator:
    """The translator for an operator that is our `op`, once its arguments have these other names."""
    return partial(_renamed, op, names)


def _slice(arguments: Arguments, results: Results) -> list[Call]:
    tensor, start, end, step = (arguments[name] for name in ("self", "start", "end", "step"))
    dim = arguments["dim"] % len(tensor.shape)
    if end is not None and end >= tensor.shape[dim]:
        end = None
    index = (*(slice(None),) * dim, slice(start or None, end, None if step == 1 else step))
    return [checked_call("getitem", {"input": tensor, "index": index}, results)]


def _view(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("view_dtype" if "dtype" in arguments else "view", {"size": "shape"}, arguments, results)


def _t_in_place(arguments: Arguments, results: Results) -> list[Call]:
    return [checked_call("transpose_", {"input": arguments["self"], "dim0": 0, "dim1": -1}, results)]


def _resize(arguments: Arguments, results: Results) -> list[Call]:
    (result,) = results
    needed = (result.offset + math.prod(result.shape)) * numpy_dtype(result.dtype).itemsize
    if needed > result.memory.byte_count:  # it allocates, and what then lies in the storage is undefined
        raise NotOurs
    return _renamed("resize_", {"size": "shape"}, arguments, results)


def _to_copy(arguments: Arguments, results: Results) -> list[Call]:
    keeps_dtype = results[0].dtype == arguments["self"].dtype
    return _renamed("to", {}, {**arguments, "copy": keeps_dtype}, results)


def _rsub(arguments: Arguments, results: Results) -> list[Call]:
    if arguments.pop("alpha") != 1:
        raise NotOurs
    return _renamed("rsub", {}, arguments, results)


def _div(arguments: Arguments, results: Results) -> list[Call]:
    if arguments.get("rounding_mode") == "floor":
        return _renamed("floor_divide", {}, {**arguments, "rounding_mode": None}, results)
    return _renamed("div", {}, arguments, results)


def _roll(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("roll", {}, {**arguments, "dims": arguments["dims"] or None}, results)


def _pad(mode: str, arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("pad", {"padding": "pad"}, {**arguments, "mode": mode}, results)


def _with_slices(indices: tuple[View | None, ...]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index(arguments: Arguments, results: Results) -> list[Call]:
    index = _with_slices(arguments.pop("indices"))
    # In square brackets, a tensor without axes counts as an integer, and would give a view.
    if any(isinstance(item, View) and not item.shape for item in index):
        raise NotOurs
    return _renamed("index", {}, {**arguments, "index": index}, results)


def _index_put_in_place(arguments: Arguments, results: Results) -> list[Call]:
    arguments.pop("unsafe", None)
    if None not in arguments["indices"] or arguments["accumulate"]:
        return _renamed("index_put_", {}, arguments, results)
    index = _with_slices(arguments["indices"])
    return [
        checked_call("setitem", {"input": arguments["self"], "index": index, "value": arguments["values"]})
    ]


def _index_put(arguments: Arguments, results: Results) -> list[Call]:
    copy = checked_call("clone", {"input": arguments["self"]}, results)
    return [copy, *_index_put_in_place({**arguments, "self": results[0]}, ())]


def _per_axis(values: tuple[int, ...] | int, rank: int) -> tuple[int, ...]:
    """The dispatcher lets one number stand for all axes."""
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
    return _renamed(op, {}, arguments, results[:1])


def _filled(value: int | None, arguments: Arguments, results: Results) -> list[Call]:
    """A tensor of one value. Memory that was never set gets zeros, since a Case has no undefined elements."""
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
    return _renamed("full_like", {}, {"fill_value": value, **arguments}, results)


def _arange(arguments: Arguments, results: Results) -> list[Call]:
    ours = {"start": 0, **arguments, "dtype": results[0].dtype}
    return _renamed("arange", {}, ours, results)


def _eye(arguments: Arguments, results: Results) -> list[Call]:
    return _renamed("eye", {}, {"m": arguments["n"], **arguments, "dtype": results[0].dtype}, results)


# By the operator's name in the namespace aten. Where no entry says otherwise, it is ours of that name.
TRANSLATORS: dict[str, Translator] = {
    **{name: _as(name) for name, operation in OPERATIONS.items() if operation.kind is not Kind.FUNCTION},
    **{f"_{name}": _as(name, scalar="other") for name in names_with(Trait.FOR_EACH)},
    "slice": _slice,
    "select": _as("select", index="position"),
    "select_scatter": _as("select_scatter", index="position"),
    "view": _view,
    "_unsafe_view": _view,
    "expand": _as("expand", size="shape"),
    "unfold": _as("tensor_unfold"),
    "as_strided": _as("as_strided", size="shape", stride="strides"),
    "as_strided_": _as("as_strided_", size="shape", stride="strides"),
    "split_with_sizes": _as("split", split_sizes="split_size"),
    "unsafe_split": _as("split"),
    "t_": _t_in_place,
    "resize_": _resize,
    "_to_copy": _to_copy,
    "rsub": _rsub,
    "div": _div,
    "clamp_min": _as("clamp"),
    "clamp_max": _as("clamp"),
    "clamp_min_": _as("clamp_"),
    "clamp_max_": _as("clamp_"),
    "roll": _roll,
    "scatter": _as("scatter", value="src"),
    "scatter_": _as("scatter_", value="src"),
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
    **dict.fromkeys(("zeros", "new_zeros", "empty", "new_empty"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "new_ones"), partial(_filled, 1)),
    **dict.fromkeys(("full", "new_full", "scalar_tensor"), partial(_filled, None)),
    **dict.fromkeys(("zeros_like", "empty_like"), partial(_filled_like, 0)),
    "ones_like": partial(_filled_like, 1),
    "full_like": partial(_filled_like, None),
    "arange": _arange,
    "eye": _eye,
}
