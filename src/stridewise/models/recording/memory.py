"""Tracks the storages of a model's run, so that its writes can be undone and earlier contents be read.

It logs the elements that each write overwrites, so a storage that is only read is never copied.
"""

import ctypes
import math
import platform
from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from stridewise.case.dtypes import DTYPES, Array
from stridewise.case.strides import Sizes
from stridewise.models.events import View

Tensor = Any
DTYPE_NAMES = {getattr(torch, name): name for name in DTYPES}
# The model's storages up to this size are copied, as a safety net for writes that bypass the dispatcher.
_COPIED_BYTES = 1 << 22
_BYTES_BETWEEN_TRIMS = 1 << 26


def has_storage(tensor: Tensor) -> bool:
    """Tell whether a tensor is strided and has data, unlike sparse, nested, meta and wrapper tensors."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return False
    return bool(torch._C._has_storage(tensor))


def as_bytes(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@dataclass
class _Write:
    """The log's entry for one write to a storage."""

    time: int
    storage: Any
    placement: tuple[Sizes, Sizes, int]  # the shape, strides and offset of what it wrote, in bytes
    values: Tensor  # the bytes that it replaced, or while it is undone, the bytes that it wrote

    def on(self, data: Tensor) -> Tensor:
        return data.as_strided(*self.placement)

    def swap(self, data: Tensor) -> None:
        """Undo this write in `data`, a copy of the storage's bytes. A second call redoes the write."""
        current = self.on(data).clone()
        self.on(data).copy_(self.values)
        self.values = current


class StorageRecord:
    """One storage and the log of its writes. It is kept alive only while a Case may need its contents."""

    def __init__(self, storage: Any, *, existed_before: bool) -> None:
        self.name = ""  # of the first tensor on it that has one
        self.is_parameter = False
        self.existed_before = existed_before
        self.byte_count: int = storage.nbytes()
        # While this lives, no other storage can get the address by which the run knows this one.
        self._reservation = StorageWeakRef(storage)
        self._storage = storage if existed_before else None
        self.log: list[_Write] = []
        self._past: Tensor = None  # a copy of its bytes, on which writes are undone and redone
        self._undone = 0  # how many of the last writes in the log are undone there
        self._logged_bytes = 0  # since the run began
        self._original: Tensor = None  # a copy of its bytes before the run

    def hold(self, tensor: Tensor) -> int:
        """Keep the tensor's storage alive, and return how many more bytes are kept as a result."""
        is_new = self._storage is None
        self._storage = tensor.untyped_storage()
        self.byte_count = self._storage.nbytes()
        return self.byte_count if is_new else 0

    def before_write(self, tensor: Tensor, time: int) -> int:
        """Save a tensor's elements before a write, unless nothing needs them. Return the bytes saved."""
        if self._storage is None or not tensor.numel():
            return 0
        width = tensor.element_size()
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        shape = (*(extent if stride else 1 for extent, stride in pairs), width)
        strides = (*(stride * width for stride in tensor.stride()), 1)
        placement = (shape, strides, tensor.storage_offset() * width)
        replaced = as_bytes(self._storage).as_strided(*placement).clone()
        self.log.append(_Write(time, self._storage, placement, replaced))
        self._logged_bytes += replaced.numel()
        return int(replaced.numel())

    def _writes_before(self, time: float) -> int:
        return bisect_left(self.log, time, key=attrgetter("time"))

    def _bytes_at(self, time: float) -> Tensor:
        """Return the storage's bytes before operator number `time`. The next call may overwrite them."""
        done = len(self.log) - self._undone
        wanted = self._writes_before(time)
        if self._past is None:
            if done == wanted:
                return as_bytes(self._storage)
            self._past = as_bytes(self._storage).clone()
        writes = reversed(self.log[wanted:done]) if wanted < done else self.log[done:wanted]
        for write in writes:
            write.swap(self._past)
        self._undone = len(self.log) - wanted
        return self._past

    def _drop_past(self) -> None:
        if self._past is not None:
            self._bytes_at(math.inf)  # so that each write holds the bytes that it replaced again
            self._past = None

    def save_original(self) -> None:
        if self.existed_before and self._original is None:
            self._original = self._bytes_at(0).clone()
            self._drop_past()

    def contents(self, time: int) -> Array:
        """Return the storage's bytes before the model's operator number `time`. Do not modify the array."""
        data = self._bytes_at(time)
        # Tensor.numpy would forbid resizing the model's storage from then on.
        return np.from_dlpack(data.to("cpu", copy=data is self._past))

    def has_changed(self, time: int) -> bool:
        """Tell whether the write that was logged at operator number `time` really changed an element."""
        done = self._writes_before(time + 1)
        if not done or self.log[done - 1].time != time:
            return False
        write = self.log[done - 1]
        return not torch.equal(write.on(self._bytes_at(time + 1)), write.values)

    def forget(self) -> None:
        """Free the saved contents of this storage, except what is needed to undo the model's writes."""
        self._drop_past()
        if not self.existed_before:
            self._storage, self.log = None, []
        elif self._logged_bytes > self.byte_count:
            self.save_original()
            self.log = []

    def release(self) -> bool:
        """Restore the storage from its full copy, if one was saved. Tell if that undid an unlogged write."""
        has_missed = False
        if self._original is not None:
            data = as_bytes(self._storage)[: len(self._original)]
            if not _are_equal(data, self._original):
                data.copy_(self._original)
                has_missed = self._logged_bytes <= self.byte_count  # or else the log was dropped
        self._storage, self._original, self.log = None, None, []
        return has_missed


def _are_equal(first: Tensor, second: Tensor) -> bool:
    """Tell whether two tensors of bytes are equal, comparing eight bytes at a time where possible."""
    dtype = torch.uint8 if len(first) % 8 or not len(first) else torch.int64
    return bool(torch.equal(first.view(dtype), second.view(dtype)))


class StorageRecords:
    """Keeps one StorageRecord for each storage that a model uses."""

    def __init__(self) -> None:
        self.kept_bytes = 0  # how much has been held or logged since the last `forget`
        self._new_bytes = 0  # how much the run and the log have allocated since the heap was trimmed
        self._keeping: set[StorageRecord] = set()
        self._by_address: dict[int, StorageRecord] = {}
        self._names: dict[int, str] = {}  # by the tensor's id

    def learn(self, name: str, tensor: Tensor) -> None:
        """Record the name under which the model holds a tensor. The caller must keep the tensor alive."""
        record = self.of(tensor)
        record.name = record.name or name
        record.is_parameter |= isinstance(tensor, torch.nn.Parameter)
        self._names[id(tensor)] = name
        if record.byte_count <= _COPIED_BYTES:
            record.save_original()

    def _count_allocation(self, byte_count: int) -> None:
        """Count allocated bytes, and now and then give freed pages back to the system.

        The small records of a trace come to lie between freed tensors, and glibc then fails to use the gaps.
        Without this, a long loop takes as much memory as if it kept all its tensors.
        """
        self._new_bytes += byte_count
        if self._new_bytes > _BYTES_BETWEEN_TRIMS and platform.libc_ver()[0] == "glibc":
            self._new_bytes = 0
            ctypes.CDLL(None).malloc_trim(0)

    def of(self, tensor: Tensor, *, is_result: bool = False) -> StorageRecord:
        """Return or create the record of a tensor's storage. `is_result` marks it as made by the model."""
        storage = tensor.untyped_storage()
        if storage._cdata not in self._by_address:
            self._by_address[storage._cdata] = StorageRecord(storage, existed_before=not is_result)
            self._count_allocation(storage.nbytes() if is_result else 0)
        return self._by_address[storage._cdata]

    def view(self, tensor: Tensor) -> View:
        record = self.of(tensor)
        return View(
            record,
            DTYPE_NAMES.get(tensor.dtype) or str(tensor.dtype),
            tensor.storage_offset(),
            tuple(tensor.shape),
            tensor.stride(),
            is_negated=tensor.is_neg(),
            name=self._names.get(id(tensor), record.name),
            identity=id(tensor),
            is_base=not tensor._is_view(),
            is_given=id(tensor) in self._names,
        )

    def hold(self, tensor: Tensor) -> None:
        record = self.of(tensor)
        self._keeping.add(record)
        self.kept_bytes += record.hold(tensor)

    def before_write(self, tensor: Tensor, time: int) -> None:
        record = self.of(tensor)
        self._keeping.add(record)
        logged = record.before_write(tensor, time)
        self.kept_bytes += logged
        self._count_allocation(logged)

    def forget(self) -> None:
        """Free the storages and logged writes that were kept only to give Cases their data."""
        for record in self._keeping:
            record.forget()
        self._keeping, self.kept_bytes = set(), 0

    def release(self) -> list[str]:
        """Undo the model's writes. Name the tensors that were written outside torch, as through NumPy."""
        self.forget()
        # Several storages may lie on the same memory, so the writes to all of them are undone in one order.
        records = list(self._by_address.values())
        writes = [write for record in records for write in record.log]
        for write in sorted(writes, key=attrgetter("time"), reverse=True):
            write.on(as_bytes(write.storage)).copy_(write.values)
        return [record.name for record in reversed(records) if record.release()]
