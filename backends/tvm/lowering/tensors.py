"""Models PyTorch's mutable tensors, which can share memory, with the immutable values of TVM's Relax."""

import math
from dataclasses import dataclass, replace

from stridewise.backends.tvm.lowering import lenses
from stridewise.backends.tvm.lowering.graph import Graph, Ints, Value
from stridewise.backends.tvm.lowering.lenses import Lens
from stridewise.case import Input
from stridewise.case.dtypes import numpy_dtype
from stridewise.case.strides import addresses, format_strides
from stridewise.case.view_steps import view_steps

Chain = tuple[Lens, ...]


@dataclass(eq=False)
class Storage:
    """Memory that tensors share. A write replaces `value`, which all of them then read."""

    graph: Graph
    value: Value
    strides: Ints  # of `value`, which covers the storage

    def flat(self, dtype: str) -> "Tensor":
        """View the storage as a vector of `dtype` in memory order. Bytes that fill no element are cut."""
        order = tuple(sorted(range(self.value.ndim), key=lambda axis: -self.strides[axis]))
        moving = [axis for axis in order if self.value.shape[axis] > 1]
        chain: Chain = () if moving == sorted(moving) else (lenses.Permute(order),)
        size = self.value.size
        chain += (lenses.Reshape((size,)),)
        if dtype != self.value.dtype:
            old, new = (numpy_dtype(name).itemsize for name in (self.value.dtype, dtype))
            size = size * old // new
            if size * new < self.value.size * old:
                chain += (lenses.Slice(((0, range(size * new // old)),)),)
            chain += (lenses.Bitcast(dtype),)
        return Tensor(self, chain, 0, (size,), (1,), dtype)

    def view(self, offset: int, shape: Ints, view_strides: Ints, dtype: str) -> "Tensor":
        """Return the view that as_strided would, made of slices, reshapes and permutes if possible."""
        flat = self.flat(dtype)
        view = Tensor(self, flat.chain, offset, shape, view_strides, dtype)
        if not view.size:
            return replace(view, chain=(lenses.Empty(self.graph.full(shape, 0, dtype)),))
        for step in view_steps(Input("view", 0, offset, shape, view_strides, dtype), flat.size, "flat"):
            match step.op:
                case "getitem":
                    cuts = enumerate(range(cut.start, cut.stop, cut.step or 1) for cut in step["index"])
                    view.chain += (lenses.Slice(tuple(cuts)),)
                case "view":
                    view.chain += (lenses.Reshape(step["shape"]),)
                case "permute":
                    view.chain += (lenses.Permute(step["dims"]),)
                case "expand":
                    view.chain += (lenses.Expand(step["shape"]),)
                case _:
                    view.chain += (lenses.Gather(addresses(shape, view_strides, offset)),)
        return view


@dataclass(eq=False)
class Tensor:
    """A view of a Storage, with the offset, shape, strides and dtype that it would have in PyTorch.

    `chain` holds the lenses (see lenses.py) that compute the view's elements from the storage's value.
    """

    storage: Storage
    chain: Chain
    offset: int
    shape: Ints
    strides: Ints
    dtype: str

    @classmethod
    def fresh(cls, graph: Graph, value: Value, dense_strides: Ints | None = None) -> "Tensor":
        own = format_strides(value.shape) if dense_strides is None else dense_strides
        return cls(Storage(graph, value, own), (), 0, value.shape, own, value.dtype)

    @property
    def graph(self) -> Graph:
        return self.storage.graph

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.ndim, 1)

    def through(self, lens: Lens, shape: Ints, new_strides: Ints, shift: int = 0) -> "Tensor":
        """Return a view of this tensor made by `lens`, such as a slice, with an offset `shift` larger."""
        return Tensor(self.storage, (*self.chain, lens), self.offset + shift, shape, new_strides, self.dtype)

    def read(self) -> Value:
        return lenses.get(self.graph, self.storage.value, self.chain)

    def write(self, new: Value, *, partly: bool = False) -> None:
        """Write `new` into this view, converted and broadcast as by PyTorch's copy_.

        With `partly`, where several elements share an address, one whose value has changed is stored.
        """
        if not self.size:
            return
        graph, storage, chain = self.graph, self.storage, self.chain
        if not _is_one_to_one(chain):
            # A parent that holds an element twice would put the stale copy back beside the new one.
            chain = storage.view(self.offset, self.shape, self.strides, self.dtype).chain
        if not _is_one_to_one(chain):
            gather = lenses.Gather(addresses(self.shape, self.strides, self.offset), partly)
            chain = (*storage.flat(self.dtype).chain, gather)
        new = graph.broadcast(graph.astype(new, self.dtype), self.shape)
        storage.value = lenses.put(graph, storage.value, chain, new)


def _is_one_to_one(chain: Chain) -> bool:
    return all(isinstance(lens, lenses.OneToOne) for lens in chain)
