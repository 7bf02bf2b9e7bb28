"""Expresses views, and writes through them, with Relax's immutable values.

A *lens* is one view operation, such as a slice. Its `get` computes the view from the parent tensor, and
its `put` computes the parent as it is after a write to the view.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stridewise.backends.tvm.lowering.graph import Graph, Ints, Value, positions, scalar
from stridewise.case.dtypes import Array, numpy_dtype


@dataclass(frozen=True)
class Reshape:
    shape: Ints

    def get(self, graph: Graph, parent: Value) -> Value:
        return graph.reshape(parent, self.shape)

    def put(self, graph: Graph, parent: Value, new: Value) -> Value:
        return graph.reshape(new, parent.shape)


@dataclass(frozen=True)
class Permute:
    axes: Ints

    def get(self, graph: Graph, parent: Value) -> Value:
        shape = [parent.shape[axis] for axis in self.axes]
        # Not Graph.permute: TVM should get the operator that the program asked for, even if nothing moves.
        return graph.call("permute_dims", parent, list(self.axes), shape=shape, dtype=parent.dtype)

    def put(self, graph: Graph, parent: Value, new: Value) -> Value:
        return graph.permute(new, np.argsort(self.axes).tolist())


@dataclass(frozen=True)
class Slice:
    cuts: tuple[tuple[int, range], ...]  # an axis, and the positions kept on it

    def get(self, graph: Graph, parent: Value) -> Value:
        shape = list(parent.shape)
        for axis, kept in self.cuts:
            shape[axis] = len(kept)
        columns = zip(*((axis, kept.start, kept.stop, kept.step) for axis, kept in self.cuts), strict=True)
        return graph.call("strided_slice", parent, *map(list, columns), shape=shape, dtype=parent.dtype)

    def put(self, graph: Graph, parent: Value, new: Value) -> Value:
        (axis, kept), *others = self.cuts
        if others:
            new = Slice(tuple(others)).put(graph, Slice(self.cuts[:1]).get(graph, parent), new)
        bounds = (kept.start, kept.stop, kept.step)
        return graph.call(
            "slice_scatter", parent, new, *bounds, axis=axis, shape=parent.shape, dtype=new.dtype
        )


@dataclass(frozen=True)
class Bitcast:
    dtype: str

    def get(self, graph: Graph, parent: Value) -> Value:
        if parent.dtype == self.dtype:
            return parent
        old, new = (numpy_dtype(name).itemsize for name in (parent.dtype, self.dtype))
        shape = parent.shape if old == new else (*parent.shape[:-1], parent.shape[-1] * old // new)
        return graph.kernel("bitcast", parent, self.dtype, shape=shape, dtype=self.dtype)

    def put(self, graph: Graph, parent: Value, new: Value) -> Value:
        return Bitcast(parent.dtype).get(graph, new)


@dataclass(frozen=True, eq=False)
class Gather:
    """A view that lists the address of each element in a flat parent tensor, and so can have any strides.

    If a write has several elements for one address, the first is stored, or with `changes_win` a changed one.
    """

    addresses: Array
    changes_win: bool = False

    def get(self, graph: Graph, parent: Value) -> Value:
        index = positions(self.addresses)
        return graph.call("take", parent, index, axis=0, shape=index.shape, dtype=parent.dtype)

    def put(self, graph: Graph, parent: Value, new: Value) -> Value:
        addresses, new = self.addresses.ravel(), graph.reshape(new, (new.size,))
        distinct, first = np.unique(addresses, return_index=True)
        if distinct.size < addresses.size:
            if self.changes_win:
                return _put_changes(graph, parent, addresses, new)
            addresses, new = distinct, Gather(first).get(graph, new)
        index = positions(addresses)
        return graph.call("scatter_elements", parent, index, new, shape=parent.shape, dtype=parent.dtype)


def _put_changes(graph: Graph, parent: Value, addresses: Array, new: Value) -> Value:
    """Return `parent` with `new` written at `addresses`, skipping elements whose bits would not change."""
    bits = Bitcast(f"int{8 * numpy_dtype(new.dtype).itemsize}")
    old = Gather(addresses).get(graph, parent)
    changed = graph.elementwise("not_equal", bits.get(graph, new), bits.get(graph, old), dtype="bool")
    index = graph.elementwise("where", changed, positions(addresses), scalar(parent.size, "int64"))
    longer = graph.call("nn.pad", parent, [0, 1], shape=(parent.size + 1,), dtype=parent.dtype)
    written = graph.call("scatter_elements", longer, index, new, shape=longer.shape, dtype=longer.dtype)
    return Slice(((0, range(parent.size)),)).get(graph, written)


@dataclass(frozen=True)
class Expand:
    shape: Ints

    def get(self, graph: Graph, parent: Value) -> Value:
        return graph.broadcast(parent, self.shape)


@dataclass(frozen=True)
class Windows:
    axis: int
    size: int
    step: int

    def get(self, graph: Graph, parent: Value) -> Value:
        shape = [*parent.shape, self.size]
        shape[self.axis] = (shape[self.axis] - self.size) // self.step + 1
        arguments = (parent, self.axis, self.size, self.step)
        return graph.kernel("sliding_windows", *arguments, shape=shape, dtype=parent.dtype)


@dataclass(frozen=True)
class Empty:
    """A view without elements, which reads nothing from its parent."""

    value: Value

    def get(self, graph: Graph, parent: Value) -> Value:
        return self.value


# These keep distinct elements distinct, so a write can be put back through a chain of them.
OneToOne = Reshape | Permute | Slice | Bitcast
Writable = OneToOne | Gather
Lens = Writable | Expand | Windows | Empty


def _without_overridden_reshapes(chain: Sequence[Lens]) -> list[Lens]:
    """Drop each reshape that is directly followed by another one."""
    kept: list[Lens] = []
    for lens in chain:
        if isinstance(lens, Reshape) and kept and isinstance(kept[-1], Reshape):
            kept.pop()
        kept.append(lens)
    return kept


def get(graph: Graph, base: Value, chain: Sequence[Lens]) -> Value:
    for lens in _without_overridden_reshapes(chain):
        base = lens.get(graph, base)
    return base


def put(graph: Graph, base: Value, chain: Sequence[Lens], new: Value) -> Value:
    if not chain:
        return new
    first, *rest = _without_overridden_reshapes(chain)
    assert isinstance(first, Writable)
    if rest:
        new = put(graph, first.get(graph, base), rest, new)
    return first.put(graph, base, new)
