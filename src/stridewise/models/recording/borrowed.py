"""Lets a function under `stridewise.trace` use real torch tensors beside the oracle tensors that it is given.

A tensor from outside, such as a module's buffer, becomes an input of the Case. A write to it is applied to
the oracle's copy, and never reaches the real tensor.

A tensor that the function makes itself, as with `torch.arange(6) % 3`, is computed by torch, so that any
operation may be used on it. Where the recorder can translate those operations, they are repeated on an oracle
tensor, its *mirror*, and enter the Case if the mirror is used. A tensor without a mirror enters it as data.

Once the oracle has written to its copy or to a mirror, the torch tensor is *stale*, and every later call on
it goes to the oracle.
"""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from stridewise.case.arguments import flattened, replaced
from stridewise.case.operations import Kind
from stridewise.case.validation import MAX_ELEMENTS, MAX_STEPS
from stridewise.models.events import ModelEvent, RecordedCall, View
from stridewise.models.recording.memory import StorageRecord, has_storage
from stridewise.models.recording.operators import tensors_in, written_by
from stridewise.models.recording.reach import state_of
from stridewise.models.recording.recorder import ModelRecorder
from stridewise.oracle.arrays.foreign import stored_array
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior, UnsupportedOperation
from stridewise.oracle.frontend.memory import InputMemory
from stridewise.oracle.frontend.spellings import create
from stridewise.oracle.frontend.step_log import StepLog
from stridewise.oracle.frontend.tensors import Tensor, apply, tensor
from stridewise.oracle.frontend.torch_functions import WRITES, call_torch_function
from stridewise.oracle.strided.storage import Storage

# Calls that neither read nor change elements. `__get__` is every property, such as shape and data.
_QUERIES = {"__get__", "__len__", "__repr__", "dim", "numel", "size", "stride", "storage_offset", "is_neg"}
_QUERIES |= {"element_size", "is_contiguous", "is_floating_point", "is_conj", "requires_grad_"}
_QUERIES |= {"untyped_storage"}
# A long computation of a constant must not use up the steps that a Case may have.
_MAX_STEPS_ON_MIRRORS = MAX_STEPS // 5


def _refusal_of(operator_name: str) -> UnsupportedOperation:
    return UnsupportedOperation(
        f"{operator_name} is a higher-order operator, which is outside the oracle's scope; "
        "write it with Python's own `if` or `for`, or use trace_model"
    )


class _TorchTensors(ModelRecorder):
    """Sends a traced function's torch calls to the oracle if they use a Case's tensors, else to torch."""

    def __init__(self, function: Any, log: StepLog, inputs: InputMemory) -> None:
        self._log, self._inputs = log, inputs
        self._from_outside: dict[View, Tensor] = {}
        # The first mirror on each storage covers all of it.
        self._mirrors: defaultdict[StorageRecord, dict[View, Tensor]] = defaultdict(dict)
        super().__init__(function, self._follow)

    def _save_state(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.state.add("", [each for each in state_of(model).values() if isinstance(each, torch.nn.Module)])

    def _is_from_outside(self, real: Any) -> bool:
        return has_storage(real) and self.records.of(real).existed_before

    def _mirrored_storages(self, real: Any) -> set[Storage]:
        """Return the storages of the oracle's copies of this torch tensor and of its views."""
        mirrors = self._mirrors[self.records.of(real)] if has_storage(real) else {}
        return {mirror._value.storage for mirror in mirrors.values()}

    def _is_stale(self, real: Any) -> bool:
        if self._is_from_outside(real):
            address = real.untyped_storage().data_ptr()
            return any(address in region for region in self._inputs.regions_of(self._log.written))
        return not self._log.written.isdisjoint(self._mirrored_storages(real))

    def _writable_mirror(self, real: Any) -> Tensor:
        """Return the oracle's copy of a tensor that the traced function made, creating it if need be."""
        view = self.records.view(real)
        mirrors = self._mirrors[view.record]
        if not mirrors:
            count = real.untyped_storage().nbytes() // real.itemsize
            is_whole = real.is_contiguous() and real.numel() == count
            whole = real if is_whole else real.as_strided((count,), (1,), 0)
            mirrors[self.records.view(whole)] = tensor(whole)
        if view not in mirrors:
            first = next(iter(mirrors.values()))
            if first.dtype != view.dtype:
                raise UnsupportedOperation("a tensor that is written is seen in a second dtype; use view()")
            mirrors[view] = first.as_strided(view.shape, view.strides, view.offset)
        return mirrors[view]

    def _stand_in(self, real: Any) -> Any:
        if not has_storage(real):
            return real
        view = self.records.view(real)
        if not view.record.existed_before:
            has_mirror = view in self._mirrors[view.record] or self._is_stale(real)
            return self._writable_mirror(real) if has_mirror else real
        if view.record.byte_count > MAX_ELEMENTS * real.itemsize:
            return real  # its storage is too large for a Case, but its own elements can enter as data
        if view not in self._from_outside:
            self._from_outside[view] = Tensor(self._inputs.place(stored_array(real), negated=view.is_negated))
        return self._from_outside[view]

    def capture(self, value: Any) -> Any:
        """Return `value` with each torch tensor replaced by the oracle's copy of it, where there is one."""
        with self._paused():
            return tree_map_only(torch.Tensor, self._stand_in, value)

    def _repeat_on_mirrors(self, call: RecordedCall) -> bool:
        """Repeat a torch call in the oracle, on its copies of the operands. Return whether that worked."""
        if any(view not in self._mirrors[view.record] for view in call.operands):
            return False
        is_large = any(math.prod(view.shape) > MAX_ELEMENTS for view in call.results)
        if is_large or len(self._log.tentative) >= _MAX_STEPS_ON_MIRRORS:
            return False
        arguments = {
            name: replaced(value, View, lambda view: self._mirrors[view.record][view])
            for name, value in call.arguments.items()
        }
        run = apply if "input" in arguments else create
        try:
            with self._log.tentatively():
                results = run(call.op, **arguments)
        except (UnsupportedOperation, UndefinedBehavior, InvalidArgument):
            return False
        if call.operation.kind is Kind.METADATA:
            del self._mirrors[call.operands[0].record][call.operands[0]]
        for view, mirror in zip(call.results, flattened(results), strict=False):
            if (view.dtype, view.shape, view.strides) == (mirror.dtype, mirror.shape, mirror.stride()):
                self._mirrors[view.record].setdefault(view, mirror)
        return True

    def _follow(self, events: list[ModelEvent]) -> None:
        """Repeat torch's calls on the oracle's copies of tensors, dropping any copy that misses a write."""
        for event in events:
            if not (event.call and self._repeat_on_mirrors(event.call)):
                for view in event.writes:
                    self._mirrors.pop(view.record, None)

    def _follow_shape(self, name: str, real: Any) -> None:
        """If an in-place call reshaped the oracle's copy of a torch tensor, reshape the tensor too."""
        before, mirror = self.records.view(real), self._stand_in(real)
        if (mirror.shape, mirror.stride()) == (before.shape, before.strides):
            return
        if not before.record.existed_before:
            real.resize_(mirror.shape).as_strided_(mirror.shape, mirror.stride(), mirror.storage_offset())
            mirrors = self._mirrors[before.record]
            mirrors[self.records.view(real)] = mirrors.pop(before)
        elif real.numel():
            raise UnsupportedOperation(f"{name} would reshape a torch tensor in place; pass it as an input")

    def _run_on_oracle(self, function: Any, name: str, args: Any, kwargs: Any, written: list[Any]) -> Any:
        with self._paused():
            for real in written:
                if has_storage(real) and not self._is_from_outside(real):
                    self._writable_mirror(real)
        mirrored = {each for real in tensors_in((args, kwargs)) for each in self._mirrored_storages(real)}
        args, kwargs = self.capture((args, kwargs))
        if function is getattr(torch.Tensor, name, None) and isinstance(args[0], Tensor):
            result = getattr(args[0], name)(*args[1:], **kwargs)  # Tensor.unfold is not F.unfold
        else:
            result = call_torch_function(name, args, kwargs)
        with self._paused():
            for real in written:
                self._follow_shape(name, real)
        # An oracle view of a mirror would miss what torch writes later, so the torch tensor counts as stale.
        storages = {leaf._value.storage for leaf in flattened(result) if isinstance(leaf, Tensor)}
        self._log.written |= storages & mirrored
        return result

    def run_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(function, torch._ops.HigherOrderOperator):
            raise _refusal_of(function.name())
        name = function.__name__.split(".")[0]
        is_traced = any(isinstance(operand, Tensor) for operand in flattened((args, kwargs)))
        if name in _QUERIES and not is_traced:
            return function(*args, **kwargs)
        first = args[0] if args else next(iter(kwargs.values()), None)
        destination = first if WRITES.fullmatch(name) or kwargs.get("inplace") else kwargs.get("out")
        written = tensors_in(destination)
        operands = tensors_in((args, kwargs))
        if is_traced or any(map(self._is_from_outside, written)) or any(map(self._is_stale, operands)):
            result = self._run_on_oracle(function, name, args, kwargs, written)
            # `self.count += 1` assigns what it gets back, which must be the module's own tensor.
            return destination if written else result
        result = super().run_function(function, args, kwargs)
        self._hand_over()
        return result

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if any(map(self._is_from_outside, written_by(operator, args, kwargs))):
            raise UnsupportedOperation(
                f"{operator} would write a tensor from outside, but the oracle lacks it"
            )
        # torch.tensor() shows its result only here. So does from_numpy(), whose storage cannot be resized.
        if operator is torch.ops.aten.lift_fresh.default and args[0].untyped_storage().resizable():
            self.records.of(args[0], is_result=True)
        return super().run_operator(operator, args, kwargs)

    def outputs(self, result: Any) -> Any:
        """Return the function's results, and then the oracle tensors that it assigned to modules' buffers."""
        buffers = flattened([module._buffers for module in self.state.modules()])
        return [self.capture(result), [each for each in buffers if isinstance(each, Tensor)]]


def call_with_torch(function: Callable[..., Any], args: list[Any], log: StepLog, inputs: InputMemory) -> Any:
    """Call a function on oracle tensors, also record the torch tensors that it uses, and return its outputs.

    An error from torch.while_loop or its like becomes a refusal that names that operator.
    """
    recorder = _TorchTensors(function, log, inputs)
    log.capture = recorder.capture
    try:
        return recorder.run(function, args, {})
    except Exception as error:
        # torch.while_loop and its like check their arguments before any mode sees them, each in its own way.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
            if module.startswith(("torch._higher_order_ops.", "torch.nn.attention.flex_attention")):
                raise _refusal_of(module.rpartition(".")[2] if name == "__call__" else name) from error
        raise
