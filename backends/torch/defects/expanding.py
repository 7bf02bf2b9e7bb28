"""Helps the cures of PyTorch and XLA to write through views in which several elements share an address."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise.backends.lazy import torch

Tensor = Any
# A view op or a write with all its arguments but the tensor that it is applied to.
TensorFunction = Callable[[Tensor], Any]


class Expansion(NamedTuple):
    """Records that a view comes from `operand.expand(shape)`, and the views that were taken after that.

    It is kept in the view's attribute `expansion`.
    """

    operand: Tensor
    shape: Sequence[int]
    later_views: tuple[TensorFunction, ...] = ()


def note_view(source: Tensor, view: TensorFunction, result: Any) -> None:
    """Given `result = view(source)`, if `source` has an Expansion, gives `result` one that ends in `view`."""
    expansion = getattr(source, "expansion", None)
    if expansion is None:
        return
    if not isinstance(result, list | tuple):
        result.expansion = expansion._replace(later_views=(*expansion.later_views, view))
        return
    for number, part in enumerate(result):
        note_view(source, lambda tensor, number=number: view(tensor)[number], part)  # type: ignore[misc]


def _differs(new: Tensor, old: Tensor) -> Tensor:
    if not new.is_floating_point():
        return new != old
    is_number = (new == new) | (old == old)
    return ((new != old) | (1 / new != 1 / old)) & is_number  # the reciprocals tell the two zeros apart


def write_to_a_copy(expansion: Expansion, write: TensorFunction) -> None:
    """Does an in-place `write` to a view of an expanded tensor on a copy, then copies the changes back."""
    if 0 in expansion.shape:
        return
    old = expansion.operand
    target = new = old.expand(expansion.shape).clone(memory_format=torch.contiguous_format)
    for view in expansion.later_views:
        target = view(target)
    write(target)
    if not old.is_floating_point():  # ONNX and TVM may lack comparisons or `where` for narrower integers
        new, old = new.long(), old.long()
    # One flat chain of choices: nested ones, an axis at a time, take TVM minutes to simplify.
    repeats = [new]
    for axis in range(-new.dim(), 0):
        if axis < -old.dim() or old.shape[axis] != new.shape[axis]:
            repeats = [part.narrow(axis, start, 1) for part in repeats for start in range(new.shape[axis])]
    merged = repeats[0]
    for repeat in repeats[1:]:
        merged = torch.where(_differs(repeat, old), repeat, merged)
    expansion.operand.copy_(merged.reshape(old.shape))


def overlaps_itself(view: Tensor) -> bool:
    """Do two elements of the view share an address? It says no if a stride is 0 or a size is symbolic."""
    if not all(isinstance(number, int) and number for number in (*view.shape, *view.stride())):
        return False
    addresses = np.tensordot(view.stride(), np.indices(view.shape), 1)
    return len(np.unique(addresses)) < addresses.size


def write_to_all_repeats(view: Tensor, write: TensorFunction) -> None:
    """Applies `write` to a copy of the view, and gives each new value to all elements at the same address."""
    spare = 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    addresses = torch.arange(spare, device=view.device).as_strided(view.shape, view.stride())
    new = view.clone()
    write(new)
    memory = view.new_zeros(spare + 1).index_put((addresses,), view)
    memory = memory.index_put((torch.where(_differs(new, view), addresses, spare),), new)
    view.copy_(memory[addresses])
