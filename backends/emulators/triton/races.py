"""Finds data races: two accesses to one location that nothing orders, of which one changes it.

A *program* is one instance of a kernel in the grid, and a *lane* is one position in a block of values.
Programs run one after another, and their accesses are numbered from 1. These accesses count as ordered:

- The accesses of one lane. Blocks of different sizes have different lanes, and a scalar has one lane.
- The accesses of one program on either side of `tl.debug_barrier`.
- A read and a later write of one program, if values were exchanged between lanes in the meantime, as by a
  reduction or `tl.trans`. The write may then depend on the read, and so have to wait for it.
- An access that its program followed with a releasing atomic, and one of a program that has used the result
  of an acquiring atomic. That is how a lock or a counter of finished programs works.
"""

from typing import NamedTuple

import numpy as np

from stridewise.case.dtypes import Array

READ, WRITE, ATOMIC = "read", "write", "atomic"
_SEVERAL_LANES = -1


class Race(NamedTuple):
    """A data race: which element of the new access races, and the earlier access's kind and serial number."""

    position: int
    kind: str
    access: int


class History:
    """Remembers the reads, writes and atomics on each unit (*cell*) of memory in a launch, to find races."""

    def __init__(self, cells: int) -> None:
        # For each kind and cell: the first access, the last one, and the lane of those not yet ordered.
        self._records = {kind: np.zeros((3, cells), np.int32) for kind in (READ, WRITE, ATOMIC)}
        self._changed = np.zeros(cells, bool)
        self._released = bytearray(1)  # for each access
        self.begin_program()

    @property
    def _latest(self) -> int:
        return len(self._released) - 1

    def split_cells(self, parts: int) -> None:
        """Split each tracked unit of memory into `parts`, for a kernel that accesses smaller elements."""
        self._records = {kind: record.repeat(parts, 1) for kind, record in self._records.items()}
        self._changed = self._changed.repeat(parts)

    def begin_program(self) -> None:
        self._before_program = self._before_release = self._latest
        self._acquired = False
        self.barrier()

    def barrier(self) -> None:
        self._ordered_until = dict.fromkeys(self._records, self._latest)

    def exchange(self) -> None:
        self._ordered_until[READ] = self._latest

    def release(self) -> None:
        self._released[self._before_release + 1 :] = b"\1" * (self._latest - self._before_release)
        self._before_release = self._latest

    def acquire(self) -> None:
        self._acquired = True

    def access(self, kind: str | None, cells: Array, lanes: Array, changes: Array | None) -> Race | None:
        """Record a read, write or atomic on cells of memory. Return its race with an earlier one, or None.

        If `kind` is None, the access is only counted. `changes` tells which cells get a new value, since
        storing the value that a cell already holds is no race.
        """
        self._released.append(0)
        if kind is None:
            return None
        race = None
        if kind != WRITE:
            writers = (WRITE,) if kind == ATOMIC else (WRITE, ATOMIC)
            race = self._find(writers, cells, lanes, self._changed[cells], latest_only=True)
        if changes is not None:
            others = (READ, WRITE) if kind == ATOMIC else (READ, WRITE, ATOMIC)
            race = race or self._find(others, cells, lanes, changes, latest_only=False)
            self._changed[cells[changes]] = True
        first, last, lane = self._records[kind]
        alone = (last[cells] <= self._ordered_until[kind]) | (lane[cells] == lanes)
        lane[cells] = lanes
        lane[cells[~alone | (lane[cells] != lanes)]] = _SEVERAL_LANES
        first[cells[first[cells] == 0]] = last[cells] = self._latest
        return race

    def _find(
        self, kinds: tuple[str, ...], cells: Array, lanes: Array, relevant: Array, latest_only: bool
    ) -> Race | None:
        """Return a race of the current access with an earlier one of these `kinds`, or None.

        Only the elements of the current access for which the mask `relevant` is true are checked.
        """
        if not relevant.any():
            return None
        for kind in kinds:
            first, last, lane = self._records[kind][:, cells]
            in_program = (last > self._ordered_until[kind]) & (lane != lanes)
            suspects = [(last, self._in_other_program(last))]
            # A read skips the first store: programs may all store one value, and read their own back.
            if not latest_only or kind == ATOMIC:
                suspects.append((first, self._in_other_program(first)))
            for accesses, unordered in (*suspects, (last, in_program)):
                for position in np.flatnonzero(unordered & relevant)[:1]:
                    return Race(position, kind, accesses[position])
        return None

    def _in_other_program(self, accesses: Array) -> Array:
        """Tell which `accesses` an earlier instance of the kernel made, with no lock to order them."""
        unordered = (accesses > 0) & (accesses <= self._before_program)
        return unordered & ~np.frombuffer(self._released, bool)[accesses] if self._acquired else unordered
