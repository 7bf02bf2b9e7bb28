"""Runs the operations of an emulated Triton kernel, and checks its loads, stores, branches and asserts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from triton._C.libtriton import ir
from triton.runtime.interpreter import TensorHandle

from stridewise.backends.emulators.triton.arithmetic import Arithmetic, numpy_dtype
from stridewise.backends.emulators.triton.memory import CheckedMemory
from stridewise.backends.emulators.triton.undefined import marked, marks, propagate
from stridewise.backends.protocol import Fault
from stridewise.case.dtypes import Array

_ATOMICS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("ADD", "FADD"), np.add),
    **dict.fromkeys(("MIN", "UMIN"), np.minimum),
    **dict.fromkeys(("MAX", "UMAX"), np.maximum),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda old, new: new,
}
# The operations after which a lane may hold what another one has loaded.
_EXCHANGES = ("trans", "cat", "join", "split", "gather", "dot", "dot_scaled", "histogram")
# Operations with one of these words in their name do not compute a tensor from other tensors.
_NOT_COMPUTING = {"load", "store", "atomic", "descriptor", "block", "advance", "print"}


class CheckingBuilder(Arithmetic):
    """Runs the operations of one kernel launch. Triton's interpreter calls its `create_*` methods."""

    memory: CheckedMemory  # set once the arguments are converted, which already needs a builder

    def decide(self, handle: Any, use: str = "a branch or a loop") -> Array:
        """Return the array that a branch, loop or assert tests. Raise a Fault if it is undefined."""
        self.use(handle)
        self._require_defined(use, True, handle)
        return np.asarray(handle.data)

    def use(self, handle: Any) -> None:
        """Note that the kernel used a value. If an atomic returned it, that may count as taking a lock."""
        if "acquires" in handle.attr:
            self.memory.history.acquire()

    def _require_defined(self, use: str, mask: Any, *handles: Any) -> None:
        for handle in handles:
            if "marks" in getattr(handle, "attr", ()) and (load := (marks(handle) * mask).max()):
                place = self.memory.places[load]
                cause = f"{use} depends on a lane that the load at {place} masked off without `other`"
                raise self.memory.fault("undefined value", cause, place)

    def _lanes(self, pointers: Any, mask: Any, *values: Any) -> Array:
        """Return a write's mask in the pointers' shape. Raise a Fault if it uses an undefined value."""
        self._require_defined("the mask of a write", True, mask)
        active = np.broadcast_to(True if mask is None else np.asarray(mask.data, bool), pointers.data.shape)
        self._require_defined("the address of a write", active, pointers)
        self._require_defined("a value that is written", active, *values)
        return active

    def _result(self, pointers: Any, active: Array, values: Array, other: Any = None) -> Any:
        """Return what a load or atomic gives: `values` where `active`, elsewhere `other` or undefined."""
        if other is None:
            # Used as an index, this filler is far out of bounds.
            data = np.full((*active.shape, values.itemsize), 0x7F, np.uint8).view(values.dtype)[..., 0].copy()
            unset: Any = np.int32(len(self.memory.places) - 1)
        else:
            data, unset = np.broadcast_to(other.data, active.shape).astype(values.dtype), marks(other)
        data[active] = values
        return marked(TensorHandle(data, pointers.get_element_ty()), unset * ~active)

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *hints: Any, **named: Any) -> Any:
        volatile = hints[-1] if hints else named["is_volatile"]
        active = np.broadcast_to(np.asarray(mask.data, bool), pointers.data.shape)
        # A lane with an undefined mask or address may read any value, as long as it stays in bounds.
        unsure = marks(mask) if isinstance(mask, TensorHandle) else 0
        reads = active | (unsure != 0)
        try:
            values = self.memory.load(pointers.data, reads, numpy_dtype(pointers.get_element_ty()), volatile)
        except Fault:
            self._require_defined("the address or the mask of a load", reads, pointers, mask)
            raise
        result = self._result(pointers, reads, values, other)
        if volatile:
            result.attr["acquires"] = True
        return marked(result, np.maximum(marks(result), np.maximum(unsure, marks(pointers) * reads)))

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        active = self._lanes(pointers, mask, value)
        self.memory.store(pointers.data, active, np.broadcast_to(value.data, active.shape))

    def _atomic(self, operation: Any, pointers: Any, mask: Any, order: Any, *operands: Any) -> Any:
        active = self._lanes(pointers, mask, *operands)
        values = (np.broadcast_to(operand.data, active.shape) for operand in operands)
        result = self._result(pointers, active, self.memory.update(pointers.data, active, operation, *values))
        if "RELEASE" in order.name:
            self.memory.history.release()
        if "ACQUIRE" in order.name:
            result.attr["acquires"] = True
        return result

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, order: Any, scope: Any) -> Any:
        return self._atomic(_ATOMICS[op.name], pointers, mask, order, value)

    def create_atomic_store(self, pointers: Any, value: Any, mask: Any, order: Any, scope: Any) -> None:
        self.create_atomic_rmw(ir.ATOMIC_OP.XCHG, pointers, value, mask, order, scope)

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, order: Any, scope: Any) -> Any:
        def swap(old: Any, wanted: Any, new: Any) -> Any:
            return new if old.tobytes() == wanted.tobytes() else old

        return self._atomic(swap, pointers, None, order, expected, value)

    def create_barrier(self) -> None:
        self.memory.history.barrier()

    def create_assert(self, condition: Any, message: str) -> None:
        if not self.decide(condition, "an assertion").all():
            raise self.memory.fault("device assertion", message or "the condition is false")

    def create_assume(self, condition: Any) -> None:
        self.create_assert(condition, "what tl.assume promises is false")


def _following(name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a Triton operation so that it passes on undefined elements, and informs the data race check."""

    def method(builder: CheckingBuilder, *arguments: Any) -> Any:
        result = operation(builder, *arguments)
        if name in _EXCHANGES:
            builder.memory.history.exchange()
        if notable := [a for a in arguments if isinstance(a, TensorHandle) and a.attr]:
            for handle in notable:
                builder.use(handle)
            if name != "gather":  # it marks its own result
                propagate(name, partial(operation, builder), arguments, result)
        return result

    return method


for _name in dir(Arithmetic):
    computes = _name.startswith("create_") and _NOT_COMPUTING.isdisjoint(_name.split("_"))
    if computes and _name not in vars(CheckingBuilder):
        setattr(CheckingBuilder, _name, _following(_name.removeprefix("create_"), getattr(Arithmetic, _name)))
