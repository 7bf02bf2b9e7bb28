"""oracle.Tensor: PyTorch's methods and operators, each a thin spelling of one modelled operation."""

import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.printing import python_numbers
from stridewise.case.strides import Sizes, is_contiguous
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.calling import argument, copy_of, plain, run_step
from stridewise.oracle.frontend.element_type import ElementType
from stridewise.oracle.frontend.recording import Handle, active_recorder
from stridewise.oracle.strided import geometry
from stridewise.oracle.strided.storage import Strided

# PyTorch's keywords that a Step spells differently.
_KEYWORDS = {
    "index": "position",
    "size": "shape",
    "stride": "strides",
    "split_size_or_sections": "split_size",
}
_UFUNCS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
}


def apply(op: str, input: Any, /, **given: Any) -> Any:
    """Run one operation, and record it if a function is being traced."""
    results = run_step(op, {"input": input, **given}, Tensor)
    return results if OPERATIONS[op].has(Trait.SEVERAL_RESULTS) else results[0] if results else input


def _method(op: str) -> Callable[..., Any]:
    operation = OPERATIONS[op]
    parameters = (*operation.required[1:], *operation.defaults)

    def method(self: "Tensor", *args: Any, **kwargs: Any) -> Any:
        renamed = {name if name in parameters else _KEYWORDS.get(name, name): v for name, v in kwargs.items()}
        given = {**dict(zip(parameters, args, strict=False)), **renamed}
        if len(given) != len(args) + len(kwargs) or not set(operation.required[1:]) <= set(given):
            raise TypeError(f"{op}() takes ({', '.join(parameters)})")
        return apply(op, self, **given)

    method.__name__ = op
    method.__doc__ = f"Takes ({', '.join(parameters)}), as in PyTorch."
    return method


def _tensor_method(op: str) -> Callable[..., "Tensor"]:
    return _method(op)


def _sizes_method(op: str) -> Callable[..., "Tensor"]:
    """For methods that take their sizes either one by one or as a sequence."""
    method = _tensor_method(op)
    return lambda self, *sizes, **named: method(self, **named) if named else method(self, _sizes(sizes))


def _sizes(sizes: Sequence[Any]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes


def _outside_model(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperation(f"{name} is outside the model; docs/tensor.md lists what is inside")

    return refuse


def _index(index: Any) -> tuple[Any, ...]:
    items = index if isinstance(index, tuple) else (index,)
    if any(isinstance(item, bool) for item in items):
        _outside_model("indexing with True or False")()
    return items


class Tensor(Handle):
    """A storage, an offset, a shape and strides. Make one with `oracle.tensor`."""

    device = "cpu"

    @property
    def shape(self) -> Sizes:
        return self._value.shape

    @property
    def ndim(self) -> builtins.int:
        return self._value.rank

    @property
    def dtype(self) -> ElementType:
        return ElementType(self._value.dtype)

    def dim(self) -> builtins.int:
        return self.ndim

    def numel(self) -> builtins.int:
        return self._value.count

    def size(self, dim: builtins.int | None = None) -> Any:
        return self.shape if dim is None else self.shape[geometry.wrap_dim(dim, self.ndim)]

    def stride(self, dim: builtins.int | None = None) -> Any:
        return self._value.strides if dim is None else self._value.strides[geometry.wrap_dim(dim, self.ndim)]

    def storage_offset(self) -> builtins.int:
        return self._value.offset

    def is_contiguous(self, memory_format: Any = "contiguous_format") -> builtins.bool:
        return is_contiguous(*self._value.geometry, argument("memory_format", memory_format))

    def shares_storage(self, other: "Tensor") -> builtins.bool:
        return self._value.storage is other._value.storage

    def _data(self, reader: str) -> Array:
        if active_recorder.get():
            raise UnsupportedOperation(f"{reader} takes data out of the program, which a trace cannot follow")
        return self._value.array

    def numpy(self) -> Array:
        """The elements, sharing the tensor's memory."""
        return self._data("numpy()")

    def tolist(self) -> Any:
        return python_numbers(self._data("tolist()"))

    def item(self) -> Any:
        return python_numbers(self._data("item()").reshape(()))

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self._data("conversion to a NumPy array"), dtype, copy=copy)

    def __bool__(self) -> builtins.bool:
        return bool(self._data("bool()"))

    def __float__(self) -> builtins.float:
        return float(self.item())

    def __int__(self) -> builtins.int:
        return int(self.item())

    def __len__(self) -> builtins.int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[position] for position in range(len(self)))

    def __hash__(self) -> builtins.int:
        return id(self)

    def __repr__(self) -> str:
        value = self._value
        values = np.array2string(value.array, separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={value.dtype}, strides={value.strides}, offset={value.offset})"

    def __getattr__(self, name: str) -> NoReturn:
        _outside_model(f"Tensor.{name}")()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's side of `array + tensor`."""
        if ufunc not in _UFUNCS or method != "__call__" or options:
            _outside_model(f"numpy.{ufunc.__name__}")()
        first, second = inputs
        return _UFUNCS[ufunc](_as_tensor(first), second)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from stridewise.oracle.frontend.functional import call_torch_function

        return call_torch_function(function, args, kwargs or {})

    def __getitem__(self, index: Any) -> "Tensor":
        items = _index(index)
        copies = any(isinstance(plain(item), Strided | tuple) for item in items)
        return _tensor_method("index" if copies else "getitem")(self, items)

    def __setitem__(self, index: Any, value: Any) -> None:
        apply("setitem", self, index=_index(index), value=value)

    select = _tensor_method("select")
    narrow = _tensor_method("narrow")
    transpose = swapaxes = _tensor_method("transpose")
    t = _tensor_method("t")
    permute = _sizes_method("permute")
    reshape = _sizes_method("reshape")
    expand = broadcast_to = _sizes_method("expand")
    flatten = _tensor_method("flatten")
    squeeze = _tensor_method("squeeze")
    unsqueeze = _tensor_method("unsqueeze")
    diagonal = _tensor_method("diagonal")
    unfold = _tensor_method("tensor_unfold")
    split: Callable[..., tuple["Tensor", ...]] = _method("split")
    chunk: Callable[..., tuple["Tensor", ...]] = _method("chunk")
    as_strided = _tensor_method("as_strided")
    contiguous = _tensor_method("contiguous")

    def view(self, *shape: Any, dtype: Any = None, size: Any = None) -> "Tensor":
        if len(shape) == 1 and not isinstance(shape[0], int | np.integer | list | tuple):
            dtype = shape[0]
        if dtype is not None:
            return _tensor_method("view_dtype")(self, dtype)
        return _tensor_method("view")(self, _sizes(shape) if size is None else size)

    def to(self, target: Any = None, /, dtype: Any = None, **options: Any) -> "Tensor":
        """`target` is a dtype, a tensor that has the dtype, or the CPU."""
        if isinstance(target, Tensor):
            dtype = target.dtype
        elif target is not None and str(target) != self.device:
            dtype = target
        if str(options.get("device")) == self.device:
            del options["device"]
        return _tensor_method("to")(self, dtype, **options)

    def cpu(self) -> "Tensor":
        return self

    def float(self) -> "Tensor":
        return self.to("float32")

    def double(self) -> "Tensor":
        return self.to("float64")

    def half(self) -> "Tensor":
        return self.to("float16")

    def int(self) -> "Tensor":
        return self.to("int32")

    def long(self) -> "Tensor":
        return self.to("int64")

    def bool(self) -> "Tensor":
        return self.to("bool")

    @property
    def T(self) -> "Tensor":
        return self.permute(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> "Tensor":
        return self.transpose(-2, -1)

    def detach(self) -> "Tensor":
        return self[...]

    def view_as(self, other: "Tensor") -> "Tensor":
        return self.view(other.shape)

    def reshape_as(self, other: "Tensor") -> "Tensor":
        return self.reshape(other.shape)

    def expand_as(self, other: "Tensor") -> "Tensor":
        return self.expand(other.shape)

    def unbind(self, dim: builtins.int = 0) -> tuple["Tensor", ...]:
        return tuple(self.select(dim, position) for position in range(self.size(dim)))

    def new_zeros(self, *size: Any) -> "Tensor":
        return tensor(np.zeros(_sizes(size), self.dtype))

    clone = _tensor_method("clone")
    flip = _sizes_method("flip")
    masked_fill = _tensor_method("masked_fill")
    slice_scatter = _tensor_method("slice_scatter")
    select_scatter = _tensor_method("select_scatter")
    diagonal_scatter = _tensor_method("diagonal_scatter")
    clamp = clip = _tensor_method("clamp")
    relu = _tensor_method("relu")
    neg = __neg__ = _tensor_method("neg")
    add = __add__ = __radd__ = _tensor_method("add")
    sub = __sub__ = _tensor_method("sub")
    __rsub__ = _tensor_method("rsub")
    mul = __mul__ = __rmul__ = _tensor_method("mul")
    div = __truediv__ = _tensor_method("div")
    gt = __gt__ = _tensor_method("gt")
    ge = __ge__ = _tensor_method("ge")
    lt = __lt__ = _tensor_method("lt")
    le = __le__ = _tensor_method("le")
    eq = _tensor_method("eq")
    ne = _tensor_method("ne")

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.eq(other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.ne(other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return Tensor(copy_of(other, self.dtype if self.dtype.is_floating_point else None)).div(self)

    def __invert__(self) -> "Tensor":
        return _tensor_method("eq")(self._as_mask("~"), False)

    def __and__(self, other: Any) -> "Tensor":
        return self._as_mask("&").mul(_as_tensor(other)._as_mask("&"))

    def __or__(self, other: Any) -> "Tensor":
        return self._as_mask("|").add(_as_tensor(other)._as_mask("|"))

    __rand__, __ror__ = __and__, __or__

    def _as_mask(self, symbol: str) -> "Tensor":
        if self._value.dtype != "bool":
            _outside_model(f"{symbol} on {self.dtype}")()
        return self

    def copy_(self, src: Any, non_blocking: builtins.bool = False) -> "Tensor":
        return _tensor_method("copy_")(self, np.asarray(src) if isinstance(src, int | float) else src)

    fill_ = _tensor_method("fill_")
    zero_ = _tensor_method("zero_")
    add_ = __iadd__ = _tensor_method("add_")
    sub_ = __isub__ = _tensor_method("sub_")
    mul_ = __imul__ = _tensor_method("mul_")
    div_ = __itruediv__ = _tensor_method("div_")
    clamp_ = clip_ = _tensor_method("clamp_")
    relu_ = _tensor_method("relu_")
    masked_fill_ = _tensor_method("masked_fill_")
    index_put_ = _tensor_method("index_put_")
    transpose_ = _tensor_method("transpose_")
    squeeze_ = _tensor_method("squeeze_")
    unsqueeze_ = _tensor_method("unsqueeze_")

    __matmul__ = __rmatmul__ = _outside_model("matmul (@)")
    __pow__ = __rpow__ = _outside_model("pow (**)")
    __floordiv__ = __rfloordiv__ = _outside_model("floor_divide (//)")
    __mod__ = __rmod__ = _outside_model("remainder (%)")
    __abs__ = _outside_model("abs")
    # Left out, these would fall back on & and |, and the write would be lost.
    __iand__ = _outside_model("&=")
    __ior__ = _outside_model("|=")


def tensor(data: Any, dtype: Any = None) -> Tensor:
    """A tensor that owns a contiguous copy of `data`. As in PyTorch, Python floats become float32."""
    if isinstance(data, Tensor):
        return data.to(dtype, memory_format="contiguous_format", copy=True)
    made = Tensor(copy_of(data, dtype))
    # In a trace its data become an input, which a write to this fresh tensor must not reach.
    return made.clone() if active_recorder.get() else made


def _as_tensor(data: Any) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(copy_of(data))
