"""Cures for the known defects of Inductor's code for a GPU."""

from typing import Any
from unittest import mock

from stridewise.backends.lazy import V
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.torch.defects.conditions import NARROW_INTEGERS

_LACKS_ATOMIC_ADD = "needs_fallback_due_to_atomic_add_limitations"


@wrapping("torch._inductor.scheduler:_prune_redundant_deps")
def remember_reads_before_a_write(prune: Original, writer: Any, *rest: Any) -> None:
    """Makes Inductor always keep a write to a tensor after the loops that read the tensor's old values."""
    with mock.patch.object(writer.scheduler, "fusable_weak_dep", return_value=False):
        prune(writer, *rest)


@wrapping(f"torch._inductor.lowering:{_LACKS_ATOMIC_ADD}", f"torch._inductor.utils:{_LACKS_ATOMIC_ADD}")
def add_narrow_integers_eagerly(lacks_atomic_add: Original, dtype: Any) -> bool:
    """Makes Inductor use eager's kernels for scatters that add 8-bit or 16-bit integers, as for int64."""
    return str(dtype).removeprefix("torch.") in NARROW_INTEGERS or bool(lacks_atomic_add(dtype))


@wrapping("torch._inductor.codegen.triton:TritonKernel.load")
def keep_constant_loads_inside(load: Original, kernel: Any, name: str, index: Any) -> Any:
    """Makes a conditional load in a Triton kernel read index 0 if its constant index is out of bounds."""
    position = kernel.prepare_indexing(index)
    if kernel._load_mask and position.is_number:
        size = V.graph.get_buffer(name).get_layout().storage_size()
        if position < 0 or V.graph.sizevars.statically_known_geq(position, size):
            index = 0 * position
    return load(kernel, name, index)
