"""Implements PyTorch's tensor methods such as `tile` and `rot90` by combining the oracle's operations."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from stridewise.oracle.frontend.calling import loose_sizes, plain, scope_error
from stridewise.oracle.frontend.step_log import Handle
from stridewise.oracle.ops.elementwise import ElementRule
from stridewise.oracle.ops.masks import MaskRule
from stridewise.oracle.ops.views import ViewRule
from stridewise.oracle.strided.geometry import ShapeRule, broadcast_shapes, wrap_dim, wrap_dims


def _filled_with(value: int) -> Callable[..., Any]:
    def new(self: "Shorthands", *sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Any:
        return self.new_full(loose_sizes(sizes) if size is None else size, value, dtype=dtype, **options)

    return new


def _conversion(dtype: str) -> Callable[..., Any]:
    return lambda self, *, memory_format="preserve_format": self.to(dtype, memory_format=memory_format)


def _require_sum(reduce: str, include_self: bool) -> None:
    if reduce != "sum" or not include_self:
        raise scope_error("scatter_reduce of anything but a sum that includes the input")


class Shorthands(Handle):
    """The base class of oracle.Tensor. It holds the methods that just call other methods of a tensor."""

    def __getattr__(self, name: str) -> Any:
        raise scope_error(f"Tensor.{name}")

    # These methods return the tensor itself, since the oracle has one device and no complex numbers.

    def cpu(self) -> Any:
        return self

    conj = resolve_conj = resolve_neg = cpu
    real = property(cpu)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        return self

    def positive(self) -> Any:
        ElementRule.NUMERIC.require(self.dtype != "bool", dtypes=("bool",))
        return self

    # Views.

    @property
    def T(self) -> Any:
        return self.permute(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        return self.transpose(-2, -1)

    @property
    def data(self) -> Any:
        return self.detach()

    def t_(self) -> Any:
        ShapeRule.RANK.require(self.ndim <= 2, shape=self.shape)
        return self.transpose_(0, -1)

    def swapaxes(self, axis0: int, axis1: int) -> Any:
        return self.transpose(axis0, axis1)

    def ravel(self) -> Any:
        return self.contiguous().view(-1)

    def view_as(self, other: Any) -> Any:
        return self.view(other.shape)

    def reshape_as(self, other: Any) -> Any:
        return self.reshape(other.shape)

    def expand_as(self, other: Any) -> Any:
        return self.expand(other.shape)

    def resize_as_(self, the_template: Any) -> Any:
        return self.resize_(the_template.shape)

    def tensor_split(self, indices_or_sections: Any, dim: int = 0) -> tuple[Any, ...]:
        cuts = plain(indices_or_sections)
        if not isinstance(cuts, int | tuple):
            raise scope_error("tensor_split by a tensor")
        ShapeRule.RANK.require(self.ndim, shape=self.shape)
        axis = wrap_dim(dim, self.ndim)
        if isinstance(cuts, int):
            ViewRule.SPLIT.require(cuts > 0, sections=cuts)
            size, longer = divmod(self.shape[axis], cuts)
            cuts = tuple(accumulate(size + (part < longer) for part in range(cuts - 1)))
        before = (slice(None),) * axis
        return tuple(self.__getitem__((*before, slice(*ends))) for ends in pairwise((None, *cuts, None)))

    # Copies.

    def tile(self, *sizes: Any, dims: Any = None) -> Any:
        counts = tuple(loose_sizes(sizes) if dims is None else dims)
        return self.repeat((1,) * (self.ndim - len(counts)) + counts)

    def flipud(self) -> Any:
        ShapeRule.RANK.require(self.ndim, shape=self.shape)
        return self.flip(0)

    def fliplr(self) -> Any:
        return self.flip(1)

    def rot90(self, k: int = 1, dims: Any = (0, 1)) -> Any:
        ShapeRule.RANK.require(len(dims) == 2 <= self.ndim, dims=dims, shape=self.shape)
        first, second = wrap_dims(tuple(dims), self.ndim)
        if k % 4 == 0:
            return self.clone(memory_format="contiguous_format")
        if k % 4 == 2:
            return self.flip(first, second)
        return self.flip(second if k % 4 == 1 else first).transpose(first, second)

    def take(self, index: Any) -> Any:
        return self.reshape(-1)[(index,)].contiguous()

    def take_along_dim(self, indices: Any, dim: int | None = None) -> Any:
        if dim is None:
            return self.reshape(-1).gather(0, indices.reshape(-1))
        ShapeRule.RANK.require(self.ndim == indices.ndim, shape=self.shape, indices=tuple(indices.shape))
        axis = wrap_dim(dim, self.ndim)
        frames = [(*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :]) for tensor in (self, indices)]
        shape = list(broadcast_shapes(*frames))
        shape[axis] = -1
        extent = self.shape[axis] if self.ndim else 1
        if extent:  # unlike gather, take_along_dim wraps positions around
            indices = indices % extent
        return self.expand(shape).gather(axis, indices.expand(shape))

    def masked_select(self, mask: Any) -> Any:
        MaskRule.BOOL_MASK.require(plain(mask).dtype == "bool", dtype=mask.dtype)
        shape = broadcast_shapes(self.shape, tuple(mask.shape))
        return self.expand(shape)[(mask.expand(shape),)]

    def index_put(self, indices: Any, values: Any, accumulate: bool = False) -> Any:
        return self.clone().index_put_(indices, values, accumulate)

    def scatter_reduce(self, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True) -> Any:
        _require_sum(reduce, include_self)
        return self.scatter_add(dim, index, src)

    def clamp_min(self, min: Any) -> Any:
        return self.clamp(min=min)

    def clamp_max(self, max: Any) -> Any:
        return self.clamp(max=max)

    def logical_not(self) -> Any:
        negated = self.eq(False)
        if min(self.shape, default=2) > 1:
            return negated
        # Without a number as an operand, axes of size 0 and 1 get other strides.
        return self.ne(self).copy_(negated)

    def logical_and(self, other: Any) -> Any:
        return self.bool() & other.bool()

    def logical_or(self, other: Any) -> Any:
        return self.bool() | other.bool()

    new_zeros, new_empty, new_ones = _filled_with(0), _filled_with(0), _filled_with(1)

    # Writes.

    def scatter_reduce_(self, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True) -> Any:
        _require_sum(reduce, include_self)
        return self.scatter_add_(dim, index, src)

    def fill_diagonal_(self, fill_value: Any) -> Any:
        if self.ndim != 2:
            raise scope_error("fill_diagonal_ of anything but a matrix")
        self.diagonal().fill_(fill_value)
        return self

    def clamp_min_(self, min: Any) -> Any:
        return self.clamp_(min=min)

    def clamp_max_(self, max: Any) -> Any:
        return self.clamp_(max=max)

    def neg_(self) -> Any:
        return self.copy_(self.neg())

    # Conversions. They come last, since their names hide the built-in types.

    def type_as(self, other: Any) -> Any:
        return self.to(other.dtype)

    def type(self, dtype: Any) -> Any:
        return self.to(dtype=dtype)

    bfloat16, half = _conversion("bfloat16"), _conversion("float16")
    float, double = _conversion("float32"), _conversion("float64")
    byte, char, short = _conversion("uint8"), _conversion("int8"), _conversion("int16")
    int, long, bool = _conversion("int32"), _conversion("int64"), _conversion("bool")
