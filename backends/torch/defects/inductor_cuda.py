"""Patches that repair the known defects of Inductor's code for a GPU, and conditions for meeting them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.torch.defects.inductor import not_in_place_over_source as not_in_place_over_source
from stridewise.backends.torch.defects.tracing import has_dynamic_shapes as has_dynamic_shapes
from stridewise.case import Case

Original = Callable[..., Any]
_NARROW_INTEGERS = ("int8", "uint8", "int16")


@wrapping("torch._inductor.scheduler:_prune_redundant_deps")
def remember_reads_before_a_write(prune: Original, writer: Any, *rest: Any) -> None:
    """Keeps Inductor from pruning a write's dependence on earlier reads, so that fusion still checks it."""
    with mock.patch.object(writer.scheduler, "fusable_weak_dep", return_value=False):
        prune(writer, *rest)


def has_narrow_integers(case: Case) -> bool:
    return any(x.dtype in _NARROW_INTEGERS for event in history(case) for x in event.operands.values())


@contextmanager
def add_narrow_integers_eagerly() -> Iterator[None]:
    """Makes Inductor use eager's kernels for scatters that add 8-bit or 16-bit integers, as for int64."""

    def lacks_atomic_add(original: Original, dtype: Any) -> bool:
        return str(dtype).removeprefix("torch.") in _NARROW_INTEGERS or bool(original(dtype))

    name = "needs_fallback_due_to_atomic_add_limitations"
    with (
        wrapping(f"torch._inductor.lowering:{name}")(lacks_atomic_add)(),
        wrapping(f"torch._inductor.utils:{name}")(lacks_atomic_add)(),
    ):
        yield


@wrapping("torch._inductor.codegen.triton:TritonKernel.load")
def keep_constant_loads_inside(load: Original, kernel: Any, name: str, index: Any) -> Any:
    """Makes a masked Triton load read index 0 if its index is a constant that lies outside the tensor."""
    from torch._inductor.virtualized import V

    position = kernel.prepare_indexing(index)
    if kernel._load_mask and position.is_number:
        size = V.graph.get_buffer(name).get_layout().storage_size()
        if position < 0 or V.graph.sizevars.statically_known_geq(position, size):
            index = 0 * position
    return load(kernel, name, index)
