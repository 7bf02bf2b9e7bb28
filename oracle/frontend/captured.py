"""The torch tensors that a traced function brings along: buffers, parameters, closures and globals.

They become inputs of the Case. A write to one is recorded and never reaches the real tensor, also when no
traced tensor takes part, as in `self.count += 1`. To see such calls, a trace enters a TorchFunctionMode of
the torch that the caller has loaded. Torch runs only the calls that make constants.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.case.validation import MAX_ELEMENTS
from stridewise.oracle.arrays.foreign import as_array, is_torch_tensor
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.memory import Memory
from stridewise.oracle.frontend.recording import Recorder, active_recorder
from stridewise.oracle.frontend.tensors import Tensor
from stridewise.oracle.frontend.torch_functions import WRITES, call_torch_function

# Calls that neither copy nor change elements. `__get__` is every property, such as shape and data.
_QUERIES = {"__get__", "__len__", "__repr__", "dim", "numel", "size", "stride", "storage_offset"}
_QUERIES |= {"element_size", "is_contiguous", "is_floating_point", "requires_grad_", "untyped_storage"}


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [value]


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Tensors:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self.recorder, self.memory = recorder, memory
        # Both keep their torch tensors alive, so that no address or id is used again.
        self.constants: dict[int, Any] = {}  # made by the function itself, by the address of the storage
        self.handles: dict[int, tuple[Any, Tensor]] = {}  # by id

    def is_from_outside(self, value: Any) -> bool:
        return is_torch_tensor(value) and _address(value) not in self.constants

    def is_stale(self, value: Any) -> bool:
        """Has a recorded write changed what this torch tensor should hold?"""
        written = (region for region, copy in self.memory.storages.items() if copy in self.recorder.written)
        return self.is_from_outside(value) and any(_address(value) in region for region in written)

    def handle(self, tensor: Any) -> Tensor:
        if id(tensor) not in self.handles:
            self.handles[id(tensor)] = (tensor, Tensor(self.memory.place(as_array(tensor))))
        return self.handles[id(tensor)][1]

    def capture(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.capture(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.capture, value))
        # A storage too large for a Case cannot be shared, but a part of it can still be read as a copy.
        if self.is_from_outside(value) and value.untyped_storage().nbytes() <= MAX_ELEMENTS * value.itemsize:
            return self.handle(value)
        return value

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, operands = function.__name__.split(".")[0], _leaves((args, kwargs))
        if name in _QUERIES and not any(isinstance(operand, Tensor) for operand in operands):
            return function(*args, **kwargs)
        in_place = WRITES.fullmatch(name) or kwargs.get("inplace")
        first: Any = args[0] if args else next(iter(kwargs.values()), None)
        writes = any(map(self.is_from_outside, _leaves([first if in_place else None, kwargs.get("out")])))
        if not writes and not any(isinstance(value, Tensor) or self.is_stale(value) for value in operands):
            result = function(*args, **kwargs)
            old = set(map(_address, filter(is_torch_tensor, operands)))
            made = filter(is_torch_tensor, _leaves(result))
            self.constants |= {_address(tensor): tensor for tensor in made if _address(tensor) not in old}
            return result
        if writes and ("out" in kwargs or not is_torch_tensor(first)):
            raise UnsupportedOperation(f"this write by torch.{name} is outside the model")
        args, kwargs = self.capture((args, kwargs))
        if function is getattr(sys.modules["torch"].Tensor, name, None) and isinstance(args[0], Tensor):
            result = getattr(args[0], name)(*args[1:], **kwargs)  # Tensor.unfold is not F.unfold
        else:
            result = call_torch_function(Tensor, name, args, kwargs)
        if writes and first.numel() and self.handle(first)._value.geometry != (first.shape, first.stride()):
            raise UnsupportedOperation(f"{name} would reshape a torch tensor in place; pass it as an input")
        # `self.count += 1` assigns what it gets back, which must be the module's own tensor.
        return first if writes else result


class _Modules:
    """The attributes that each module had when the trace first met it."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.saved: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}  # a dict and its copy, by id
        self.buffers: dict[int, dict[str, Any]] = {}

    def remember(self, root: Any, *_: Any) -> None:
        if active_recorder.get() is not self.recorder:  # torch's hooks also fire for other threads
            return
        for module in root.modules():
            self.buffers[id(module)] = module._buffers
            for attributes in (vars(module), module._buffers, module._parameters, module._modules):
                self.saved.setdefault(id(attributes), (attributes, dict(attributes)))

    def before_assignment(self, module: Any, name: str, _: Any) -> None:
        if name in module._buffers:  # else the module is being built
            self.remember(module)

    def rebound_buffers(self) -> list[Tensor]:
        return [value for value in _leaves(self.buffers) if isinstance(value, Tensor)]

    def restore(self) -> None:
        for attributes, copy in self.saved.values():
            attributes.clear()
            attributes.update(copy)


@contextmanager
def watching_torch(fn: Any, recorder: Recorder, memory: Memory) -> Iterator[Callable[[], list[Tensor]]]:
    """Gives a function that lists the traced tensors that were assigned to buffers of modules."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield list
        return
    tensors, modules = _Tensors(recorder, memory), _Modules(recorder)
    recorder.capture = tensors.capture

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return tensors.call(function, args, kwargs or {})

    if isinstance(owner := getattr(fn, "__self__", fn), torch.nn.Module):
        modules.remember(owner)
    hooks = torch.nn.modules.module
    try:
        with (
            hooks.register_module_forward_pre_hook(modules.remember),
            hooks.register_module_buffer_registration_hook(modules.before_assignment),
            Mode(),
        ):
            yield modules.rebound_buffers
    finally:
        modules.restore()
