"""Runs a model eagerly, intercepts its torch calls, and records each operation as a ModelEvent.

Calls are watched at two levels. Low-level operators, such as `aten.mm`, show every write. Python functions,
such as `F.linear`, show which operators belong to one call in the model's code. Such a call enters a Case
whole or not at all, so that the views inside a matmul or a norm make no Cases.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from stridewise.case.arguments import MAX_RANK
from stridewise.case.operations import Kind
from stridewise.models.events import ModelEvent, Place, RecordedCall, Stack, View
from stridewise.models.recording.memory import DTYPE_NAMES, StorageRecord, StorageRecords, Tensor, has_storage
from stridewise.models.recording.operators import FunctionMode, schema_of, tensors_in, written_by
from stridewise.models.recording.places import Places
from stridewise.models.recording.reach import tensors_within
from stridewise.models.recording.state import SavedState
from stridewise.models.recording.translation import (
    TRANSLATORS,
    WHOLE_CALLS,
    NotOurs,
    checked_call,
    whole_call,
)
from stridewise.oracle.frontend.tracing import parameter_names

# These operators only pass on a tensor or one of its numbers, so they are not recorded.
_NO_OPERATIONS = ("detach", "detach_", "alias", "lift_fresh", "_local_scalar_dense")
# These methods give a tensor's memory to code that can write it unseen.
_EXPOSING = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.data_ptr, torch.Tensor.__dlpack__)
# The functions that these operators take are recorded as if the model had called them itself.
_CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output", "scan", "map_impl")
# Once a run keeps this much for its Cases, they are made at the next layer or turn of a loop, which frees it.
_BYTES_IN_A_BATCH = 1 << 25


def _changes_nothing(call: RecordedCall | None) -> bool:
    """Tell whether a call only makes a view that is identical to its operand, such as `x[:]`."""
    return call is not None and call.operation.kind is Kind.VIEW and call.results == call.operands


@dataclass
class _Group:
    """Collects the low-level operators, such as `aten.mm`, that torch runs for one call in a model."""

    name: str
    time: int
    parts: list[ModelEvent] = field(default_factory=list)  # the operators that could be translated
    is_ours: bool = True  # every operator so far could be translated
    reads: list[View] = field(default_factory=list)
    writes: list[View] = field(default_factory=list)
    made: set[StorageRecord] = field(default_factory=set)  # the records of the storages that are new


class ModelRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Records one call of a model, and puts back what that call changed."""

    supports_higher_order_operators = True

    def __init__(self, model: Any, on_events: Callable[[list[ModelEvent]], None]) -> None:
        """Prepare to record `model`. `on_events` gets lists of operations, whose data are freed after it."""
        super().__init__()
        self.records = StorageRecords()
        self.state = SavedState(self._learn_tensor)
        self.written_unseen: list[str] = []  # the tensors that something wrote without the dispatcher
        self._on_events = on_events
        self._events: list[ModelEvent] = []
        self._visited: set[tuple[Place, Stack]] = set()  # where the events of this batch come from
        self._exposures: list[ModelEvent] = []  # the events that may or may not have written
        self._clock = 0
        self._group: _Group | None = None
        self.places = Places(model, self._save_module)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Tell torch not to hide this recorder from Dynamo, since doing so imports Dynamo, which is slow."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # In inference mode, operators arrive that autograd would have broken into others.
        if schema_of(func).is_composite:
            with self:
                return func.decompose(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            return self.run_operator(func, args, kwargs or {})

    def _learn_tensor(self, name: str, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError(
                f"{name} is a lazy parameter, which a run would change: call the model once first"
            )
        if tensor.is_meta:
            raise ValueError(f"{name or 'a tensor'} is on the meta device, but a trace needs real tensors")
        if has_storage(tensor):
            self.records.learn(name, tensor)

    def _save_module(self, module: Any) -> None:
        with self._paused():
            self.state.add("", module)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Within the block, hide torch calls from the recorder, and from transforms such as `vmap`."""
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
            yield

    def _hand_over(self) -> None:
        """Pass the recorded operations to `on_events`, and free the tensors that were kept for them."""
        with self._paused():
            for event in self._exposures:
                if not event.writes[0].record.has_changed(event.time):
                    event.writes = ()
            self._on_events(self._events)
            self.records.forget()
        self._events, self._visited, self._exposures = [], set(), []

    def _hand_over_if_full(self) -> None:
        """Flush the recorded operations if they hold much memory and a layer or loop iteration has ended."""
        if self.records.kept_bytes > _BYTES_IN_A_BATCH and self._events:
            last = self._events[-1]
            place, stack = self.places.here()
            is_new_turn = (place, stack) in self._visited and stack <= last.stack
            if is_new_turn or last.section != self.places.section:
                self._hand_over()

    def _converted(self, value: Any, *, is_operand: bool = True) -> Any:
        """Return a call's argument as it is recorded: a tensor as its storage and layout, a dtype by name."""
        if isinstance(value, torch.Tensor):
            if not has_storage(value) or value.dtype not in DTYPE_NAMES or value.dim() > MAX_RANK:
                raise NotOurs
            if is_operand:
                self.records.hold(value)
            return self.records.view(value)
        if isinstance(value, list | tuple):
            return tuple(map(self._converted, value))
        if isinstance(value, torch.dtype):
            return DTYPE_NAMES.get(value, value)
        if isinstance(value, torch.memory_format):
            return str(value).removeprefix("torch.")
        return value.item() if isinstance(value, np.generic) else value

    def _results(self, result: Any) -> tuple[View, ...]:
        return tuple(self._converted(tensor, is_operand=False) for tensor in tensors_in(result))

    def _add_event(self, event: ModelEvent, position: int = 0) -> None:
        event.place, stack = self.places.here()
        event.stack = (*stack, (0, position))
        event.section = self.places.section
        self._visited.add((event.place, stack))
        self._events.append(event)

    @contextmanager
    def _grouped(self, name: str) -> Iterator[_Group]:
        """Collect the dispatcher's operators during one torch call, and record them when it ends.

        That happens even if the call raises, since the model may catch the exception and go on.
        """
        if self._group:
            yield self._group
            return
        self._hand_over_if_full()
        group = self._group = _Group(name, self._clock)
        try:
            yield group
        except BaseException:
            group.is_ours = False
            raise
        finally:
            self._group = None
            if group.is_ours:
                for position, event in enumerate(group.parts):
                    if not _changes_nothing(event.call):
                        self._add_event(event, position)
            elif group.reads or group.made:
                writes = [view for view in group.writes if view.record not in group.made]
                self._add_event(ModelEvent(group.name, group.reads, writes, group.time))

    def _note_results(self, result: Any) -> set[StorageRecord]:
        """Return the records of the storages in an operator's result. Mark new ones as made in the run."""
        return {self.records.of(each, is_result=True) for each in tensors_in(result) if has_storage(each)}

    def _views(self, value: Any) -> list[View]:
        return [self.records.view(tensor) for tensor in tensors_in(value) if has_storage(tensor)]

    def _log_writes(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[View]:
        """Save what an operator is about to change, and return the tensors that it writes."""
        written = [tensor for tensor in written_by(operator, args, kwargs) if has_storage(tensor)]
        for tensor in written:
            if not schema_of(operator).only_reshapes:
                self.records.before_write(tensor, self._clock)
            elif self.records.of(tensor).existed_before:
                self.state.save_placement(tensor)
        return self._views(written)

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a low-level torch operator, and record it as part of the model's call that led to it."""
        schema = schema_of(operator)
        namespace, _, name = schema.name.rpartition("::")
        if namespace == "aten" and name in _NO_OPERATIONS:
            return operator(*args, **kwargs)
        with self._grouped(name) as group:
            group.reads += self._views((args, kwargs))
            arguments = None
            if namespace == "aten" and name in TRANSLATORS:
                with suppress(NotOurs):  # before the operator runs, since it may change its operands' shapes
                    arguments = {k: self._converted(v) for k, v in schema.bind(args, kwargs).items()}
            group.writes += self._log_writes(operator, args, kwargs)
            time = self._clock
            self._clock += 1
            result = operator(*args, **kwargs)
            group.made |= self._note_results(result) - {view.record for view in group.reads}
            calls = []
            if arguments is not None:
                with suppress(NotOurs):
                    calls = TRANSLATORS[name](arguments, self._results(result))
            group.parts += [ModelEvent.of(call, time) for call in calls]
            group.is_ours &= bool(calls)
        return result

    def _expose(self, name: str, tensor: Tensor) -> None:
        """Record that a call such as `numpy()` gave out a tensor's memory, where writes cannot be seen.

        The call counts as a write, unless the tensor's elements later turn out to be unchanged.
        """
        # Kernels and checks for tied weights ask for the addresses of all weights, too many to copy.
        if not has_storage(tensor) or (name == "data_ptr" and self.records.of(tensor).is_parameter):
            return
        self.records.hold(tensor)
        self.records.before_write(tensor, self._clock)
        view = self.records.view(tensor)
        self._exposures.append(ModelEvent(name, [view], [view], self._clock))
        self._add_event(self._exposures[-1])
        self._clock += 1

    def _call_watched(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with FunctionMode(self.run_function), self:
            return function(*args, **kwargs)

    def _run_control_flow(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run torch.cond or its like without recording it, but record the functions that it calls."""
        with self._paused():
            self._add_event(ModelEvent(operator.name(), self._views((args, kwargs)), [], self._clock))
        watched = [partial(self._call_watched, each) if callable(each) else each for each in args]
        with _disable_current_modes():
            result = operator(*watched, **kwargs)
        self._note_results(result)
        return result

    def _run_whole(self, group: _Group, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a function such as `F.pad`, and record one step for it instead of the operators inside it."""
        try:
            op, arguments = whole_call(function, args, kwargs, self._converted)
        except NotOurs:
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        with suppress(NotOurs):
            call = checked_call(op, arguments, self._results(result))
            # Under autocast, some of these functions convert their operand first.
            if all(view.dtype == arguments["input"].dtype for view in call.results):
                group.parts, group.is_ours = [ModelEvent.of(call, group.time)], True
        return result

    def run_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a torch function that the model calls, and record its low-level operators as one group."""
        name = getattr(function, "__name__", type(function).__name__)
        if self._group or name == "__get__":
            return function(*args, **kwargs)
        if function in _EXPOSING:
            self._hand_over_if_full()
            with self._paused():
                self._expose(name, args[0])
            return function(*args, **kwargs)
        if isinstance(function, torch._ops.HigherOrderOperator) and function.name() in _CONTROL_FLOW:
            return self._run_control_flow(function, args, kwargs)
        with self._grouped(name) as group:
            if function in WHOLE_CALLS:
                return self._run_whole(group, function, args, kwargs)
            return function(*args, **kwargs)

    def _save_state(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = parameter_names(getattr(model, "forward", model))
        for number, value in enumerate(args):
            self.state.add(names[number] if number < len(names) else f"arg{number}", value)
        for name, value in kwargs.items():
            self.state.add(name, value)
        self.state.add_model(model)

    def outputs(self, result: Any) -> Any:
        return self._views(tensors_within(result))

    def run(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the model, pass its operations to `on_events`, undo its writes, and return its results."""
        try:
            self._save_state(model, args, kwargs)
            with _without_compiling(), self.places.following(inspect.currentframe()):
                result = self._call_watched(model, *args, **kwargs)
            self._hand_over()
            return self.outputs(result)
        finally:
            self.written_unseen = self.records.release()
            self.state.restore()


@contextmanager
def _without_compiling() -> Iterator[None]:
    """Within the block, run code under torch.compile eagerly. That includes `torch.cond` and its like.

    Torch's switch for this imports Dynamo, which is slow. So unless Dynamo is loaded already, the switch is
    set only when the model first calls torch.compile.
    """
    original = torch.compile

    def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
        if torch.compile is compile_eagerly:
            torch.compile = original
            stances.enter_context(torch.compiler.set_stance("force_eager"))
        return original(*args, **kwargs)

    with ExitStack() as stances:
        if "torch._dynamo" in sys.modules:
            stances.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            stances.callback(setattr, torch, "compile", original)
            torch.compile = compile_eagerly
        yield
