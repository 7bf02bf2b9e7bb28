"""Defines oracle.Tensor. Most of its methods are generated from `OPERATIONS`; the rest are written here."""

import operator
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any, NoReturn, cast

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.printing import python_numbers
from stridewise.case.strides import Sizes, is_contiguous
from stridewise.oracle.arrays.foreign import is_torch_tensor
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.calling import (
    argument,
    bind,
    copy_of,
    loose_sizes,
    modelled_options,
    parameters_of,
    plain,
    referred,
    require_modelled,
    scope_error,
)
from stridewise.oracle.frontend.element_type import ElementType
from stridewise.oracle.frontend.shorthands import Shorthands
from stridewise.oracle.frontend.step_log import active_log, captured
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.strided import geometry
from stridewise.oracle.strided.storage import Strided

_UFUNCS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
}


def apply(op: str, /, **given: Any) -> Any:
    """Run the operation `op` on the keyword arguments `given`, and log it as a step if a trace is running."""
    operation = OPERATIONS[op]
    given = captured(given)
    arguments = {name: argument(name, value) for name, value in given.items()}
    for name, value in arguments.items():
        require_modelled(op, name, value)
    log = active_log.get()
    named = {name: referred(log, given[name], value) for name, value in arguments.items()} if log else {}
    results = dispatch(op, {**operation.defaults, **arguments})
    if log:
        # What contiguous() hands back unchanged gets a name of its own, as it does in a frontend's graph.
        tensors = tuple(map(Tensor, results))
        log.add_step(op, named, tensors)
    else:
        tensors = tuple(given["input"] if each is arguments["input"] else Tensor(each) for each in results)
    if operation.in_place:
        return given["input"]
    return tensors if operation.has(Trait.SEVERAL_RESULTS) else tensors[0]


def apply_as_called(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run the operation `op`, with the positional and keyword arguments that it takes in PyTorch."""
    return apply(op, **bind(op, args, kwargs))


def _described(method: Any, op: str, *more: Parameter) -> Callable[..., Any]:
    """Return `method` with the name, docstring and signature of operation `op`, plus parameters `more`."""
    method.__name__, method.__doc__ = op, OPERATIONS[op].meaning
    method.__signature__ = Signature([*parameters_of(op, "self"), *more])
    return cast(Callable[..., Any], method)


def _method(op: str) -> Callable[..., Any]:
    def method(self: "Tensor", *args: Any, **kwargs: Any) -> Any:
        return apply_as_called(op, self, *args, **kwargs)

    return _described(method, op)


def _scattering(assigning: str, adding: str) -> Callable[..., Any]:
    """Make a scatter method that runs the operation `assigning`, or `adding` if given `reduce="add"`."""

    def scatter(self: "Tensor", *args: Any, reduce: str | None = None, **kwargs: Any) -> Any:
        if reduce not in (None, "add"):
            raise scope_error(f"scatter with reduce={reduce!r}")
        given = bind(assigning, (self, *args), kwargs)
        if reduce and isinstance(given["src"], int | float):
            given["src"] = self.new_full(given["index"].shape, given["src"])
        return apply(adding if reduce else assigning, **given)

    return _described(scatter, assigning, Parameter("reduce", Parameter.KEYWORD_ONLY, default=None))


def out_of_scope(what: str) -> Callable[..., NoReturn]:
    """Make a method, such as `__abs__`, that only raises UnsupportedOperation: the oracle lacks `what`."""

    def refuse(*args: Any) -> NoReturn:
        raise scope_error(what)

    return refuse


def _index(index: Any) -> tuple[Any, ...]:
    items = index if isinstance(index, tuple) else (index,)
    if any(isinstance(item, bool) for item in items):
        raise scope_error("indexing with True or False")
    return items


class _Device(str):
    """The oracle's only device, the CPU. It can be used like the string "cpu" and like a torch.device."""

    type = "cpu"

    def __eq__(self, other: object) -> bool:
        return str(other) == self.type

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Tensor(Shorthands):
    """A view on a storage, with PyTorch's methods and semantics. Make one with `oracle.tensor`."""

    device = _Device("cpu")
    is_cuda = requires_grad = False

    @property
    def shape(self) -> Sizes:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def dtype(self) -> ElementType:
        return ElementType(self._value.dtype)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._value.count

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self._value.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[geometry.wrap_dim(dim, self.ndim)]

    def stride(self, dim: int | None = None) -> Any:
        return self._value.strides if dim is None else self._value.strides[geometry.wrap_dim(dim, self.ndim)]

    def storage_offset(self) -> int:
        return self._value.offset

    def is_contiguous(self, memory_format: Any = "contiguous_format") -> bool:
        return is_contiguous(*self._value.geometry, argument("memory_format", memory_format))

    def shares_storage(self, other: "Tensor") -> bool:
        return self._value.storage is other._value.storage

    def _data(self, reader: str) -> Array:
        if active_log.get():
            raise UnsupportedOperation(f"{reader} takes data out of the program, which a trace cannot follow")
        return self._value.array

    def numpy(self) -> Array:
        """Return the elements as an array that shares the tensor's memory."""
        return self._data("numpy()")

    def tolist(self) -> Any:
        return python_numbers(self._data("tolist()"))

    def item(self) -> Any:
        return python_numbers(self._data("item()").reshape(()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._data("conversion to a NumPy array"), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._data("bool()"))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[position] for position in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        value = self._value
        values = np.array2string(value.array, separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={value.dtype}, strides={value.strides}, offset={value.offset})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Compute `array + tensor`, and likewise -, * and /, when a NumPy array is the left operand."""
        if ufunc not in _UFUNCS or method != "__call__" or options:
            raise scope_error(f"numpy.{ufunc.__name__}")
        first, second = inputs
        return _UFUNCS[ufunc](_as_tensor(first), second)

    def __getitem__(self, index: Any) -> Any:
        items = captured(_index(index))
        copies = any(isinstance(plain(item), Strided | tuple) for item in items)
        return apply("index" if copies else "getitem", input=self, index=items)

    def __setitem__(self, index: Any, value: Any) -> None:
        apply("setitem", input=self, index=_index(index), value=value)

    def view(self, *shape: Any, dtype: Any = None, size: Any = None) -> Any:
        if len(shape) == 1 and not isinstance(shape[0], int | np.integer | list | tuple):
            dtype = shape[0]
        if dtype is not None:
            return apply("view_dtype", input=self, dtype=dtype)
        return apply("view", input=self, shape=loose_sizes(shape) if size is None else size)

    def to(self, target: Any = None, /, dtype: Any = None, **options: Any) -> Any:
        """Convert to a dtype or memory format. `target` is a dtype, a tensor to take it from, or "cpu"."""
        if isinstance(dtype, bool):  # to(dtype, non_blocking)
            dtype = None
        if isinstance(target, Tensor) or is_torch_tensor(target):
            dtype = target.dtype
        elif target is not None and str(target) != self.device:
            dtype = target
        return apply("to", input=self, dtype=dtype, **modelled_options(options))

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Any:
        if rounding_mode not in (None, "floor"):
            raise scope_error(f"div with the rounding_mode {rounding_mode!r}")
        return apply("floor_divide" if rounding_mode else "div", input=self, other=other)

    scatter, scatter_ = _scattering("scatter", "scatter_add"), _scattering("scatter_", "scatter_add_")

    def new_full(self, size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Any:
        options = modelled_options({"dtype": dtype, **options})
        return apply("new_full", input=self, shape=size, fill_value=fill_value, **options)

    def new_tensor(self, data: Any, dtype: Any = None, **options: Any) -> Any:
        if options := modelled_options(options):
            raise scope_error(f"new_tensor with {options}")
        return tensor(data, dtype or self.dtype)

    divide = true_divide = div
    multiply, subtract, negative = _method("mul"), _method("sub"), _method("neg")
    swapdims = _method("transpose")
    moveaxis, broadcast_to, split_with_sizes = _method("movedim"), _method("expand"), _method("split")
    __pos__ = Shorthands.positive
    clip, clip_ = _method("clamp"), _method("clamp_")
    __add__ = __radd__ = _method("add")
    __mul__ = __rmul__ = _method("mul")
    __sub__, __truediv__, __neg__ = _method("sub"), _method("div"), _method("neg")
    __gt__, __ge__, __lt__, __le__ = _method("gt"), _method("ge"), _method("lt"), _method("le")
    __iadd__, __isub__ = _method("add_"), _method("sub_")
    __imul__, __itruediv__ = _method("mul_"), _method("div_")
    __rsub__, __matmul__ = _method("rsub"), _method("matmul")

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.eq(other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.ne(other)

    def __rtruediv__(self, other: Any) -> Any:
        return Tensor(copy_of(other, self.dtype if self.dtype.is_floating_point else None)).div(self)

    def __floordiv__(self, other: Any) -> Any:
        return self.floor_divide(other)

    def __mod__(self, other: Any) -> Any:
        return self.remainder(other)

    def __ifloordiv__(self, other: Any) -> Any:
        return self.copy_(self // other)

    def __imod__(self, other: Any) -> Any:
        return self.copy_(self % other)

    def __invert__(self) -> Any:
        return self._as_mask("~").eq(False)

    def __and__(self, other: Any) -> Any:
        return self._as_mask("&").mul(_as_tensor(other)._as_mask("&"))

    def __or__(self, other: Any) -> Any:
        return self._as_mask("|").add(_as_tensor(other)._as_mask("|"))

    __rand__, __ror__ = __and__, __or__

    def _as_mask(self, symbol: str) -> "Tensor":
        if self._value.dtype != "bool":
            raise scope_error(f"{symbol} on {self.dtype}")
        return self

    def copy_(self, src: Any, non_blocking: bool = False) -> Any:
        return apply("copy_", input=self, src=np.asarray(src) if isinstance(src, int | float) else src)

    def __rmatmul__(self, other: Any) -> Any:
        return _as_tensor(other) @ self

    __pow__ = __rpow__ = out_of_scope("pow (**)")
    __rfloordiv__ = out_of_scope("a number // a tensor")
    __rmod__ = out_of_scope("a number % a tensor")
    __abs__ = out_of_scope("abs")
    # Left out, these would fall back on & and |, and the write would be lost.
    __iand__ = out_of_scope("&=")
    __ior__ = out_of_scope("|=")


for _operation in OPERATIONS.values():
    if not _operation.has(Trait.NO_METHOD) and _operation.torch_name not in vars(Tensor):
        setattr(Tensor, _operation.torch_name, _method(_operation.name))


def tensor(data: Any, dtype: Any = None) -> Tensor:
    """Make a tensor that owns a contiguous copy of `data`. As in PyTorch, Python floats become float32."""
    data = captured(data)
    if isinstance(data, Tensor):
        return cast(Tensor, data.to(dtype, memory_format="contiguous_format", copy=True))
    made = Tensor(copy_of(data, dtype))
    # In a trace the data become an input, which a write to this fresh tensor must not reach.
    return cast(Tensor, made.clone()) if active_log.get() else made


def _as_tensor(data: Any) -> Tensor:
    data = captured(data)
    return data if isinstance(data, Tensor) else Tensor(copy_of(data))
