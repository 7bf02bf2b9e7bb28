"""Tracks the storages of a model's run, so that its writes can be undone and earlier contents be read.

It logs the elements that each write overwrites, so a storage that is only read is never copied.
"""

import ctypes
import platform
from bisect import bisect_left
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from stridewise.case.arguments import MAX_RANK
from stridewise.case.dtypes import DTYPES, Array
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


def fits_a_case(tensor: Tensor) -> bool:
    return has_storage(tensor) and tensor.dtype in DTYPE_NAMES and tensor.dim() <= MAX_RANK


def as_bytes(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class _Overwritten(NamedTuple):
    time: int
    placement: tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and offset, in bytes
    values: Tensor

    def on(self, data: Tensor) -> Tensor:
        return data.as_strided(*self.placement)


class Memory:
    """One storage and the log of its writes. It is kept alive only while a Case may need its contents."""

    def __init__(self, storage: Any, *, existed_before: bool) -> None:
        self.name = ""  # of the first tensor on it that has one
        self.is_parameter = False
        self.existed_before = existed_before
        self.byte_count: int = storage.nbytes()
        # While this lives, no other storage can get the address by which the run knows this one.
        self._reservation = StorageWeakRef(storage)
        self._storage = storage if existed_before else None
        self._log: list[_Overwritten] = []
        self._logged_bytes = 0
        self._is_log_complete = True
        self._original: Tensor = None  # a copy of its bytes before the run
        # A copy that moves through the log, with the bytes that would redo each write that it has undone.
        self._past: Tensor = None
        self._undone: list[Tensor] = []

    def hold(self, tensor: Tensor) -> int:
        """Keep the tensor's storage alive, and return how many more bytes are kept as a result."""
        is_new, self._storage = self._storage is None, tensor.untyped_storage()
        self.byte_count = self._storage.nbytes()
        return self.byte_count if is_new else 0

    def before_write(self, tensor: Tensor, time: int) -> int:
        """Log the elements that a write will replace, if they may be needed, and return their byte count."""
        if self._storage is None or not tensor.numel():
            return 0
        width = tensor.element_size()
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        shape = (*(extent if stride else 1 for extent, stride in pairs), width)
        strides = (*(stride * width for stride in tensor.stride()), 1)
        placement = (shape, strides, tensor.storage_offset() * width)
        values = as_bytes(self._storage).as_strided(*placement).clone()
        self._log.append(_Overwritten(time, placement, values))
        self._logged_bytes += values.numel()
        return int(values.numel())

    def _rewound(self, data: Tensor) -> Tensor:
        for entry in reversed(self._log):
            entry.on(data).copy_(entry.values)
        return data

    def save_original(self) -> None:
        if self.existed_before and self._original is None:
            self._original = self._rewound(as_bytes(self._storage).clone())

    def _writes_before(self, time: int) -> int:
        return bisect_left(self._log, time, key=attrgetter("time"))

    def _after(self, writes: int) -> Tensor:
        """Return the storage's bytes as they were after the first `writes` logged writes."""
        if writes == len(self._log):
            return as_bytes(self._storage)
        if self._past is None:
            self._past = as_bytes(self._storage).clone()
        while (done := len(self._log) - len(self._undone)) != writes:
            if done > writes:
                entry = self._log[done - 1]
                self._undone.append(entry.on(self._past).clone())
                entry.on(self._past).copy_(entry.values)
            else:
                self._log[done].on(self._past).copy_(self._undone.pop())
        return self._past

    def contents(self, time: int) -> Array:
        """Return the storage's bytes before the model's operator number `time`. Do not modify the array."""
        data = self._after(self._writes_before(time))
        # Tensor.numpy would forbid resizing the model's storage from then on.
        return np.from_dlpack(data.to("cpu", copy=data is self._past))

    def has_changed(self, time: int) -> bool:
        """Tell whether the elements logged at operator number `time` changed before the next logged write."""
        writes = self._writes_before(time + 1)
        if not writes or (entry := self._log[writes - 1]).time != time:
            return False
        return not torch.equal(entry.on(self._after(writes)), entry.values)

    def forget(self) -> None:
        """Free all but what can undo the model's writes: the log or a copy of the storage, if smaller."""
        self._past, self._undone = None, []
        if not self.existed_before:
            self._storage, self._log = None, []
        elif self._logged_bytes > self.byte_count:
            self.save_original()
            self._log, self._is_log_complete = [], False

    def release(self) -> bool:
        """Undo the model's writes and release the storage. Return whether some write had not been logged."""
        has_missed = False
        if self.existed_before and (self._log or self._original is not None):
            data = self._rewound(as_bytes(self._storage))
            if self._original is not None and not _are_equal(data[: len(self._original)], self._original):
                data[: len(self._original)] = self._original
                has_missed = self._is_log_complete
        self._storage, self._original, self._past, self._log, self._undone = None, None, None, [], []
        return has_missed


def _are_equal(first: Tensor, second: Tensor) -> bool:
    """Tell whether two tensors of bytes are equal, comparing eight bytes at a time where possible."""
    dtype = torch.uint8 if len(first) % 8 or not len(first) else torch.int64
    return bool(torch.equal(first.view(dtype), second.view(dtype)))


def _trim_heap() -> None:
    """Give freed pages back to the system.

    The small records of a trace come to lie between freed tensors, and glibc then fails to use the gaps for
    new ones. Without this, a long loop takes as much memory as if it kept all its tensors.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Memories:
    """Keeps one Memory, the record of a storage and its writes, for each storage that a model uses."""

    def __init__(self) -> None:
        self.kept_bytes = 0  # how much has been held or logged since the last `forget`
        self._new_bytes = 0  # how much the run and the log have allocated since the heap was trimmed
        self._keeping: set[Memory] = set()
        self._by_address: dict[int, Memory] = {}
        self._names: dict[int, str] = {}  # by the tensor's id

    def learn(self, name: str, tensor: Tensor) -> None:
        """Note the model's own name for a tensor. The caller must keep that tensor alive."""
        memory = self.of(tensor)
        memory.name = memory.name or name
        memory.is_parameter |= isinstance(tensor, torch.nn.Parameter)
        self._names[id(tensor)] = name
        if memory.byte_count <= _COPIED_BYTES:
            memory.save_original()

    def _count_allocation(self, byte_count: int) -> None:
        self._new_bytes += byte_count
        if self._new_bytes > _BYTES_BETWEEN_TRIMS:
            self._new_bytes = 0
            _trim_heap()

    def of(self, tensor: Tensor, *, is_result: bool = False) -> Memory:
        """Return the record of a tensor's storage. A new one counts as pre-existing unless `is_result`."""
        storage = tensor.untyped_storage()
        if storage._cdata not in self._by_address:
            self._by_address[storage._cdata] = Memory(storage, existed_before=not is_result)
            self._count_allocation(storage.nbytes() if is_result else 0)
        return self._by_address[storage._cdata]

    def view(self, tensor: Tensor) -> View:
        memory, identity = self.of(tensor), id(tensor)
        dtype = DTYPE_NAMES.get(tensor.dtype) or str(tensor.dtype)
        geometry = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        name, is_given = self._names.get(identity, memory.name), identity in self._names
        return View(
            memory, dtype, *geometry, tensor.is_neg(), name, identity, not tensor._is_view(), is_given
        )

    def hold(self, tensor: Tensor) -> None:
        self._keeping.add(memory := self.of(tensor))
        self.kept_bytes += memory.hold(tensor)

    def before_write(self, tensor: Tensor, time: int) -> None:
        self._keeping.add(memory := self.of(tensor))
        self.kept_bytes += (logged := memory.before_write(tensor, time))
        self._count_allocation(logged)

    def forget(self) -> None:
        """Free the storages and logged writes that were kept only to give Cases their data."""
        for memory in self._keeping:
            memory.forget()
        self._keeping, self.kept_bytes = set(), 0

    def release(self) -> list[str]:
        """Undo the model's writes, and name the tensors that were written without PyTorch's dispatcher."""
        return [memory.name for memory in list(self._by_address.values()) if memory.release()]
