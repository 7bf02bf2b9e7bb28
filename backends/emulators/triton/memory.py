"""Checks each memory access of a Triton kernel for going out of bounds, and for data races.

A pointer holds a real address in its low bits, and the number of the tensor that it came from in its high
bits. So it keeps its origin through any arithmetic, and cannot stray into a neighbouring tensor unseen.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from triton._C.libtriton import interpreter as native

from stridewise.backends.emulators.triton.faults import KernelLine, Launch, place_of
from stridewise.backends.emulators.triton.races import ATOMIC, READ, WRITE, History
from stridewise.backends.protocol import AdapterLimit, Fault
from stridewise.case.dtypes import Array

_ADDRESS_BITS = 52
# A program that polls this often while nothing changes is waiting for another one.
_MOST_POLLS = 10_000


class TensorArgument(NamedTuple):
    """A tensor argument of a kernel: its address, and the range of addresses that its pointer may reach."""

    name: str
    address: int
    start: int
    stop: int
    itemsize: int

    def pointer(self, number: int) -> int:
        """Return the tensor's address, tagged in its high bits with `number` (1 for the first tensor)."""
        return (number << _ADDRESS_BITS) + self.address


def _pack(tensors: Sequence[TensorArgument]) -> tuple[list[int], int]:
    """Map the tensors' addresses into one compact range, in which overlapping tensors still overlap.

    Returns the amount to subtract from each tensor's addresses, and the size of the range in bytes.
    """
    shifts, shift, end = [0] * len(tensors), 0, 0
    for number, tensor in sorted(enumerate(tensors), key=lambda pair: pair[1].start):
        shift += max(0, tensor.start - end) // 8 * 8
        shifts[number], end = shift, max(end, tensor.stop)
    return shifts, end - shift


def _load(addresses: Array, itemsize: int) -> Array:
    """Return the bits at these addresses as unsigned integers, which compare equal for NaNs too."""
    bits = np.zeros(addresses.size, f"u{itemsize}")
    return np.asarray(native.load(addresses, np.ones(bits.size, bool), bits, bits.dtype))


class CheckedMemory:
    """Performs and checks the loads, stores and atomics of one launch, where their `mask` is true."""

    def __init__(self, launch: Launch, tensors: Sequence[TensorArgument]) -> None:
        self.launch = launch
        self._tensors = [TensorArgument("", 0, 0, 0, 8), *tensors]
        shifts, size = _pack(self._tensors)
        self._layout = np.array([(t.start, t.stop, s) for t, s in zip(self._tensors, shifts, strict=True)]).T
        self._cell_size = min(tensor.itemsize for tensor in self._tensors)
        self.history = History(size // self._cell_size + 1)
        self.program: tuple[int, ...] = ()
        self.places = [KernelLine((), "", 0)]  # of each access, by its number
        self._polls = 0

    def begin_program(self, program: tuple[int, ...]) -> None:
        self.program, self._polls = program, 0
        self.history.begin_program()

    def fault(self, symptom: str, cause: str, *earlier: KernelLine) -> Fault:
        """Make the Fault for a kernel's error. It quotes the running source line and `earlier` ones."""
        place, launch = place_of(self.program), self.launch
        message = f"emulated kernel {launch.kernel}, {place} of a grid of {launch.grid}: {cause}"
        quoted = [each.quoted() for each in dict.fromkeys((place, *earlier))]
        fault = Fault(symptom, message, "\n".join([*quoted, f"launch: {launch}"]))
        fault.by_emulator = True
        return fault

    def load(self, pointers: Array, mask: Array, dtype: Any, volatile: bool) -> Array:
        """Read through the pointers that `mask` selects. A volatile load is not checked for races."""
        addresses = self._addresses(pointers[mask], dtype.itemsize, READ)
        self._record(None if volatile else READ, pointers, mask, dtype.itemsize, None)
        return np.asarray(_load(addresses, dtype.itemsize).view(dtype))

    def store(self, pointers: Array, mask: Array, values: Array) -> None:
        addresses = self._addresses(pointers[mask], values.itemsize, WRITE)
        bits = values[mask].view(f"u{values.itemsize}")
        self._record(WRITE, pointers, mask, bits.itemsize, _load(addresses, bits.itemsize) != bits)
        native.store(addresses, bits, np.ones(bits.size, bool))
        for lost in pointers[mask][_load(addresses, bits.itemsize) != bits][:1]:
            raise self.fault("data race", f"two lanes write different values to {self._element(lost)}")

    def update(self, pointers: Array, mask: Array, operation: Callable[..., Any], *operands: Array) -> Array:
        """Apply an atomic operation at each pointer where `mask` is true, and return the old values."""
        dtype = operands[0].dtype
        addresses = self._addresses(pointers[mask], dtype.itemsize, WRITE)
        before = _load(addresses, dtype.itemsize)
        found = before.view(dtype).copy()
        current: dict[int, Any] = {}
        for lane, (address, *values) in enumerate(zip(addresses, *(o[mask] for o in operands), strict=True)):
            found[lane] = current.get(address, found[lane])
            current[address] = operation(found[lane], *values)
        after = np.array([current[address] for address in addresses], dtype).view(before.dtype)
        self._record(ATOMIC, pointers, mask, dtype.itemsize, before != after)
        native.store(addresses, after, np.ones(after.size, bool))
        return found

    def _numbers(self, pointers: Array) -> Array:
        return (pointers.view(np.int64) + (1 << _ADDRESS_BITS - 2)) >> _ADDRESS_BITS

    def _addresses(self, pointers: Array, itemsize: int, kind: str) -> Array:
        """Return the pointers' real addresses. Raise a Fault if one is out of bounds or misaligned."""
        numbers = self._numbers(pointers)
        addresses = pointers.view(np.int64) - (numbers << _ADDRESS_BITS)
        start, stop, _ = self._layout.take(numbers, 1, mode="clip")
        outside = (addresses < start) | (addresses > stop - itemsize) | (numbers >= len(self._tensors))
        for pointer in pointers[outside][:1]:
            if 0 < pointer < 1 << _ADDRESS_BITS - 2:
                raise AdapterLimit("it has no bounds for a pointer that was made from an integer")
            raise self.fault(f"out-of-bounds {kind}", f"the {kind} is of {self._element(pointer, True)}")
        for address in addresses[addresses % itemsize != 0][:1]:
            raise self.fault("misaligned address", f"a {kind} of {itemsize} bytes is at {address:#x}")
        return addresses.view(np.uint64)

    def _element(self, pointer: Any, with_bounds: bool = False) -> str:
        """Name the element that a pointer points at, as "x_ptr + 8"."""
        number = int(self._numbers(np.array([pointer]))[0])
        if not 0 < number < len(self._tensors):
            return "an address far from every tensor"
        tensor = self._tensors[number]
        offset = (int(pointer) - tensor.pointer(number)) // tensor.itemsize
        element = f"{tensor.name} {'-' if offset < 0 else '+'} {abs(offset)}"
        first, end = ((limit - tensor.address) // tensor.itemsize for limit in (tensor.start, tensor.stop))
        bounds = f"whose offsets run from {first} to {end - 1}" if end > first else "which is empty"
        return f"{element}, outside {tensor.name}, {bounds}" if with_bounds else element

    def _record(
        self, kind: str | None, pointers: Array, mask: Array, size: int, changes: Array | None
    ) -> None:
        """Record an access of `size` bytes at each selected pointer, and raise a Fault for a data race."""
        self.places.append(place_of(self.program))
        self._polls = 0 if changes is not None and changes.any() else self._polls + (kind in (None, ATOMIC))
        if self._polls > _MOST_POLLS:
            raise AdapterLimit("it runs one program at a time, and this one seems to wait for a later one")
        if size < self._cell_size:
            self.history.split_cells(self._cell_size // size)
            self._cell_size = size
        parts, active = size // self._cell_size, pointers[mask]
        numbers = self._numbers(active)
        packed = active.view(np.int64) - (numbers << _ADDRESS_BITS) - self._layout[2, numbers]
        cells = (packed[:, None] // self._cell_size + np.arange(parts)).ravel()
        # The sizes of blocks are powers of two, so adding the size keeps the lanes of different sizes apart.
        lanes = (np.flatnonzero(mask) + mask.size).repeat(parts)
        changed_cells = None if changes is None else changes.repeat(parts)
        if race := self.history.access(kind, cells, lanes, changed_cells):
            earlier, element = self.places[race.access], self._element(active[race.position // parts])
            other = "another lane" if earlier.program == self.program else "another program"
            cause = f"nothing orders this {kind} of {element} and the {race.kind} by {other} at {earlier}"
            raise self.fault("data race", cause, earlier)
