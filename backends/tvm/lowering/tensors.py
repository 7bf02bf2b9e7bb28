"""Models PyTorch's mutable tensors, which can share memory, with the immutable values of TVM's Relax."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from stridewise.backends.tvm.lowering import lenses
from stridewise.backends.tvm.lowering.graph import Expr, Ints, full
from stridewise.backends.tvm.lowering.lenses import Lens
from stridewise.case import Input
from stridewise.case.dtypes import numpy_dtype
from stridewise.case.strides import addresses, format_strides
from stridewise.case.view_steps import view_steps


@dataclass(eq=False)
class RelaxStorage:
    """A storage that tensors share. A write replaces `value`, which all of them then read."""

    value: Expr
    strides: Ints  # of `value`, which covers the storage

    def flat(self, dtype: str) -> "Mutable":
        """View the whole storage as a vector of `dtype`, leaving out any bytes left over at the end."""
        order = sorted(range(self.value.ndim), key=lambda axis: -self.strides[axis])
        moving = [axis for axis in order if self.value.shape[axis] > 1]
        chain = [] if moving == sorted(moving) else [Lens("permute", order)]
        chain.append(Lens("reshape", (self.value.size,)))
        old, new = numpy_dtype(self.value.dtype).itemsize, numpy_dtype(dtype).itemsize
        size, spare_bytes = divmod(self.value.size * old, new)
        if spare_bytes:
            chain.append(Lens("slice", {0: range(size * new // old)}))
        if dtype != self.value.dtype:
            chain.append(Lens("bitcast", dtype))
        return Mutable(self, tuple(chain), 0, (size,), (1,), dtype)

    def view(self, offset: int, shape: Ints, strides: Ints, dtype: str) -> "Mutable":
        """View the storage as as_strided does, using Relax's slices, reshapes and permutes if possible."""
        if 0 in shape:
            return Mutable(self, (Lens("empty", full(shape, 0, dtype)),), offset, shape, strides, dtype)
        view = self.flat(dtype)
        for step in view_steps(Input("view", 0, offset, shape, strides, dtype), view.size, "flat"):
            match step.op:
                case "getitem":
                    ranges = (range(cut.start, cut.stop, cut.step or 1) for cut in step["index"])
                    lens = Lens("slice", dict(enumerate(ranges)))
                case "permute":
                    lens = Lens("permute", step["dims"])
                case "as_strided":
                    lens = Lens("take", addresses(shape, strides, offset))
                case _:
                    lens = Lens("reshape" if step.op == "view" else "expand", step["shape"])
            view = view.through(lens, shape, strides, offset=offset)
        return view


@dataclass(eq=False)
class Mutable:
    """A mutable tensor, with the offset, shape, strides and dtype that it would have in PyTorch.

    `chain` lists the view operations, such as slices, that compute its elements from its storage.
    """

    storage: RelaxStorage
    chain: tuple[Lens, ...]
    offset: int
    shape: Ints
    strides: Ints
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.ndim, 1)

    def through(self, lens: Lens, shape: Ints, strides: Ints, **changes: Any) -> "Mutable":
        """Return the view that `lens`, such as a slice, makes of this tensor. Keywords override fields."""
        chain = self.chain
        if chain and chain[-1].kind == lens.kind == "reshape":
            chain = chain[:-1]  # of two reshapes in a row, only the second matters
        return replace(self, chain=(*chain, lens), shape=shape, strides=strides, **changes)

    def read(self) -> Expr:
        return reduce(lenses.get, self.chain, self.storage.value)

    def write(self, new: Expr, *, partly: bool = False) -> None:
        """Write `new` into this view, converted and broadcast as by PyTorch's copy_.

        If elements of the view share an address, the first is stored, or with `partly`, one that has changed.
        """
        if not self.size:
            return
        view, new = self, new.astype(self.dtype).broadcast(self.shape)
        if not lenses.is_one_to_one(view.chain):
            # A parent that holds an element twice would put the stale copy back beside the new one.
            view = self.storage.view(self.offset, self.shape, self.strides, self.dtype)
        if not lenses.is_one_to_one(view.chain):
            view = self.storage.flat(self.dtype)
            places = addresses(self.shape, self.strides, self.offset)
            new = lenses.scatter(view.read(), places, new, changes_win=partly)
        self.storage.value = lenses.put(self.storage.value, view.chain, new)


def fresh(value: Expr, dense_strides: Ints | None = None) -> Mutable:
    """Return a tensor that holds `value` in a storage of its own. By default it is contiguous."""
    strides = format_strides(value.shape) if dense_strides is None else dense_strides
    return Mutable(RelaxStorage(value, strides), (), 0, value.shape, strides, value.dtype)
