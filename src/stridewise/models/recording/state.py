"""Saves the Python state that a model's run may change, such as attributes, and puts it back afterwards."""

import contextlib
import copy
import inspect
import operator
import random
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stridewise.models.recording.memory import Tensor, has_storage
from stridewise.models.recording.reach import Held, holds_data, members, slots_of, used_by_code, walk


@contextlib.contextmanager
def kept_random_state() -> Iterator[None]:
    """Restore the random generators of Python, NumPy and torch when the block ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_everything(seed: int) -> None:
    """Seed the generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed % (1 << 32))
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, saved: dict[Any, Any] | list[Any]) -> None:
    """Restore the saved items of a dict, list, deque or set, if its items have changed."""
    now, before = _items(container), _items(saved)
    if len(now) != len(before) or not all(map(operator.is_, now, before)):
        container.clear()
        fill = container.update if isinstance(container, dict | set) else container.extend
        fill(saved)


def _placement(tensor: Tensor) -> tuple[Any, ...]:
    address = tensor.untyped_storage()._cdata
    return address, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def _put_in_place(tensor: Tensor, alias: Tensor) -> None:
    if _placement(tensor) != _placement(alias):
        tensor.data = alias


def _is_plain_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__") and type(value).__module__ in ("builtins", "itertools")


class SavedState:
    """Saves and restores the Python state that given objects refer to, but not the elements of tensors."""

    def __init__(self, on_tensor: Callable[[str, Tensor], None] = lambda name, tensor: None) -> None:
        """Start with nothing saved. `on_tensor(name, tensor)` is called for each tensor met while saving."""
        self._on_tensor = on_tensor
        self._seen: dict[int, Any] = {}
        self._restorers: list[Callable[[], object]] = []
        self._stand_ins: dict[int, Any] = {}  # by the id of the iterator
        self._models: list[Any] = []

    def add(self, name: str, root: Any) -> None:
        walk([Held(root, name=name)], self._seen, self._save)

    def add_model(self, model: Any) -> None:
        """Save the state that a model refers to. For a function, even a library's, that includes globals."""
        while isinstance(model, partial):
            self.add("", (model.args, model.keywords))
            model = model.func
        self._models.append(inspect.unwrap(model) if isinstance(model, FunctionType) else model)
        self.add("", (self._models[-1], model))

    def _stand_in(self, iterator: Any) -> Any:
        """Return a copy of an iterator for the model to consume, or the original if it cannot be copied."""
        if id(iterator) not in self._stand_ins:
            copied = iterator
            with contextlib.suppress(TypeError), warnings.catch_warnings(action="ignore"):
                copied = copy.copy(iterator)
            self._stand_ins[id(iterator)] = self._stand_ins[id(copied)] = copied
        return self._stand_ins[id(iterator)]

    def _save(self, held: Held) -> Iterator[Held]:
        """Save the state of one object, and yield the objects that it refers to."""
        value = held.value
        if isinstance(value, dict):
            if not value and type(value) in (dict, OrderedDict):  # each module has a dozen of these
                self._restorers.append(value.clear)
                return
            saved = dict(value.items())
            self._restorers.append(partial(_refill, value, saved))
            for key, item in saved.items():
                if _is_plain_iterator(item):
                    value[key] = self._stand_in(item)
        elif isinstance(value, torch.Tensor):
            self._save_tensor(held.name, value)
        elif isinstance(value, list | deque | set | bytearray):
            self._restorers.append(partial(_refill, value, list(value)))
        else:
            self._save_data(value)
        yield from map(held.part, value) if isinstance(value, set) else members(held)
        if holds_data(value) or isinstance(value, FunctionType):
            yield held.part(getattr(value, "__dict__", None))
        for used in used_by_code(held, is_model=any(value is model for model in self._models)):
            if used.variable:
                self._restorers.append(used.variable.restore)
                if _is_plain_iterator(used.value):
                    used.variable.assign(self._stand_in(used.value))
            yield used

    def modules(self) -> list[Any]:
        """Return the modules that were saved."""
        return [value for value in self._seen.values() if isinstance(value, torch.nn.Module)]

    def _save_data(self, value: Any) -> None:
        """Save the contents of a NumPy array, the state of a random generator, or an object's `__slots__`."""
        restorers = self._restorers
        if isinstance(value, np.ndarray):
            if value.flags.writeable and not isinstance(value, np.memmap):
                restorers.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, torch.Generator):
            restorers.append(partial(value.set_state, value.get_state()))
        elif isinstance(value, np.random.RandomState):
            restorers.append(partial(value.set_state, value.get_state(legacy=False)))
        elif isinstance(value, np.random.Generator | np.random.BitGenerator):
            bits = value.bit_generator if isinstance(value, np.random.Generator) else value
            restorers.append(partial(setattr, bits, "state", bits.state))
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            restorers.append(partial(value.setstate, value.getstate()))
        elif holds_data(value):
            for name, item in slots_of(value).items():
                restorers.append(partial(object.__setattr__, value, name, item))

    def save_placement(self, tensor: Tensor) -> None:
        """Save a tensor's storage, offset, shape and strides, but not its elements."""
        self._restorers.append(partial(_put_in_place, tensor, tensor.detach()))

    def _save_tensor(self, name: str, tensor: Tensor) -> None:
        self._on_tensor(name, tensor)
        if not has_storage(tensor):
            return
        was_leaf, required_grad = tensor.is_leaf, tensor.requires_grad
        gradient = tensor.grad if was_leaf else None
        version = None if tensor.is_inference() else tensor._version

        def restore() -> None:
            if was_leaf and not tensor.is_leaf and not tensor._is_view():
                tensor.detach_()
            if was_leaf and tensor.is_leaf:
                if tensor.grad is not gradient:
                    tensor.grad = gradient
                if tensor.requires_grad != required_grad:
                    tensor.requires_grad_(required_grad)
            # Autograd refuses a backward pass through a tensor that counts as written since.
            if version is not None and tensor._version != version:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))

        self._restorers.append(restore)
        self.save_placement(tensor)
        self.add(f"{name}.grad", gradient)

    def restore(self) -> None:
        for restore in reversed(self._restorers):
            restore()
