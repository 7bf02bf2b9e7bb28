"""Surrounds each buffer of a user's kernel with *margins* full of recognisable values, called *poison*.

This code is also copied into failure scripts. Each buffer is laid out like this:

    | slack | margin | buffer | margin | slack |

A stray write changes a margin, and a stray read carries poison into the result. The *slack* is unused memory
that absorbs writes which go further. With *guard pages*, any access to the slack crashes, and the margin on
one side is left out, so that the buffer touches the slack there.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

# A buffer's name, its flat contents, and its dtype.
Contents = tuple[str, Any, str]


class MemoryFault(Exception):
    """A kernel accessed memory that it should not, or left `out` unwritten. `args` is (symptom, message)."""


def as_bits(values: Any, dtype: str) -> Any:
    """View the elements as unsigned integers. If float32 stands in for bfloat16, keep its upper 16 bits."""
    bits = values.view(f"u{values.itemsize}")
    return (bits >> 16).astype("u2") if dtype == "bfloat16" and values.itemsize == 4 else bits


def quiet_bit(dtype: str) -> int:
    """Return the bit that turns a signalling NaN into a quiet one, or 0 for a dtype that has no NaN."""
    return {"float16": 1 << 9, "bfloat16": 1 << 6, "float32": 1 << 22, "float64": 1 << 51}.get(dtype, 0)


def poison(dtype: str, width: int, tag: int, finite: bool = False) -> int:
    """Return the bits of a poison value of `width` bytes. Each `tag`, from 0 to 29, gives another value.

    For floats it is a signalling NaN, which stays recognisable after arithmetic, though even `+= 0` flips
    one bit. A maximum may skip a NaN, so with `finite` the value is a huge number instead.
    """
    quiet = quiet_bit(dtype)
    if not quiet:
        return int.from_bytes(b"\x5a" * width, "big") + tag
    infinity = (1 << (8 * width - 1)) - 2 * quiet
    if finite:
        return infinity - 2 - tag
    return infinity + quiet // 2 + (0x5A00 if width > 2 else 0) + tag


def is_poison(values: Any, dtype: str, bits: int) -> Any:
    """Return a mask of the elements that are the NaN with these bits, ignoring the sign and quiet bit."""
    own = as_bits(values, dtype)
    changeable = quiet_bit(dtype) | 1 << (8 * own.itemsize - 1)
    return np.isnan(values) & ((own | changeable) == (bits | changeable))


class Fenced:
    """A copy of one buffer, with a margin of marker values on each side to detect stray accesses.

    If `flush` is "start" or "end", that side has no margin, so that a guard page can lie right beside it.
    """

    def __init__(self, contents: Contents, flush: str | None, alignment: int) -> None:
        import mmap

        self.name, values, self.dtype = contents
        bits, page = as_bits(values, self.dtype), mmap.PAGESIZE
        self.slack = 1 << 24  # it costs nothing while it is not touched
        margin = min(bits.nbytes // page + 1, 64) * page
        size = -(-bits.nbytes // page) * page + (margin if flush else 2 * margin)
        start = {None: margin, "start": 0, "end": (size - bits.nbytes) // alignment * alignment}[flush]
        memory = mmap.mmap(-1, size + 2 * self.slack, flags=mmap.MAP_PRIVATE)
        self.whole = np.frombuffer(memory, "u1", size, self.slack)
        self.inside = slice(start, start + bits.nbytes)
        own_dtype = values.dtype if values.itemsize == bits.itemsize else bits.dtype
        self.values = np.frombuffer(memory, own_dtype, bits.size, self.slack + start)
        self.bits = self.values.view(bits.dtype)
        self.bits[...] = bits
        self.margins = {
            "start": self.whole[:start].view(bits.dtype),
            "end": self.whole[self.inside.stop :].view(bits.dtype),
        }
        self.poisons: dict[str, int] = {}

    def guard(self) -> None:
        """Protect the memory beyond the buffer and its margins, so that any access there crashes."""
        import ctypes

        mprotect, first = ctypes.CDLL(None, use_errno=True).mprotect, self.whole.ctypes.data
        for address in (first - self.slack, first + self.whole.size):
            if mprotect(ctypes.c_void_p(address), ctypes.c_size_t(self.slack), 0):
                raise OSError(ctypes.get_errno(), "the guard pages could not be set up")


def beyond(name: str, side: str) -> str:
    return f"before the start of `{name}`" if side == "start" else f"past the end of `{name}`"


def first_element(name: str, mask: Any) -> str:
    return f"{name}[{', '.join(map(str, np.argwhere(mask)[0])) or '()'}]"


def require_intact_margins(buffers: Sequence[Fenced]) -> None:
    for buffer in buffers:
        for side, margin in buffer.margins.items():
            changed = np.flatnonzero(margin != buffer.poisons[side])
            if changed.size:
                nearest = changed[-1] - margin.size if side == "start" else buffer.bits.size + changed[0]
                amount = "1 element" if changed.size == 1 else f"{changed.size} elements"
                place = f"the nearest at index {nearest} of a buffer of {buffer.bits.size}"
                raise MemoryFault("out-of-bounds write", f"{amount} {beyond(buffer.name, side)}, {place}")


def require_no_stray_poison(results: Sequence[Contents], buffers: Sequence[Fenced]) -> None:
    """Raise MemoryFault if a result holds one of the NaNs that were placed around the buffers."""
    for name, values, dtype in results:
        if not quiet_bit(dtype) or not np.isnan(values).any():
            continue
        for buffer in (each for each in buffers if each.dtype == dtype):
            for side, bits in buffer.poisons.items():
                poisoned = is_poison(values, dtype, bits)
                if poisoned.any():
                    origin = f"comes from memory {beyond(buffer.name, side)}"
                    raise MemoryFault("out-of-bounds read", f"{first_element(name, poisoned)} {origin}")


def require_filled(observe: Callable[[int], Any], observed: Any) -> None:
    """Raise MemoryFault if the kernel left part of `out` unwritten, or used what `out` held before.

    `observed` is the result of a run. `observe(tag)` runs the kernel again, with other poison in `out`.
    """
    out, dtype = observed["outputs"][0], observed["dtypes"][0]
    bits = as_bits(out, dtype)
    unwritten = bits == poison(dtype, bits.itemsize, 0)
    if not quiet_bit(dtype) and unwritten.any():  # any integer can be the right result
        unwritten &= as_bits(observe(1)["outputs"][0], dtype) == poison(dtype, bits.itemsize, 1)
    if unwritten.any():
        count = f"{unwritten.sum()} of {out.size} elements"
        raise MemoryFault("unwritten", f"{first_element('out', unwritten)} was never written ({count})")
    if quiet_bit(dtype) and (stale := is_poison(out, dtype, poison(dtype, bits.itemsize, 0))).any():
        cause = "depends on what `out` held before the call; does the kernel add to it without clearing it?"
        raise MemoryFault("uninitialized read", f"{first_element('out', stale)} {cause}")


def call_fenced(
    call: Callable[[list[Fenced]], Any],
    contents: Sequence[Contents],
    results: Sequence[str],
    *,
    out: bool = False,
    finite: bool = False,
    guards: Sequence[str] = (),
    alignment: int = 1,
    guarded: Collection[str] | None = None,
    protected: bool = True,
    zeros: Collection[tuple[str, str]] = (),
) -> Any:
    """Run `call` on copies of the buffers in `contents`, with poison on both sides, and return its result.

    Raises MemoryFault if the kernel touched that poison. If `out` is set, the last buffer is the kernel's
    output, which it must fill. `results` are the outputs' names. `call` runs once for each side ("start",
    "end") in `guards`, with an inaccessible page on that side of each buffer. For diagnosis, `guarded` limits
    such pages to the named buffers, `protected=False` leaves them accessible, and `zeros` lists places that
    get 0 instead of poison, each as (buffer name, side) or ("out", "inside").
    """

    def observe(tag: int, flush: str | None) -> Any:
        buffers = []
        for number, (name, values, dtype) in enumerate(contents):
            own_flush = flush if guarded is None or name in guarded else None
            buffer = Fenced((name, values, dtype), own_flush, alignment)
            for own_tag, (side, margin) in enumerate(buffer.margins.items(), 2 + 2 * (number % 14)):
                bits = 0 if (name, side) in zeros else poison(dtype, margin.itemsize, own_tag, finite)
                margin[...] = buffer.poisons[side] = bits
            if own_flush and protected:
                buffer.guard()
            buffers.append(buffer)
        if out:
            last = buffers[-1]
            last.bits[...] = 0 if ("out", "inside") in zeros else poison(last.dtype, last.bits.itemsize, tag)
        observed = call(buffers)
        require_intact_margins(buffers)
        outputs = zip(results, observed["outputs"], observed["dtypes"], strict=False)
        pairs = zip(buffers, observed["buffers"], strict=True)
        afterwards = [(f"the buffer of {buffer.name}", values, buffer.dtype) for buffer, values in pairs]
        require_no_stray_poison([*outputs, *afterwards], buffers)
        return observed

    flushes: Sequence[str | None] = guards or (None,)
    first, *others = flushes
    observed = observe(0, first)
    for flush in others:
        observe(0, flush)
    if out:
        require_filled(lambda tag: observe(tag, first), observed)
        del observed["buffers"][-1]
        if observed["storages"] is not None:
            del observed["storages"][len(contents) - 1]
    return observed
