"""The torch tensors that a traced function brings along: buffers, parameters, closures and globals.

They become inputs of the Case. A write to one is recorded and never reaches the real tensor, also when no
traced tensor takes part, as in `self.count += 1`. To see such calls, a trace enters a TorchFunctionMode of
the torch that the caller has loaded. Torch runs only the calls that make constants: see constants.py.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from stridewise.case.validation import MAX_ELEMENTS
from stridewise.oracle.arrays.foreign import is_negated, is_torch_tensor, stored_array
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.constants import Constants, leaves, torch_tensors_in
from stridewise.oracle.frontend.element_type import with_torch_dtypes
from stridewise.oracle.frontend.memory import Memory
from stridewise.oracle.frontend.recording import Recorder, active_recorder
from stridewise.oracle.frontend.tensors import Tensor
from stridewise.oracle.frontend.torch_functions import WRITES, call_torch_function

# Calls that neither copy nor change elements. `__get__` is every property, such as shape and data.
_QUERIES = {"__get__", "__len__", "__repr__", "dim", "numel", "size", "stride", "storage_offset"}
_QUERIES |= {"element_size", "is_contiguous", "is_floating_point", "requires_grad_", "untyped_storage"}
_QUERIES |= {"is_conj", "is_neg"}


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Tensors:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self.recorder, self.memory = recorder, memory
        self.constants = Constants(recorder)
        # By id. Keeping the torch tensor keeps its id taken.
        self.handles: dict[int, tuple[Any, Tensor]] = {}

    def is_from_outside(self, value: Any) -> bool:
        return is_torch_tensor(value) and value not in self.constants

    def is_stale(self, tensor: Any) -> bool:
        """Has a recorded write changed what this torch tensor should hold?"""
        if tensor in self.constants:
            return self.constants.is_stale(tensor)
        return any(_address(tensor) in region for region in self.memory.regions_of(self.recorder.written))

    def handle(self, tensor: Any) -> Tensor:
        if id(tensor) not in self.handles:
            placed = self.memory.place(stored_array(tensor), negated=is_negated(tensor))
            self.handles[id(tensor)] = (tensor, Tensor(placed))
        return self.handles[id(tensor)][1]

    def capture(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.capture(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.capture, value))
        if value in self.constants:
            twin = self.constants.twin(value)
            return value if twin is None else twin
        # A storage too large for a Case cannot be shared, but a part of it can still be read as a copy.
        if self.is_from_outside(value) and value.untyped_storage().nbytes() <= MAX_ELEMENTS * value.itemsize:
            return self.handle(value)
        return value

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, operands = function.__name__.split(".")[0], torch_tensors_in((args, kwargs))
        is_traced = any(isinstance(operand, Tensor) for operand in leaves((args, kwargs)))
        if name in _QUERIES and not is_traced:
            return function(*args, **kwargs)
        in_place = WRITES.fullmatch(name) or kwargs.get("inplace")
        first: Any = args[0] if args else next(iter(kwargs.values()), None)
        destination = first if in_place else kwargs.get("out")
        written = torch_tensors_in(destination)
        on_model = partial(self._call_on_model, function, name, args, kwargs)
        if not (is_traced or any(map(self.is_from_outside, written)) or any(map(self.is_stale, operands))):
            result = function(*with_torch_dtypes(args), **with_torch_dtypes(kwargs))
            self.constants.note_call(operands, written, result, on_model)
            return result
        for constant in filter(self.constants.__contains__, written):
            self.constants.writable_twin(constant)
        result = on_model()
        for tensor in written:
            self._follow_shape(name, tensor)
        self._note_views_of_constants(operands, result)
        # `self.count += 1` assigns what it gets back, which must be the module's own tensor.
        return destination if written else result

    def _call_on_model(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = self.capture((args, kwargs))
        if function is getattr(sys.modules["torch"].Tensor, name, None) and isinstance(args[0], Tensor):
            return getattr(args[0], name)(*args[1:], **kwargs)  # Tensor.unfold is not F.unfold
        return call_torch_function(Tensor, name, args, kwargs)

    def _follow_shape(self, name: str, tensor: Any) -> None:
        """After a write, let the torch tensor answer questions about its shape as the model would."""
        model = self.capture(tensor)._value
        moved = model.geometry != (tensor.shape, tensor.stride())
        if tensor not in self.constants:
            if moved and tensor.numel():
                raise UnsupportedOperation(
                    f"{name} would reshape a torch tensor in place; pass it as an input"
                )
        elif moved:
            tensor.resize_(model.shape).as_strided_(*model.geometry, model.offset)

    def _note_views_of_constants(self, operands: list[Any], result: Any) -> None:
        """A traced view of a constant would miss what torch alone writes, so the model takes it over."""
        storages = {leaf._value.storage for leaf in leaves(result) if isinstance(leaf, Tensor)}
        twins = (self.constants.twin(operand) for operand in operands if operand in self.constants)
        self.recorder.written |= storages & {twin._value.storage for twin in twins if twin is not None}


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
        return [value for value in leaves(self.buffers) if isinstance(value, Tensor)]

    def restore(self) -> None:
        for attributes, copy in self.saved.values():
            attributes.clear()
            attributes.update(copy)


def _refusal_of(operator_name: str) -> UnsupportedOperation:
    return UnsupportedOperation(
        f"{operator_name} is a higher-order operator, which is outside the model; "
        "write it with Python's own `if` or `for`, or use trace_model"
    )


def _higher_order_operator_in(error: Exception) -> str | None:
    """The function of torch's, such as `while_loop`, in which the error arose.

    These check or compile their arguments before any mode sees the call, so each fails in its own way.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(("torch._higher_order_ops.", "torch.nn.attention.flex_attention")):
            return frame.f_code.co_name if frame.f_code.co_name != "__call__" else module.rpartition(".")[2]
    return None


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
            if isinstance(function, sys.modules["torch._ops"].HigherOrderOperator):
                raise _refusal_of(function.name())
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
    except Exception as error:
        if operator_name := _higher_order_operator_in(error):
            raise _refusal_of(operator_name) from error
        raise
    finally:
        modules.restore()
