"""Cures for known defects in how TVM's importer promotes dtypes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.indexing import IMPORTER, with_arguments
from stridewise.backends.tvm.lazy import relax

_WITHOUT_BOOLS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "add", "multiply")


def _converted(importer: Any, operand: Any, dtype: Any) -> Any:
    """Convert a Relax tensor or a number to a Relax tensor of the given torch dtype."""
    name = str(dtype).removeprefix("torch.")
    if not isinstance(operand, relax.Expr):
        return relax.const(operand, name)
    if operand.ty.dtype == name:
        return operand
    return importer.block_builder.emit(relax.op.astype(operand, name))


def _examples(node: Any) -> list[Any]:
    """Return the arguments of a node of torch's graph: numbers, or tensors that hold no data."""
    return [getattr(argument, "meta", {}).get("val", argument) for argument in node.args]


def _promoting(importer: Any, convert: Any, is_mispromoted: Callable[[Any, Any], bool], node: Any) -> Any:
    """Import a binary operator's node with `convert`, first casting its tensors to PyTorch's result dtype.

    The cast is made only if `is_mispromoted` is true of the two operands, in either order.
    """
    first, second = examples = _examples(node)
    if not (is_mispromoted(first, second) or is_mispromoted(second, first)):
        return convert(node)
    dtype = torch.result_type(first, second)
    operands = zip(importer.retrieve_args(node), examples, strict=True)
    promoted = [_converted(importer, x, dtype) if torch.is_tensor(like) else x for x, like in operands]
    return convert(with_arguments(importer, node, *promoted))


@wrapping(f"{IMPORTER}._binary_op")
def promote_the_tensor_to_the_number(original: Any, importer: Any, *operators: Any) -> Any:
    """Casts a tensor to the result's dtype if a Python number changes that, as in `int_tensor * 0.5`."""

    def is_widened_by(tensor: Any, number: Any) -> bool:
        is_beside_a_number = torch.is_tensor(tensor) and isinstance(number, int | float)
        return bool(is_beside_a_number and torch.result_type(tensor, number) != tensor.dtype)

    return partial(_promoting, importer, original(importer, *operators), is_widened_by)


@wrapping(f"{IMPORTER}._binary_op")
def let_the_tensor_with_axes_decide(original: Any, importer: Any, *operators: Any) -> Any:
    """Casts a 0-d operand to the dtype of the other operand, if PyTorch's result has that dtype."""

    def gives_way_to(tensor: Any, other: Any) -> bool:
        if not (torch.is_tensor(tensor) and torch.is_tensor(other)):
            return False
        return bool(torch.result_type(tensor, other) != torch.promote_types(tensor.dtype, other.dtype))

    return partial(_promoting, importer, original(importer, *operators), gives_way_to)


def _with_operands_like_the_result(importer: Any, node: Any, places: tuple[int, ...]) -> Any:
    """Return a stand-in for a node of torch's graph, with these arguments cast to its result's dtype."""
    arguments, dtype = list(importer.retrieve_args(node)), node.meta["val"].dtype
    for place in places:
        if isinstance(arguments[place], list):
            arguments[place] = [_converted(importer, x, dtype) for x in arguments[place]]
        else:
            arguments[place] = _converted(importer, arguments[place], dtype)
    return with_arguments(importer, node, *arguments)


@wrapping(f"{IMPORTER}.create_convert_map")
def divide_integers_as_floats(original: Any, importer: Any) -> Any:
    """Converts the dividend of a true division of integers to the float dtype of the quotient."""
    converters = original(importer)

    def divide(node: Any) -> Any:
        if not torch.result_type(*_examples(node)).is_floating_point:
            node = _with_operands_like_the_result(importer, node, (0,))
        return converters["div.Tensor"](node)

    return converters | {"div.Tensor": divide}


@wrapping(f"{IMPORTER}.create_convert_map")
def convert_operands_to_the_dtype_of_the_result(original: Any, importer: Any) -> Any:
    """Casts the operands of cat, where and rounding division to the dtype of the result when importing."""
    converters = original(importer)
    places = {"cat.default": (0,), "where.self": (1, 2), "div.Tensor_mode": (0, 1)}

    def convert(name: str, node: Any) -> Any:
        return converters[name](_with_operands_like_the_result(importer, node, places[name]))

    return converters | {name: partial(convert, name) for name in places}


@contextmanager
def compute_with_bools_as_bytes() -> Iterator[None]:
    """Makes TVM compare, add and multiply bool tensors as integers, and convert each result back to bool."""

    @wrapping(*(f"tvm.relax.op:{name}" for name in _WITHOUT_BOOLS))
    def as_bytes(original: Any, *operands: Any) -> Any:
        if not all(map(_is_bool, operands)):
            return original(*operands)
        return relax.op.astype(original(*(relax.op.astype(x, "uint8") for x in operands)), "bool")

    @wrapping("tvm.relax.op:index_put")
    def as_integers(original: Any, data: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
        if not (accumulate and _is_bool(data) and _is_bool(values)):
            return original(data, indices, values, accumulate)
        emit = relax.BlockBuilder.current().emit  # other cures need the shapes, which only emitting works out
        data, values = (emit(relax.op.astype(x, "int32")) for x in (data, values))  # bytes could wrap to 0
        return relax.op.astype(original(data, indices, values, accumulate), "bool")

    with as_integers(), as_bytes():
        yield


def _is_bool(tensor: Any) -> bool:
    return str(getattr(tensor.ty, "dtype", None)) == "bool"
