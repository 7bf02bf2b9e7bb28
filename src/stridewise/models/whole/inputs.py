"""Copies a model's arguments for each call, giving them new data that the model is likely to accept."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import Any

import numpy as np
import torch

from stridewise.backends.protocol import Unsupported
from stridewise.models.recording.memory import Tensor, has_storage
from stridewise.models.recording.reach import modules_in, tensors_with_paths

# All of this check's own random numbers come from NumPy, so that they do not mix with the model's.
Generator = np.random.Generator
CopyData = Callable[[Tensor], Tensor]
# A batch that is cut from a data set is copied alone, if the set has more bytes than this.
_LARGEST_COPIED_BASE = 1 << 24


class Data(Enum):
    """The ways to make a call's inputs from the user's example: shuffle it, scale it or use it as it is."""

    SHUFFLED = auto()  # other floats of the same signs and range; integers in another order, unless sorted
    SCALED = auto()  # all floats times one factor
    EXAMPLE = auto()


@dataclass(frozen=True)
class ModelInputs:
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # The paths of those that all calls share, since the example holds no tensor in them: an empty cache, say.
    lasting: frozenset[str] = frozenset()
    # By the id of a copied argument that is no leaf of autograd, the leaf in which its gradient ends.
    gradient_holders: Mapping[int, Tensor] = field(default_factory=dict)

    def by_path(self) -> dict[str, Any]:
        by_position = {f"args[{position}]": value for position, value in enumerate(self.args)}
        return by_position | {f"kwargs[{name!r}]": value for name, value in self.kwargs.items()}

    def tensors(self) -> list[tuple[str, Tensor]]:
        """Return (path, tensor) for each tensor in the arguments, except in those that all calls share."""
        fresh = [(path, value) for path, value in self.by_path().items() if path not in self.lasting]
        return [leaf for path, value in fresh for leaf in tensors_with_paths(path, value)]

    def with_copies(self, copies: "Copies") -> "ModelInputs":
        """Return a deep copy of the arguments, in which each tensor is replaced by its entry in `copies`."""
        named = self.by_path()
        kept = [*modules_in(list(named.values())), *(named[path] for path in self.lasting)]
        memo = {**copies.by_id, **{id(each): each for each in kept}}
        args, kwargs = copy.deepcopy((self.args, dict(self.kwargs)), memo)
        return ModelInputs(args, kwargs, self.lasting, copies.gradient_holders)


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a tensor is non-empty, strided and unquantized, and has no known overlap with itself."""
    is_dense_data = has_storage(tensor) and not tensor.is_quantized
    return is_dense_data and tensor.numel() > 0 and torch._debug_has_internal_overlap(tensor) != 1


def is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_constant(tensor: Tensor) -> bool:
    return bool((tensor == tensor[(0,) * tensor.dim()]).all())


def wide(tensor: Tensor) -> Tensor:
    """Convert a tensor to float32 or a wider dtype, in which torch has all arithmetic."""
    if tensor.is_complex():
        return tensor.resolve_conj().to(torch.promote_types(tensor.dtype, torch.complex64))
    return tensor.double() if tensor.dtype == torch.float64 or not is_inexact(tensor) else tensor.float()


def _order(count: int, generator: Generator) -> Tensor:
    return torch.from_numpy(generator.permutation(count))


def _factors(shape: Any, generator: Generator, device: Any) -> Tensor:
    """Draw factors from 0.5 to 1. Scaling by them keeps signs, zeros, infinities and valid probabilities."""
    return torch.as_tensor(generator.uniform(0.5, 1, tuple(shape)), dtype=torch.float32, device=device)


def distinct_values(tensor: Tensor, generator: Generator) -> Tensor:
    """Draw values that differ from each other, to replace a tensor whose elements are all equal."""
    if is_inexact(tensor):
        values = wide(tensor)
        return torch.where(values == 0, 1, values) * _factors(tensor.shape, generator, tensor.device)
    order = _order(tensor.numel(), generator).view(tensor.shape)
    return order % 2 if tensor.dtype == torch.bool else order % max(tensor.shape, default=1)


def _is_sorted(tensor: Tensor) -> bool:
    """Is the tensor sorted along its last axis, as positions, lengths and padding masks must stay?"""
    steps = tensor.long().diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


def _new_values(tensor: Tensor, data: Data, generator: Generator, shuffles_sorted: bool) -> Tensor:
    if not is_inexact(tensor):
        if data is Data.SCALED or not tensor.dim() or (_is_sorted(tensor) and not shuffles_sorted):
            return tensor
        return tensor[..., _order(tensor.shape[-1], generator)]
    if is_constant(tensor) and data is Data.SHUFFLED:
        return distinct_values(tensor, generator)
    values = wide(tensor)
    if data is Data.SCALED:
        return values * _factors((), generator, tensor.device)
    # An additive mask or a triangular matrix must keep its pattern, so only ordinary numbers change places.
    is_ordinary = (values != 0) & (values.abs() < 1e4)
    ordinary = values[is_ordinary]
    ordinary = ordinary[_order(len(ordinary), generator)]
    return values.masked_scatter(is_ordinary, ordinary * _factors(ordinary.shape, generator, tensor.device))


def _root(tensor: Tensor) -> Tensor:
    """Return a view's base, if torch can rebuild the view from a copy of that base, or else the tensor."""
    base = tensor._base
    if base is None or (tensor.is_leaf and tensor.requires_grad) or tensor._view_func(base) is None:
        return tensor
    return base


class Copies:
    """Copies tensors so that views of one base, parameters and leaves of autograd remain so."""

    def __init__(self, tensors: Collection[Tensor], copy_data: CopyData, largest_base: float = -inf) -> None:
        """Copy each of `tensors` with `copy_data`. A view is copied together with its base.

        A base is left out if only one view uses it and it exceeds `largest_base` bytes plus 8 times the view.
        """
        self.by_id: dict[int, Tensor] = {}  # of the original
        self.gradient_holders: dict[int, Tensor] = {}  # as in ModelInputs
        roots = {id(tensor): (tensor, _root(tensor)) for tensor in tensors}.values()
        users = Counter(id(root) for _, root in roots)
        for old, root in roots:
            if root is not old and users[id(root)] == 1 and root.nbytes > largest_base + 8 * old.nbytes:
                self._add(old, copy_data(old.detach().clone()))
            elif id(root) not in self.by_id:
                self._add(root, copy_data(root.detach()))
            if id(old) not in self.by_id:
                base = self.by_id[id(root)]
                if base.stride() != root.stride():
                    raise Unsupported("views share a base whose strides the device does not keep")
                with torch.set_grad_enabled(old.requires_grad):
                    self.by_id[id(old)] = old._view_func_unsafe(base)  # `_view_func` refuses another device
            self.by_id[id(old)].__dict__.update(vars(old))  # such as the marks of torch._dynamo.mark_dynamic

    def _add(self, old: Tensor, data: Tensor) -> None:
        new = torch.nn.Parameter(data, False) if isinstance(old, torch.nn.Parameter) else data
        leaf = new.requires_grad_(old.requires_grad)
        if not old.is_leaf:
            with torch.enable_grad():
                new = leaf.clone()  # which the model may write, as it may write the original
            self.gradient_holders[id(new)] = leaf
        self.by_id[id(old)] = new


def copied(example: ModelInputs, data: Data, seed: int, state: Collection[Tensor]) -> ModelInputs:
    """Copy a model's arguments with new data, keeping their strides and which of them share memory.

    An argument that is one of the model's own tensors in `state`, or a view of one, is passed on uncopied.
    """
    generator, ids_of_state = np.random.default_rng(seed), set(map(id, state))
    tensors = [tensor for _, tensor in example.tensors()]
    kept = {id(each): each for each in tensors if {id(each), id(_root(each))} & ids_of_state}
    has_floats = any(map(is_inexact, tensors))
    shuffles_sorted = not has_floats and all(_is_sorted(t) for t in tensors if is_plain(t) and t.dim())
    storages: dict[Any, Any] = {}

    def with_new_data(old: Tensor) -> Tensor:
        tensor = copy.deepcopy(old, storages)
        if data is not Data.EXAMPLE and is_plain(tensor):
            tensor.copy_(_new_values(tensor, data, generator, shuffles_sorted))
        return tensor

    copies = Copies([each for each in tensors if id(each) not in kept], with_new_data, _LARGEST_COPIED_BASE)
    copies.by_id |= kept
    return example.with_copies(copies)
