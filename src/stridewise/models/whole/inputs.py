"""Copies of a model's arguments for each call, with new data that the model is likely to accept."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from stridewise.models.recording.memory import Tensor, has_storage
from stridewise.models.recording.reach import modules_in, tensors_with_paths

# All of this check's own random numbers come from NumPy, so that they do not mix with the model's.
Generator = np.random.Generator
# A batch that is cut from a data set is copied alone, if the set has more bytes than this.
_LARGEST_COPIED_BASE = 1 << 24


class Data(Enum):
    """How far a call's data are from the example's. Each is tried if eager refuses the one before."""

    SHUFFLED = auto()  # other floats of the same signs and range; integers in another order, unless sorted
    SCALED = auto()  # all floats times one factor
    EXAMPLE = auto()


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # The paths of those that all calls share, since the example holds no tensor in them: an empty cache, say.
    lasting: frozenset[str] = frozenset()

    @classmethod
    def of_example(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Arguments":
        named = cls(tuple(args), kwargs).by_path()
        return cls(
            tuple(args), kwargs, frozenset(path for path in named if not tensors_with_paths("", named[path]))
        )

    def by_path(self) -> dict[str, Any]:
        by_position = {f"args[{position}]": value for position, value in enumerate(self.args)}
        return by_position | {f"kwargs[{name!r}]": value for name, value in self.kwargs.items()}

    def tensors(self) -> list[tuple[str, Tensor]]:
        """Return the tensors that each call gets anew, with their paths."""
        named = self.by_path().items()
        return [
            leaf
            for path, value in named
            if path not in self.lasting
            for leaf in tensors_with_paths(path, value)
        ]


@dataclass(frozen=True)
class CopiedArguments(Arguments):
    # By the id of an argument that is no leaf of autograd, the leaf in which its gradient ends.
    gradient_holders: Mapping[int, Tensor] = field(default_factory=dict)


def is_plain(tensor: Tensor) -> bool:
    """Can each of its elements be given a value of its own?"""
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
    """Draw factors from 0.5 to 1. They keep signs, zeros and infinities, and no probability exceeds 1."""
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
    """Return the tensor's base if the view can be repeated on a copy of it, and else the tensor."""
    base = tensor._base
    if base is None or (tensor.is_leaf and tensor.requires_grad) or tensor._view_func(base) is None:
        return tensor
    return base


def _with_replaced_tensors(
    arguments: Arguments, new: Mapping[int, Any], gradient_holders: Mapping[int, Tensor]
) -> CopiedArguments:
    """Copy the arguments, with the tensors of `new`, by id, in place of the old ones."""
    named = arguments.by_path()
    kept = [*modules_in(list(named.values())), *(named[path] for path in arguments.lasting)]
    args, kwargs = copy.deepcopy(
        (arguments.args, dict(arguments.kwargs)), {**new, **{id(each): each for each in kept}}
    )
    return CopiedArguments(args, kwargs, arguments.lasting, gradient_holders)


def copied(example: Arguments, data: Data, seed: int, state: Collection[int] = ()) -> CopiedArguments:
    """Copy the example with new data, but the same strides and sharing. Tensors in `state` are kept."""
    generator = np.random.default_rng(seed)
    tensors = {id(tensor): tensor for _, tensor in example.tensors()}
    roots = {key: _root(tensor) for key, tensor in tensors.items()}
    new = {key: tensor for key, tensor in tensors.items() if key in state or id(roots[key]) in state}
    users = Counter(map(id, roots.values()))
    has_floats = any(map(is_inexact, tensors.values()))
    shuffles_sorted = not has_floats and all(
        _is_sorted(t) for t in tensors.values() if is_plain(t) and t.dim()
    )
    storages: dict[Any, Any] = {}
    holders = {}

    def renewed(old: Tensor, alone: bool = False) -> Tensor:
        tensor = old.detach().clone() if alone else copy.deepcopy(old.detach(), storages)
        if data is not Data.EXAMPLE and is_plain(tensor):
            tensor.copy_(_new_values(tensor, data, generator, shuffles_sorted))
        if isinstance(old, torch.nn.Parameter):
            return torch.nn.Parameter(tensor, old.requires_grad)
        leaf = tensor.requires_grad_(old.requires_grad)
        if old.is_leaf:
            return leaf
        with torch.enable_grad():
            tensor = leaf.clone()  # which the model may write, as it may write the example
        holders[id(tensor)] = leaf
        return tensor

    for key, old in tensors.items():
        root = roots[key]
        if key in new:
            continue
        if root is old or (users[id(root)] == 1 and root.nbytes > _LARGEST_COPIED_BASE + 8 * old.nbytes):
            new[key] = renewed(old, alone=root is not old)
        else:
            if id(root) not in new:
                new[id(root)] = renewed(root)
            with torch.set_grad_enabled(old.requires_grad):
                new[key] = old._view_func(new[id(root)])
        vars(new[key]).update(vars(old))  # such as the marks of torch._dynamo.mark_dynamic
    return _with_replaced_tensors(example, new, holders)


def moved_tensors(tensors: Collection[Tensor], move: Callable[[Tensor], Tensor]) -> dict[int, Tensor]:
    """Copy tensors to another device, and return them by their old ids. Views of one base stay so."""
    users = Counter(id(_root(tensor)) for tensor in tensors)
    new: dict[int, Tensor] = {}
    for tensor in tensors:
        root = _root(tensor) if users[id(_root(tensor))] > 1 else tensor
        if id(root) not in new:
            there = move(root.detach()).requires_grad_(root.requires_grad)
            is_parameter = isinstance(root, torch.nn.Parameter)
            new[id(root)] = torch.nn.Parameter(there, root.requires_grad) if is_parameter else there
        new.setdefault(id(tensor), new[id(root)] if root is tensor else tensor._view_func(new[id(root)]))
    return new


def moved(arguments: CopiedArguments, move: Callable[[Tensor], Tensor]) -> CopiedArguments:
    """Copy the arguments to another device."""
    tensors = {id(tensor): tensor for _, tensor in arguments.tensors()}
    new, holders = moved_tensors(tensors.values(), move), {}
    for key in tensors.keys() & arguments.gradient_holders.keys():
        leaf = new[key]
        with torch.enable_grad():
            new[key] = leaf.clone()
        holders[id(new[key])] = leaf
    return _with_replaced_tensors(arguments, new, holders)
