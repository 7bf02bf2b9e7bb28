"""A patch that repairs a known defect of `_foreach_mul_`, and the condition for which Cases meet it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.predicates import history
from stridewise.case import Case
from stridewise.oracle.strided.promotion import leaves_half_range


def scales_by_number_outside_half_range(case: Case) -> bool:
    return any(
        leaves_half_range(event.step["other"], tensor.dtype)
        for event in history(case)
        if event.step.op == "foreach_mul_" and not isinstance(event.step["other"], tuple)
        for tensor in event.operands.values()
    )


@contextmanager
def multiply_with_number_last() -> Iterator[None]:
    """Makes `_foreach_mul_` call `mul_` on each half-precision tensor whose dtype cannot hold the factor."""
    import torch

    original = torch.library.get_kernel("aten::_foreach_mul_.Scalar", "CPU")

    def kernel(keys: Any, tensors: Any, number: Any) -> None:
        def is_affected(tensor: Any) -> bool:
            return leaves_half_range(number, str(tensor.dtype).removeprefix("torch."))

        for tensor in filter(is_affected, tensors):
            tensor.mul_(number)
        if others := [tensor for tensor in tensors if not is_affected(tensor)]:
            original.call_boxed(keys, others, number)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_foreach_mul_.Scalar", kernel, "CPU", with_keyset=True)
        yield
