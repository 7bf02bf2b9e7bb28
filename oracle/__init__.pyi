# Written by docs/generate.py from the table of operations. Do not edit it.
# mypy: disable-error-code="overload-overlap, override"
"""What is right, in NumPy. No framework is imported or called from here."""

import builtins
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stridewise.case.dtypes import Array
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.convolution import conv_transpose_backward as conv_transpose_backward
from stridewise.oracle.arrays.windows import fold_backward as fold_backward
from stridewise.oracle.arrays.windows import tensor_unfold_backward as tensor_unfold_backward
from stridewise.oracle.arrays.windows import unfold_backward as unfold_backward
from stridewise.oracle.errors import InvalidArgument as InvalidArgument
from stridewise.oracle.errors import UndefinedBehavior as UndefinedBehavior
from stridewise.oracle.errors import UnsupportedOperation as UnsupportedOperation
from stridewise.oracle.frontend.element_type import ElementType

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...
    @property
    def itemsize(self) -> int: ...

_Ints: TypeAlias = Sequence[SupportsIndex]
_DType: TypeAlias = DTypeLike | _TorchDType | None
_IndexItem: TypeAlias = ArrayLike | SupportsIndex | slice | EllipsisType | None

class Tensor:
    """A view on a storage, with PyTorch's methods and semantics. Make one with `oracle.tensor`."""

    device: str
    is_cuda: builtins.bool
    requires_grad: builtins.bool
    @property
    def T(self) -> Tensor:
        """As PyTorch's `Tensor.T`."""
    def __add__(self, other: ArrayLike) -> Tensor:
        """input + alpha * other."""
    def __and__(self, other: ArrayLike) -> Tensor:
        ...
    def __array__(self, dtype: _DType=None, copy: builtins.bool | None=None) -> Array:
        ...
    def __bool__(self) -> builtins.bool:
        ...
    def __eq__(self, other: object) -> Tensor:
        ...
    def __float__(self) -> builtins.float:
        ...
    def __floordiv__(self, other: ArrayLike) -> Tensor:
        ...
    def __ge__(self, other: ArrayLike) -> Tensor:
        """input >= other."""
    def __getitem__(self, index: _IndexItem | tuple[_IndexItem, ...]) -> Tensor:
        ...
    def __gt__(self, other: ArrayLike) -> Tensor:
        """input > other."""
    def __hash__(self) -> builtins.int:
        ...
    def __iadd__(self, other: ArrayLike) -> Tensor:
        """`add`, in place."""
    def __ifloordiv__(self, other: ArrayLike) -> Tensor:
        ...
    def __imod__(self, other: ArrayLike) -> Tensor:
        ...
    def __imul__(self, other: ArrayLike) -> Tensor:
        """`mul`, in place."""
    def __int__(self) -> builtins.int:
        ...
    def __invert__(self) -> Tensor:
        ...
    def __isub__(self, other: ArrayLike) -> Tensor:
        """`sub`, in place."""
    def __iter__(self) -> Iterator['Tensor']:
        ...
    def __itruediv__(self, other: ArrayLike) -> Tensor:
        """`div`, in place."""
    def __le__(self, other: ArrayLike) -> Tensor:
        """input <= other."""
    def __len__(self) -> builtins.int:
        ...
    def __lt__(self, other: ArrayLike) -> Tensor:
        """input < other."""
    def __matmul__(self, other: ArrayLike) -> Tensor:
        """The product of vectors or matrices. Leading axes broadcast."""
    def __mod__(self, other: ArrayLike) -> Tensor:
        ...
    def __mul__(self, other: ArrayLike) -> Tensor:
        """input * other."""
    def __ne__(self, other: object) -> Tensor:
        ...
    def __neg__(self) -> Tensor:
        """-input."""
    def __or__(self, other: ArrayLike) -> Tensor:
        ...
    def __pos__(self) -> Tensor:
        ...
    def __radd__(self, other: ArrayLike) -> Tensor:
        """input + alpha * other."""
    def __rand__(self, other: ArrayLike) -> Tensor:
        ...
    def __repr__(self) -> str:
        ...
    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        ...
    def __rmul__(self, other: ArrayLike) -> Tensor:
        """input * other."""
    def __ror__(self, other: ArrayLike) -> Tensor:
        ...
    def __rsub__(self, other: ArrayLike) -> Tensor:
        """other - input."""
    def __rtruediv__(self, other: ArrayLike) -> Tensor:
        ...
    def __setitem__(self, index: _IndexItem | tuple[_IndexItem, ...], value: ArrayLike) -> None:
        ...
    def __sub__(self, other: ArrayLike) -> Tensor:
        """input - alpha * other."""
    def __truediv__(self, other: ArrayLike) -> Tensor:
        """True division."""
    def add(self, other: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """input + alpha * other."""
    def add_(self, other: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """`add`, in place."""
    def amax(self, dim: SupportsIndex | _Ints | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The largest element along axes, by default all."""
    def argmax(self, dim: SupportsIndex | None = None, keepdim: builtins.bool = False) -> Tensor:
        """The position of the first largest element; without `dim`, in row-major order."""
    @overload
    def as_strided(self, shape: _Ints, strides: _Ints, storage_offset: SupportsIndex | None = None) -> Tensor:
        """Any view of the storage. The offset counts from the storage's start."""
    @overload
    def as_strided(self, size: _Ints, stride: _Ints, storage_offset: SupportsIndex | None = None) -> Tensor:
        """Any view of the storage. The offset counts from the storage's start."""
    @overload
    def as_strided_(self, shape: _Ints, strides: _Ints, storage_offset: SupportsIndex | None = None) -> Tensor:
        """`as_strided`, in place."""
    @overload
    def as_strided_(self, size: _Ints, stride: _Ints, storage_offset: SupportsIndex | None = None) -> Tensor:
        """`as_strided`, in place."""
    def bfloat16(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.bfloat16`."""
    def bool(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.bool`."""
    @overload
    def broadcast_to(self, shape: _Ints) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    @overload
    def broadcast_to(self, size: _Ints) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    @overload
    def broadcast_to(self, *shape: SupportsIndex) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    def byte(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.byte`."""
    def char(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.char`."""
    def chunk(self, chunks: SupportsIndex, dim: SupportsIndex = 0) -> tuple[Tensor, ...]:
        """`split` into parts of ceil(extent / chunks)."""
    def clamp(self, min: SupportsFloat | None = None, max: SupportsFloat | None = None) -> Tensor:
        """Raises elements to `min`, then lowers them to `max`."""
    def clamp_(self, min: SupportsFloat | None = None, max: SupportsFloat | None = None) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: SupportsFloat) -> Tensor:
        """As PyTorch's `Tensor.clamp_max`."""
    def clamp_max_(self, max: SupportsFloat) -> Tensor:
        """As PyTorch's `Tensor.clamp_max_`."""
    def clamp_min(self, min: SupportsFloat) -> Tensor:
        """As PyTorch's `Tensor.clamp_min`."""
    def clamp_min_(self, min: SupportsFloat) -> Tensor:
        """As PyTorch's `Tensor.clamp_min_`."""
    def clip(self, min: SupportsFloat | None = None, max: SupportsFloat | None = None) -> Tensor:
        """Raises elements to `min`, then lowers them to `max`."""
    def clip_(self, min: SupportsFloat | None = None, max: SupportsFloat | None = None) -> Tensor:
        """`clamp`, in place."""
    def clone(self, memory_format: Any = 'preserve_format') -> Tensor:
        """A dense copy, by default in the same order of axes."""
    def conj(self) -> Tensor:
        """As PyTorch's `Tensor.conj`."""
    def contiguous(self, memory_format: Any = 'contiguous_format') -> Tensor:
        """`input` if it is packed in the format, else a copy that is."""
    def copy_(self, src: ArrayLike, non_blocking: builtins.bool=False) -> Tensor:
        """Assigns `src`, broadcast and converted."""
    def cpu(self) -> Tensor:
        """As PyTorch's `Tensor.cpu`."""
    @property
    def data(self) -> Tensor:
        """As PyTorch's `Tensor.data`."""
    def detach(self) -> Tensor:
        """The same view, through which no gradient flows."""
    def diagonal(self, offset: SupportsIndex = 0, dim1: SupportsIndex = 0, dim2: SupportsIndex = 1) -> Tensor:
        """Replaces two axes by a last one that runs along their diagonal."""
    def diagonal_scatter(self, src: ArrayLike, offset: SupportsIndex = 0, dim1: SupportsIndex = 0, dim2: SupportsIndex = 1) -> Tensor:
        """`input` with a diagonal replaced by `src`."""
    def dim(self) -> builtins.int:
        """As PyTorch's `Tensor.dim`."""
    def div(self, other: ArrayLike, *, rounding_mode: str | None=None) -> Tensor:
        """True division."""
    def div_(self, other: ArrayLike) -> Tensor:
        """`div`, in place."""
    def divide(self, other: ArrayLike, *, rounding_mode: str | None=None) -> Tensor:
        """As PyTorch's `Tensor.divide`."""
    def double(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.double`."""
    @property
    def dtype(self) -> ElementType:
        """As PyTorch's `Tensor.dtype`."""
    def element_size(self) -> builtins.int:
        """As PyTorch's `Tensor.element_size`."""
    def eq(self, other: ArrayLike) -> Tensor:
        """input == other."""
    @overload
    def expand(self, shape: _Ints) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    @overload
    def expand(self, size: _Ints) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    @overload
    def expand(self, *shape: SupportsIndex) -> Tensor:
        """Repeats axes of size 1, and adds leading ones, with stride 0."""
    def expand_as(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.expand_as`."""
    def fill_(self, value: ArrayLike) -> Tensor:
        """Sets every element to `value`."""
    def fill_diagonal_(self, fill_value: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.fill_diagonal_`."""
    def flatten(self, start_dim: SupportsIndex = 0, end_dim: SupportsIndex = -1) -> Tensor:
        """Merges a range of axes, as `reshape` would."""
    @overload
    def flip(self, dims: _Ints) -> Tensor:
        """Reverses axes."""
    @overload
    def flip(self, *dims: SupportsIndex) -> Tensor:
        """Reverses axes."""
    def fliplr(self) -> Tensor:
        """As PyTorch's `Tensor.fliplr`."""
    def flipud(self) -> Tensor:
        """As PyTorch's `Tensor.flipud`."""
    def float(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.float`."""
    def floor_divide(self, other: ArrayLike) -> Tensor:
        """Division, rounded down."""
    def gather(self, dim: SupportsIndex, index: ArrayLike) -> Tensor:
        """For each element of `index`, that of `input` at this position along `dim`."""
    def ge(self, other: ArrayLike) -> Tensor:
        """input >= other."""
    def gt(self, other: ArrayLike) -> Tensor:
        """input > other."""
    def half(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.half`."""
    def index_add(self, dim: SupportsIndex, index: ArrayLike, source: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """`input` with alpha * source added at the listed positions of an axis."""
    def index_add_(self, dim: SupportsIndex, index: ArrayLike, source: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: SupportsIndex, index: ArrayLike, source: ArrayLike) -> Tensor:
        """`input` with `source` at the listed positions of an axis."""
    def index_copy_(self, dim: SupportsIndex, index: ArrayLike, source: ArrayLike) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(self, dim: SupportsIndex, index: ArrayLike, value: ArrayLike) -> Tensor:
        """`input` with `value` at the listed positions of an axis."""
    def index_fill_(self, dim: SupportsIndex, index: ArrayLike, value: ArrayLike) -> Tensor:
        """`index_fill`, in place."""
    def index_put(self, indices: Sequence[ArrayLike], values: ArrayLike, accumulate: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.index_put`."""
    def index_put_(self, indices: Sequence[ArrayLike], values: ArrayLike, accumulate: builtins.bool = False) -> Tensor:
        """Assigns or adds `values` at the indexed elements."""
    def index_select(self, dim: SupportsIndex, index: ArrayLike) -> Tensor:
        """The listed positions of an axis."""
    def int(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.int`."""
    def is_contiguous(self, memory_format: Any='contiguous_format') -> builtins.bool:
        """As PyTorch's `Tensor.is_contiguous`."""
    def is_floating_point(self) -> builtins.bool:
        """As PyTorch's `Tensor.is_floating_point`."""
    def item(self) -> Any:
        """As PyTorch's `Tensor.item`."""
    def le(self, other: ArrayLike) -> Tensor:
        """input <= other."""
    def logical_and(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.logical_and`."""
    def logical_not(self) -> Tensor:
        """As PyTorch's `Tensor.logical_not`."""
    def logical_or(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.logical_or`."""
    def long(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.long`."""
    def lt(self, other: ArrayLike) -> Tensor:
        """input < other."""
    @property
    def mT(self) -> Tensor:
        """As PyTorch's `Tensor.mT`."""
    def masked_fill(self, mask: ArrayLike, value: ArrayLike) -> Tensor:
        """`value` where `mask` holds, else `input`."""
    def masked_fill_(self, mask: ArrayLike, value: ArrayLike) -> Tensor:
        """`masked_fill`, in place."""
    def masked_scatter(self, mask: ArrayLike, source: ArrayLike) -> Tensor:
        """`input` with the first elements of `source` where `mask` holds."""
    def masked_scatter_(self, mask: ArrayLike, source: ArrayLike) -> Tensor:
        """`masked_scatter`, in place."""
    def masked_select(self, mask: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.masked_select`."""
    def matmul(self, other: ArrayLike) -> Tensor:
        """The product of vectors or matrices. Leading axes broadcast."""
    def moveaxis(self, source: SupportsIndex | _Ints, destination: SupportsIndex | _Ints) -> Tensor:
        """Moves axes to new places; the others keep their order."""
    def movedim(self, source: SupportsIndex | _Ints, destination: SupportsIndex | _Ints) -> Tensor:
        """Moves axes to new places; the others keep their order."""
    def mul(self, other: ArrayLike) -> Tensor:
        """input * other."""
    def mul_(self, other: ArrayLike) -> Tensor:
        """`mul`, in place."""
    def multiply(self, other: ArrayLike) -> Tensor:
        """input * other."""
    def narrow(self, dim: SupportsIndex, start: SupportsIndex, length: SupportsIndex) -> Tensor:
        """A range of an axis."""
    @property
    def ndim(self) -> builtins.int:
        """As PyTorch's `Tensor.ndim`."""
    def ndimension(self) -> builtins.int:
        """As PyTorch's `Tensor.ndimension`."""
    def ne(self, other: ArrayLike) -> Tensor:
        """input != other."""
    def neg(self) -> Tensor:
        """-input."""
    def neg_(self) -> Tensor:
        """As PyTorch's `Tensor.neg_`."""
    def negative(self) -> Tensor:
        """-input."""
    def nelement(self) -> builtins.int:
        """As PyTorch's `Tensor.nelement`."""
    @overload
    def new_empty(self, size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_empty`."""
    @overload
    def new_empty(self, *size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_empty`."""
    def new_full(self, size: _Ints, fill_value: SupportsFloat, *, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """One value in a shape, by default in the dtype of `input`."""
    @overload
    def new_ones(self, size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_ones`."""
    @overload
    def new_ones(self, *size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_ones`."""
    def new_tensor(self, data: ArrayLike, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_tensor`."""
    @overload
    def new_zeros(self, size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_zeros`."""
    @overload
    def new_zeros(self, *size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: builtins.bool = False) -> Tensor:
        """As PyTorch's `Tensor.new_zeros`."""
    def numel(self) -> builtins.int:
        """As PyTorch's `Tensor.numel`."""
    def numpy(self) -> Array:
        """Return the elements as an array that shares the tensor's memory."""
    @overload
    def permute(self, dims: _Ints) -> Tensor:
        """Axis i of the result is axis `dims[i]` of `input`."""
    @overload
    def permute(self, *dims: SupportsIndex) -> Tensor:
        """Axis i of the result is axis `dims[i]` of `input`."""
    def positive(self) -> Tensor:
        """As PyTorch's `Tensor.positive`."""
    def ravel(self) -> Tensor:
        """As PyTorch's `Tensor.ravel`."""
    @property
    def real(self) -> Tensor:
        """As PyTorch's `Tensor.real`."""
    def relu(self) -> Tensor:
        """max(input, 0)."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, other: ArrayLike) -> Tensor:
        """What `floor_divide` leaves over; it has the sign of `other`."""
    @overload
    def repeat(self, repeats: _Ints) -> Tensor:
        """Repeats the whole tensor along each axis."""
    @overload
    def repeat(self, *repeats: SupportsIndex) -> Tensor:
        """Repeats the whole tensor along each axis."""
    def repeat_interleave(self, repeats: ArrayLike, dim: SupportsIndex | None = None, output_size: SupportsIndex | None = None) -> Tensor:
        """Repeats each position of an axis; without `dim`, each element."""
    def requires_grad_(self, requires_grad: builtins.bool=True) -> Tensor:
        """As PyTorch's `Tensor.requires_grad_`."""
    @overload
    def reshape(self, shape: _Ints) -> Tensor:
        """`view` if the strides allow it, else a copy."""
    @overload
    def reshape(self, size: _Ints) -> Tensor:
        """`view` if the strides allow it, else a copy."""
    @overload
    def reshape(self, *shape: SupportsIndex) -> Tensor:
        """`view` if the strides allow it, else a copy."""
    def reshape_as(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.reshape_as`."""
    @overload
    def resize_(self, shape: _Ints) -> Tensor:
        """Makes `input` contiguous in a new shape, from its offset on."""
    @overload
    def resize_(self, size: _Ints) -> Tensor:
        """Makes `input` contiguous in a new shape, from its offset on."""
    @overload
    def resize_(self, *shape: SupportsIndex) -> Tensor:
        """Makes `input` contiguous in a new shape, from its offset on."""
    def resize_as_(self, the_template: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.resize_as_`."""
    def resolve_conj(self) -> Tensor:
        """As PyTorch's `Tensor.resolve_conj`."""
    def resolve_neg(self) -> Tensor:
        """As PyTorch's `Tensor.resolve_neg`."""
    def roll(self, shifts: SupportsIndex | _Ints, dims: SupportsIndex | _Ints | None = None) -> Tensor:
        """Shifts along axes and wraps around; without `dims`, in row-major order."""
    def rot90(self, k: builtins.int=1, dims: _Ints=(0, 1)) -> Tensor:
        """As PyTorch's `Tensor.rot90`."""
    @overload
    def scatter(self, dim: SupportsIndex, index: ArrayLike, src: ArrayLike, *, reduce: str | None = None) -> Tensor:
        """`input` with `src` at the elements that `gather` would read."""
    @overload
    def scatter(self, dim: SupportsIndex, index: ArrayLike, value: ArrayLike, *, reduce: str | None = None) -> Tensor:
        """`input` with `src` at the elements that `gather` would read."""
    @overload
    def scatter_(self, dim: SupportsIndex, index: ArrayLike, src: ArrayLike, *, reduce: str | None = None) -> Tensor:
        """`scatter`, in place."""
    @overload
    def scatter_(self, dim: SupportsIndex, index: ArrayLike, value: ArrayLike, *, reduce: str | None = None) -> Tensor:
        """`scatter`, in place."""
    def scatter_add(self, dim: SupportsIndex, index: ArrayLike, src: ArrayLike) -> Tensor:
        """`input` with `src` added to the elements that `gather` would read."""
    def scatter_add_(self, dim: SupportsIndex, index: ArrayLike, src: ArrayLike) -> Tensor:
        """`scatter_add`, in place."""
    def scatter_reduce(self, dim: builtins.int, index: ArrayLike, src: ArrayLike, reduce: str, include_self: builtins.bool=True) -> Tensor:
        """As PyTorch's `Tensor.scatter_reduce`."""
    def scatter_reduce_(self, dim: builtins.int, index: ArrayLike, src: ArrayLike, reduce: str, include_self: builtins.bool=True) -> Tensor:
        """As PyTorch's `Tensor.scatter_reduce_`."""
    @overload
    def select(self, dim: SupportsIndex, position: SupportsIndex) -> Tensor:
        """One position of an axis, without that axis."""
    @overload
    def select(self, dim: SupportsIndex, index: SupportsIndex) -> Tensor:
        """One position of an axis, without that axis."""
    @overload
    def select_scatter(self, src: ArrayLike, dim: SupportsIndex, position: SupportsIndex) -> Tensor:
        """`input` with one position of an axis replaced by `src`."""
    @overload
    def select_scatter(self, src: ArrayLike, dim: SupportsIndex, index: SupportsIndex) -> Tensor:
        """`input` with one position of an axis replaced by `src`."""
    @property
    def shape(self) -> Sizes:
        """As PyTorch's `Tensor.shape`."""
    def shares_storage(self, other: 'Tensor') -> builtins.bool:
        """As PyTorch's `Tensor.shares_storage`."""
    def short(self, *, memory_format: Any = ...) -> Tensor:
        """As PyTorch's `Tensor.short`."""
    @overload
    def size(self, dim: None = None) -> Sizes:
        """As PyTorch's `Tensor.size`."""
    @overload
    def size(self, dim: builtins.int) -> builtins.int:
        """As PyTorch's `Tensor.size`."""
    def slice_scatter(self, src: ArrayLike, dim: SupportsIndex = 0, start: SupportsIndex | None = None, end: SupportsIndex | None = None, step: SupportsIndex = 1) -> Tensor:
        """`input` with a slice of one axis replaced by `src`."""
    def split(self, split_size: SupportsIndex | _Ints, dim: SupportsIndex = 0) -> tuple[Tensor, ...]:
        """Cuts an axis into parts of one size, or of the listed sizes."""
    def split_with_sizes(self, split_size: SupportsIndex | _Ints, dim: SupportsIndex = 0) -> tuple[Tensor, ...]:
        """Cuts an axis into parts of one size, or of the listed sizes."""
    @overload
    def squeeze(self, dim: SupportsIndex | _Ints | None = None) -> Tensor:
        """Drops axes of size 1: all, or those named."""
    @overload
    def squeeze(self, *dim: SupportsIndex) -> Tensor:
        """Drops axes of size 1: all, or those named."""
    @overload
    def squeeze_(self, dim: SupportsIndex | _Ints | None = None) -> Tensor:
        """`squeeze`, in place."""
    @overload
    def squeeze_(self, *dim: SupportsIndex) -> Tensor:
        """`squeeze`, in place."""
    def storage_offset(self) -> builtins.int:
        """As PyTorch's `Tensor.storage_offset`."""
    @overload
    def stride(self, dim: None = None) -> Sizes:
        """As PyTorch's `Tensor.stride`."""
    @overload
    def stride(self, dim: builtins.int) -> builtins.int:
        """As PyTorch's `Tensor.stride`."""
    def sub(self, other: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """input - alpha * other."""
    def sub_(self, other: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """`sub`, in place."""
    def subtract(self, other: ArrayLike, alpha: SupportsFloat = 1) -> Tensor:
        """input - alpha * other."""
    def sum(self, dim: SupportsIndex | _Ints | None = None, keepdim: builtins.bool = False, dtype: _DType = None) -> Tensor:
        """Adds up along axes, by default all. Integers and bools give int64."""
    def swapaxes(self, axis0: builtins.int, axis1: builtins.int) -> Tensor:
        """As PyTorch's `Tensor.swapaxes`."""
    def swapdims(self, dim0: SupportsIndex, dim1: SupportsIndex) -> Tensor:
        """Swaps two axes."""
    def t(self) -> Tensor:
        """Swaps the axes of a matrix."""
    def t_(self) -> Tensor:
        """As PyTorch's `Tensor.t_`."""
    def take(self, index: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.take`."""
    def take_along_dim(self, indices: ArrayLike, dim: builtins.int | None=None) -> Tensor:
        """As PyTorch's `Tensor.take_along_dim`."""
    def tensor_split(self, indices_or_sections: SupportsIndex | _Ints, dim: builtins.int=0) -> tuple[Tensor, ...]:
        """As PyTorch's `Tensor.tensor_split`."""
    @overload
    def tile(self, dims: _Ints) -> Tensor:
        """As PyTorch's `Tensor.tile`."""
    @overload
    def tile(self, *dims: SupportsIndex) -> Tensor:
        """As PyTorch's `Tensor.tile`."""
    def to(self, target: Any = None, /, dtype: _DType = None, *, device: Any = None, non_blocking: builtins.bool = False, copy: builtins.bool = False, memory_format: Any = ...) -> Tensor:
        """Convert to a dtype or memory format. `target` is a dtype, a tensor to take it from, or "cpu"."""
    def tolist(self) -> Any:
        """As PyTorch's `Tensor.tolist`."""
    def transpose(self, dim0: SupportsIndex, dim1: SupportsIndex) -> Tensor:
        """Swaps two axes."""
    def transpose_(self, dim0: SupportsIndex, dim1: SupportsIndex) -> Tensor:
        """`transpose`, in place."""
    def tril(self, diagonal: SupportsIndex = 0) -> Tensor:
        """Zeros above a diagonal of the last two axes."""
    def tril_(self, diagonal: SupportsIndex = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: SupportsIndex = 0) -> Tensor:
        """Zeros below a diagonal of the last two axes."""
    def triu_(self, diagonal: SupportsIndex = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(self, other: ArrayLike, *, rounding_mode: str | None=None) -> Tensor:
        """As PyTorch's `Tensor.true_divide`."""
    def type(self, dtype: _DType) -> Tensor:
        """As PyTorch's `Tensor.type`."""
    def type_as(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.type_as`."""
    def unbind(self, dim: SupportsIndex = 0) -> tuple[Tensor, ...]:
        """`select` at each position of an axis."""
    def unflatten(self, dim: SupportsIndex, sizes: _Ints) -> Tensor:
        """Splits one axis into several."""
    def unfold(self, dimension: SupportsIndex, size: SupportsIndex, step: SupportsIndex) -> Tensor:
        """Replaces an axis by its windows; a new last axis runs inside each."""
    def unsqueeze(self, dim: SupportsIndex) -> Tensor:
        """Adds an axis of size 1."""
    def unsqueeze_(self, dim: SupportsIndex) -> Tensor:
        """`unsqueeze`, in place."""
    @overload
    def view(self, size: _Ints) -> Tensor:
        """The same elements in row-major order, in another shape."""
    @overload
    def view(self, *size: SupportsIndex) -> Tensor:
        """The same elements in row-major order, in another shape."""
    @overload
    def view(self, dtype: _DType) -> Tensor:
        """The same elements in row-major order, in another shape."""
    def view_as(self, other: ArrayLike) -> Tensor:
        """As PyTorch's `Tensor.view_as`."""
    def where(self, condition: ArrayLike, other: ArrayLike) -> Tensor:
        """`input` where `condition` holds, else `other`."""
    def zero_(self) -> Tensor:
        """Sets every element to 0."""

def tensor(data: ArrayLike, dtype: _DType=None) -> Tensor:
    """Make a tensor that owns a contiguous copy of `data`. As in PyTorch, Python floats become float32."""

@overload
def pixel_shuffle(input: Tensor, upscale_factor: SupportsIndex) -> Tensor:
    """Rearrange (*batch, C * r * r, H, W) into (*batch, C, H * r, W * r), where r is the factor.

        result[..., c, h * r + i, w * r + j] = input[..., (c, i, j), h, w]

    There may be any number of batch axes."""
@overload
def pixel_shuffle(input: ArrayLike, upscale_factor: SupportsIndex) -> Array:
    """Rearrange (*batch, C * r * r, H, W) into (*batch, C, H * r, W * r), where r is the factor.

        result[..., c, h * r + i, w * r + j] = input[..., (c, i, j), h, w]

    There may be any number of batch axes."""

@overload
def pixel_unshuffle(input: Tensor, downscale_factor: SupportsIndex) -> Tensor:
    """Rearrange (*batch, C, H * r, W * r) into (*batch, C * r * r, H, W), where r is the factor.

        result[..., (c, i, j), h, w] = input[..., c, h * r + i, w * r + j]

    It is the inverse of `pixel_shuffle`."""
@overload
def pixel_unshuffle(input: ArrayLike, downscale_factor: SupportsIndex) -> Array:
    """Rearrange (*batch, C, H * r, W * r) into (*batch, C * r * r, H, W), where r is the factor.

        result[..., (c, i, j), h, w] = input[..., c, h * r + i, w * r + j]

    It is the inverse of `pixel_shuffle`."""

@overload
def unfold(input: Tensor, kernel_size: SupportsIndex | _Ints, dilation: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, stride: SupportsIndex | _Ints = 1) -> Tensor:
    """Copy each window of `input` (N, C, *spatial) into a column of (N, C * prod(kernel_size), windows).

        result[n, (c, k), p] = input[n, c, p * stride + k * dilation - padding], or 0 outside the input

    Tap k and position p have one index for each spatial axis, and are flattened in row-major order.
    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent."""
@overload
def unfold(input: ArrayLike, kernel_size: SupportsIndex | _Ints, dilation: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, stride: SupportsIndex | _Ints = 1) -> Array:
    """Copy each window of `input` (N, C, *spatial) into a column of (N, C * prod(kernel_size), windows).

        result[n, (c, k), p] = input[n, c, p * stride + k * dilation - padding], or 0 outside the input

    Tap k and position p have one index for each spatial axis, and are flattened in row-major order.
    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent."""

@overload
def fold(input: Tensor, output_size: SupportsIndex | _Ints, kernel_size: SupportsIndex | _Ints, dilation: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, stride: SupportsIndex | _Ints = 1) -> Tensor:
    """Add each column of `input` (N, C * prod(kernel_size), windows) to its window of (N, C, *output_size).

        result[n, c, i] = sum of input[n, (c, k), p] over k, p with p * stride + k * dilation - padding = i

    The number of spatial axes is the length of `output_size` or `kernel_size`, else 2. N may be absent."""
@overload
def fold(input: ArrayLike, output_size: SupportsIndex | _Ints, kernel_size: SupportsIndex | _Ints, dilation: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, stride: SupportsIndex | _Ints = 1) -> Array:
    """Add each column of `input` (N, C * prod(kernel_size), windows) to its window of (N, C, *output_size).

        result[n, c, i] = sum of input[n, (c, k), p] over k, p with p * stride + k * dilation - padding = i

    The number of spatial axes is the length of `output_size` or `kernel_size`, else 2. N may be absent."""

@overload
def conv(input: Tensor, weight: ArrayLike, bias: ArrayLike | None = None, stride: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, dilation: SupportsIndex | _Ints = 1, groups: SupportsIndex = 1, *, layout: str | None = None, kernel_layout: str | None = None) -> Tensor:
    """Compute a convolution: each result element is the dot product of a kernel with a window of `input`.

        result[n, (g, o), p] = bias[(g, o)] + sum over c, k of
                               input[n, (g, c), p * stride + k * dilation - padding] * weight[(g, o), c, k]

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_out, C_in / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index."""
@overload
def conv(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, dilation: SupportsIndex | _Ints = 1, groups: SupportsIndex = 1, *, layout: str | None = None, kernel_layout: str | None = None) -> Array:
    """Compute a convolution: each result element is the dot product of a kernel with a window of `input`.

        result[n, (g, o), p] = bias[(g, o)] + sum over c, k of
                               input[n, (g, c), p * stride + k * dilation - padding] * weight[(g, o), c, k]

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_out, C_in / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index."""

@overload
def conv_transpose(input: Tensor, weight: ArrayLike, bias: ArrayLike | None = None, stride: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, output_padding: SupportsIndex | _Ints = 0, groups: SupportsIndex = 1, dilation: SupportsIndex | _Ints = 1, *, layout: str | None = None, kernel_layout: str | None = None) -> Tensor:
    """Compute a transposed convolution: each element of `input` adds a scaled kernel to the result.

        result[n, (g, o), i] = bias[(g, o)] + sum of input[n, (g, c), p] * weight[(g, c), o, k]
                               over c, k, p with p * stride + k * dilation - padding = i
        extent = (input extent - 1) * stride + (kernel - 1) * dilation + 1 + output_padding - 2 * padding

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_in, C_out / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index."""
@overload
def conv_transpose(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: SupportsIndex | _Ints = 1, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, output_padding: SupportsIndex | _Ints = 0, groups: SupportsIndex = 1, dilation: SupportsIndex | _Ints = 1, *, layout: str | None = None, kernel_layout: str | None = None) -> Array:
    """Compute a transposed convolution: each element of `input` adds a scaled kernel to the result.

        result[n, (g, o), i] = bias[(g, o)] + sum of input[n, (g, c), p] * weight[(g, c), o, k]
                               over c, k, p with p * stride + k * dilation - padding = i
        extent = (input extent - 1) * stride + (kernel - 1) * dilation + 1 + output_padding - 2 * padding

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_in, C_out / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index."""

@overload
def max_pool(input: Tensor, kernel_size: SupportsIndex | _Ints, stride: SupportsIndex | _Ints | None = None, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, dilation: SupportsIndex | _Ints = 1, ceil_mode: bool = False, *, layout: str | None = None) -> Tensor:
    """Return the maximum of each window of `input` (N, C, *spatial). A window with a NaN gives NaN.

        result[n, c, p] = max over k of input[n, c, p * stride + k * dilation - padding], inside the input

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent."""
@overload
def max_pool(input: ArrayLike, kernel_size: SupportsIndex | _Ints, stride: SupportsIndex | _Ints | None = None, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, dilation: SupportsIndex | _Ints = 1, ceil_mode: bool = False, *, layout: str | None = None) -> Array:
    """Return the maximum of each window of `input` (N, C, *spatial). A window with a NaN gives NaN.

        result[n, c, p] = max over k of input[n, c, p * stride + k * dilation - padding], inside the input

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent."""

@overload
def avg_pool(input: Tensor, kernel_size: SupportsIndex | _Ints, stride: SupportsIndex | _Ints | None = None, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: SupportsIndex | None = None, *, layout: str | None = None) -> Tensor:
    """Return the mean of each window of `input` (N, C, *spatial). Integer means are rounded towards zero.

        result[n, c, p] = (sum over k of input[n, c, p * stride + k - padding]) / the elements counted

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    Padding is counted if `count_include_pad` is true. `divisor_override`, if given, replaces the count."""
@overload
def avg_pool(input: ArrayLike, kernel_size: SupportsIndex | _Ints, stride: SupportsIndex | _Ints | None = None, padding: SupportsIndex | Sequence[SupportsIndex | _Ints] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: SupportsIndex | None = None, *, layout: str | None = None) -> Array:
    """Return the mean of each window of `input` (N, C, *spatial). Integer means are rounded towards zero.

        result[n, c, p] = (sum over k of input[n, c, p * stride + k - padding]) / the elements counted

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    Padding is counted if `count_include_pad` is true. `divisor_override`, if given, replaces the count."""

@overload
def adaptive_max_pool(input: Tensor, output_size: SupportsIndex | _Ints) -> Tensor:
    """Max-pool `input` (N, C, *spatial) to the spatial size `output_size`. A window with a NaN gives NaN.

        result[n, c, p] = max of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent."""
@overload
def adaptive_max_pool(input: ArrayLike, output_size: SupportsIndex | _Ints) -> Array:
    """Max-pool `input` (N, C, *spatial) to the spatial size `output_size`. A window with a NaN gives NaN.

        result[n, c, p] = max of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent."""

@overload
def adaptive_avg_pool(input: Tensor, output_size: SupportsIndex | _Ints) -> Tensor:
    """Average-pool `input` (N, C, *spatial) to the spatial size `output_size`.

        result[n, c, p] = mean of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent."""
@overload
def adaptive_avg_pool(input: ArrayLike, output_size: SupportsIndex | _Ints) -> Array:
    """Average-pool `input` (N, C, *spatial) to the spatial size `output_size`.

        result[n, c, p] = mean of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent."""

@overload
def layout_transform(input: Tensor, src: str, dst: str, pad_value: SupportsFloat = 0) -> Tensor:
    """Copy `input` from the layout `src` into the layout `dst`, such as "NCHW", "NHWC" or "NCHW4c".

        from NCHW to NCHW4c: result[n, c // 4, h, w, c % 4] = input[n, c, h, w]

    "4c" cuts the axis C into blocks of 4, and a last block that is not full is padded with `pad_value`.
    Converting back keeps that padding, since a layout does not record the original extent."""
@overload
def layout_transform(input: ArrayLike, src: str, dst: str, pad_value: SupportsFloat = 0) -> Array:
    """Copy `input` from the layout `src` into the layout `dst`, such as "NCHW", "NHWC" or "NCHW4c".

        from NCHW to NCHW4c: result[n, c // 4, h, w, c % 4] = input[n, c, h, w]

    "4c" cuts the axis C into blocks of 4, and a last block that is not full is padded with `pad_value`.
    Converting back keeps that padding, since a layout does not record the original extent."""

def add(input: ArrayLike, other: ArrayLike, alpha: SupportsFloat = 1, *, out: Tensor | None = None) -> Tensor:
    """input + alpha * other. It is PyTorch's `add`, and gives an oracle tensor."""

def amax(input: ArrayLike, dim: SupportsIndex | _Ints | None = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The largest element along axes, by default all. It is PyTorch's `amax`, and gives an oracle tensor."""

@overload
def arange(end: SupportsFloat, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """start, start + step, ... before `end`; by default int64, or float32 of floats. It is PyTorch's `arange`, and gives an oracle tensor."""
@overload
def arange(start: SupportsFloat, end: SupportsFloat, step: SupportsFloat = 1, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """start, start + step, ... before `end`; by default int64, or float32 of floats. It is PyTorch's `arange`, and gives an oracle tensor."""

def argmax(input: ArrayLike, dim: SupportsIndex | None = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The position of the first largest element; without `dim`, in row-major order. It is PyTorch's `argmax`, and gives an oracle tensor."""

@overload
def as_strided(input: ArrayLike, shape: _Ints, strides: _Ints, storage_offset: SupportsIndex | None = None, *, out: Tensor | None = None) -> Tensor:
    """Any view of the storage. The offset counts from the storage's start. It is PyTorch's `as_strided`, and gives an oracle tensor."""
@overload
def as_strided(input: ArrayLike, size: _Ints, stride: _Ints, storage_offset: SupportsIndex | None = None, *, out: Tensor | None = None) -> Tensor:
    """Any view of the storage. The offset counts from the storage's start. It is PyTorch's `as_strided`, and gives an oracle tensor."""

def cat(tensors: Sequence[ArrayLike], dim: SupportsIndex = 0, *, out: Tensor | None = None) -> Tensor:
    """Joins tensors along an axis. It is PyTorch's `cat`, and gives an oracle tensor."""

def channel_shuffle(input: ArrayLike, groups: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """Cuts the channels into groups, and takes one from each in turn. It is PyTorch's `channel_shuffle`, and gives an oracle tensor."""

def chunk(input: ArrayLike, chunks: SupportsIndex, dim: SupportsIndex = 0, *, out: Tensor | None = None) -> tuple[Tensor, ...]:
    """`split` into parts of ceil(extent / chunks). It is PyTorch's `chunk`, and gives an oracle tensor."""

def clamp(input: ArrayLike, min: SupportsFloat | None = None, max: SupportsFloat | None = None, *, out: Tensor | None = None) -> Tensor:
    """Raises elements to `min`, then lowers them to `max`. It is PyTorch's `clamp`, and gives an oracle tensor."""

def clone(input: ArrayLike, memory_format: Any = 'preserve_format', *, out: Tensor | None = None) -> Tensor:
    """A dense copy, by default in the same order of axes. It is PyTorch's `clone`, and gives an oracle tensor."""

def custom_copy(input: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """A contiguous copy. It is PyTorch's `custom_copy`, and gives an oracle tensor."""

def custom_shift_(input: ArrayLike, source: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """Sets `input[..., i]` to `source[..., i - 1]`, for each i from 1 up. It is PyTorch's `custom_shift_`, and gives an oracle tensor."""

def detach(input: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """The same view, through which no gradient flows. It is PyTorch's `detach`, and gives an oracle tensor."""

def diagonal(input: ArrayLike, offset: SupportsIndex = 0, dim1: SupportsIndex = 0, dim2: SupportsIndex = 1, *, out: Tensor | None = None) -> Tensor:
    """Replaces two axes by a last one that runs along their diagonal. It is PyTorch's `diagonal`, and gives an oracle tensor."""

def diagonal_scatter(input: ArrayLike, src: ArrayLike, offset: SupportsIndex = 0, dim1: SupportsIndex = 0, dim2: SupportsIndex = 1, *, out: Tensor | None = None) -> Tensor:
    """`input` with a diagonal replaced by `src`. It is PyTorch's `diagonal_scatter`, and gives an oracle tensor."""

def div(input: ArrayLike, other: ArrayLike, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """True division. It is PyTorch's `div`, and gives an oracle tensor."""

def dropout(input: ArrayLike, p: float = 0.5, training: bool = True) -> Tensor:
    """`input` itself, outside training or if `p` is 0. It is PyTorch's `dropout`, and gives an oracle tensor."""

@overload
def empty(size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `empty`, and gives an oracle tensor."""
@overload
def empty(*size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `empty`, and gives an oracle tensor."""

def empty_like(input: ArrayLike, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, memory_format: Any = ..., out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `empty_like`, and gives an oracle tensor."""

def eq(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input == other. It is PyTorch's `eq`, and gives an oracle tensor."""

def eye(n: SupportsIndex, m: SupportsIndex | None = None, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """An n by m matrix with ones on its diagonal, by default in float32. It is PyTorch's `eye`, and gives an oracle tensor."""

def flatten(input: ArrayLike, start_dim: SupportsIndex = 0, end_dim: SupportsIndex = -1, *, out: Tensor | None = None) -> Tensor:
    """Merges a range of axes, as `reshape` would. It is PyTorch's `flatten`, and gives an oracle tensor."""

def flip(input: ArrayLike, dims: _Ints, *, out: Tensor | None = None) -> Tensor:
    """Reverses axes. It is PyTorch's `flip`, and gives an oracle tensor."""

def floor_divide(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """Division, rounded down. It is PyTorch's `floor_divide`, and gives an oracle tensor."""

def full(size: _Ints, fill_value: SupportsFloat, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `full`, and gives an oracle tensor."""

def full_like(input: ArrayLike, fill_value: SupportsFloat, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, memory_format: Any = ..., out: Tensor | None = None) -> Tensor:
    """One value, laid out as a clone is. It is PyTorch's `full_like`, and gives an oracle tensor."""

def gather(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """For each element of `index`, that of `input` at this position along `dim`. It is PyTorch's `gather`, and gives an oracle tensor."""

def ge(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input >= other. It is PyTorch's `ge`, and gives an oracle tensor."""

def gt(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input > other. It is PyTorch's `gt`, and gives an oracle tensor."""

def index_add(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, source: ArrayLike, alpha: SupportsFloat = 1, *, out: Tensor | None = None) -> Tensor:
    """`input` with alpha * source added at the listed positions of an axis. It is PyTorch's `index_add`, and gives an oracle tensor."""

def index_copy(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, source: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`input` with `source` at the listed positions of an axis. It is PyTorch's `index_copy`, and gives an oracle tensor."""

def index_fill(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, value: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`input` with `value` at the listed positions of an axis. It is PyTorch's `index_fill`, and gives an oracle tensor."""

def index_select(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """The listed positions of an axis. It is PyTorch's `index_select`, and gives an oracle tensor."""

def le(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input <= other. It is PyTorch's `le`, and gives an oracle tensor."""

def lt(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input < other. It is PyTorch's `lt`, and gives an oracle tensor."""

def masked_fill(input: ArrayLike, mask: ArrayLike, value: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`value` where `mask` holds, else `input`. It is PyTorch's `masked_fill`, and gives an oracle tensor."""

def masked_scatter(input: ArrayLike, mask: ArrayLike, source: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`input` with the first elements of `source` where `mask` holds. It is PyTorch's `masked_scatter`, and gives an oracle tensor."""

def matmul(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """The product of vectors or matrices. Leading axes broadcast. It is PyTorch's `matmul`, and gives an oracle tensor."""

def movedim(input: ArrayLike, source: SupportsIndex | _Ints, destination: SupportsIndex | _Ints, *, out: Tensor | None = None) -> Tensor:
    """Moves axes to new places; the others keep their order. It is PyTorch's `movedim`, and gives an oracle tensor."""

def mul(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input * other. It is PyTorch's `mul`, and gives an oracle tensor."""

def narrow(input: ArrayLike, dim: SupportsIndex, start: SupportsIndex, length: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """A range of an axis. It is PyTorch's `narrow`, and gives an oracle tensor."""

def ne(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """input != other. It is PyTorch's `ne`, and gives an oracle tensor."""

def neg(input: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """-input. It is PyTorch's `neg`, and gives an oracle tensor."""

@overload
def ones(size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `ones`, and gives an oracle tensor."""
@overload
def ones(*size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `ones`, and gives an oracle tensor."""

def ones_like(input: ArrayLike, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, memory_format: Any = ..., out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `ones_like`, and gives an oracle tensor."""

def pad(input: ArrayLike, pad: _Ints, mode: str = 'constant', value: SupportsFloat | None = None, *, out: Tensor | None = None) -> Tensor:
    """Pads by (before, after) for each axis from the last; a negative amount crops. It is PyTorch's `pad`, and gives an oracle tensor."""

def permute(input: ArrayLike, dims: _Ints, *, out: Tensor | None = None) -> Tensor:
    """Axis i of the result is axis `dims[i]` of `input`. It is PyTorch's `permute`, and gives an oracle tensor."""

def relu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """max(input, 0). It is PyTorch's `relu`, and gives an oracle tensor."""

def remainder(input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """What `floor_divide` leaves over; it has the sign of `other`. It is PyTorch's `remainder`, and gives an oracle tensor."""

def repeat_interleave(input: ArrayLike, repeats: ArrayLike, dim: SupportsIndex | None = None, output_size: SupportsIndex | None = None, *, out: Tensor | None = None) -> Tensor:
    """Repeats each position of an axis; without `dim`, each element. It is PyTorch's `repeat_interleave`, and gives an oracle tensor."""

@overload
def reshape(input: ArrayLike, shape: _Ints, *, out: Tensor | None = None) -> Tensor:
    """`view` if the strides allow it, else a copy. It is PyTorch's `reshape`, and gives an oracle tensor."""
@overload
def reshape(input: ArrayLike, size: _Ints, *, out: Tensor | None = None) -> Tensor:
    """`view` if the strides allow it, else a copy. It is PyTorch's `reshape`, and gives an oracle tensor."""

def roll(input: ArrayLike, shifts: SupportsIndex | _Ints, dims: SupportsIndex | _Ints | None = None, *, out: Tensor | None = None) -> Tensor:
    """Shifts along axes and wraps around; without `dims`, in row-major order. It is PyTorch's `roll`, and gives an oracle tensor."""

@overload
def scatter(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, src: ArrayLike, *, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """`input` with `src` at the elements that `gather` would read. It is PyTorch's `scatter`, and gives an oracle tensor."""
@overload
def scatter(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, value: ArrayLike, *, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """`input` with `src` at the elements that `gather` would read. It is PyTorch's `scatter`, and gives an oracle tensor."""

def scatter_add(input: ArrayLike, dim: SupportsIndex, index: ArrayLike, src: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`input` with `src` added to the elements that `gather` would read. It is PyTorch's `scatter_add`, and gives an oracle tensor."""

@overload
def select(input: ArrayLike, dim: SupportsIndex, position: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """One position of an axis, without that axis. It is PyTorch's `select`, and gives an oracle tensor."""
@overload
def select(input: ArrayLike, dim: SupportsIndex, index: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """One position of an axis, without that axis. It is PyTorch's `select`, and gives an oracle tensor."""

@overload
def select_scatter(input: ArrayLike, src: ArrayLike, dim: SupportsIndex, position: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """`input` with one position of an axis replaced by `src`. It is PyTorch's `select_scatter`, and gives an oracle tensor."""
@overload
def select_scatter(input: ArrayLike, src: ArrayLike, dim: SupportsIndex, index: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """`input` with one position of an axis replaced by `src`. It is PyTorch's `select_scatter`, and gives an oracle tensor."""

def slice_scatter(input: ArrayLike, src: ArrayLike, dim: SupportsIndex = 0, start: SupportsIndex | None = None, end: SupportsIndex | None = None, step: SupportsIndex = 1, *, out: Tensor | None = None) -> Tensor:
    """`input` with a slice of one axis replaced by `src`. It is PyTorch's `slice_scatter`, and gives an oracle tensor."""

def split(input: ArrayLike, split_size: SupportsIndex | _Ints, dim: SupportsIndex = 0, *, out: Tensor | None = None) -> tuple[Tensor, ...]:
    """Cuts an axis into parts of one size, or of the listed sizes. It is PyTorch's `split`, and gives an oracle tensor."""

def squeeze(input: ArrayLike, dim: SupportsIndex | _Ints | None = None, *, out: Tensor | None = None) -> Tensor:
    """Drops axes of size 1: all, or those named. It is PyTorch's `squeeze`, and gives an oracle tensor."""

def stack(tensors: Sequence[ArrayLike], dim: SupportsIndex = 0, *, out: Tensor | None = None) -> Tensor:
    """Joins tensors of one shape along a new axis. It is PyTorch's `stack`, and gives an oracle tensor."""

def sub(input: ArrayLike, other: ArrayLike, alpha: SupportsFloat = 1, *, out: Tensor | None = None) -> Tensor:
    """input - alpha * other. It is PyTorch's `sub`, and gives an oracle tensor."""

def sum(input: ArrayLike, dim: SupportsIndex | _Ints | None = None, keepdim: bool = False, dtype: _DType = None, *, out: Tensor | None = None) -> Tensor:
    """Adds up along axes, by default all. Integers and bools give int64. It is PyTorch's `sum`, and gives an oracle tensor."""

def t(input: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """Swaps the axes of a matrix. It is PyTorch's `t`, and gives an oracle tensor."""

def transpose(input: ArrayLike, dim0: SupportsIndex, dim1: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """Swaps two axes. It is PyTorch's `transpose`, and gives an oracle tensor."""

def tril(input: ArrayLike, diagonal: SupportsIndex = 0, *, out: Tensor | None = None) -> Tensor:
    """Zeros above a diagonal of the last two axes. It is PyTorch's `tril`, and gives an oracle tensor."""

def triu(input: ArrayLike, diagonal: SupportsIndex = 0, *, out: Tensor | None = None) -> Tensor:
    """Zeros below a diagonal of the last two axes. It is PyTorch's `triu`, and gives an oracle tensor."""

def unbind(input: ArrayLike, dim: SupportsIndex = 0, *, out: Tensor | None = None) -> tuple[Tensor, ...]:
    """`select` at each position of an axis. It is PyTorch's `unbind`, and gives an oracle tensor."""

def unflatten(input: ArrayLike, dim: SupportsIndex, sizes: _Ints, *, out: Tensor | None = None) -> Tensor:
    """Splits one axis into several. It is PyTorch's `unflatten`, and gives an oracle tensor."""

def unsqueeze(input: ArrayLike, dim: SupportsIndex, *, out: Tensor | None = None) -> Tensor:
    """Adds an axis of size 1. It is PyTorch's `unsqueeze`, and gives an oracle tensor."""

def where(condition: ArrayLike, input: ArrayLike, other: ArrayLike, *, out: Tensor | None = None) -> Tensor:
    """`input` where `condition` holds, else `other`. It is PyTorch's `where`, and gives an oracle tensor."""

@overload
def zeros(size: _Ints, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `zeros`, and gives an oracle tensor."""
@overload
def zeros(*size: SupportsIndex, dtype: _DType = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """It is PyTorch's `zeros`, and gives an oracle tensor."""

def zeros_like(input: ArrayLike, *, dtype: _DType = None, device: Any = None, requires_grad: bool = False, memory_format: Any = ..., out: Tensor | None = None) -> Tensor:
    """Zeros, laid out as a clone is. It is PyTorch's `zeros_like`, and gives an oracle tensor."""
