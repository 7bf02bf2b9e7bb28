"""Calls a model several times from a known state, and copies all that can be observed after each call."""

import copy
from collections.abc import Callable, Container, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from stridewise.backends.poison import with_poisoned_heap
from stridewise.models.recording.memory import Tensor, has_storage
from stridewise.models.recording.reach import leaves, modules_in, outputs_in, state_of, tensors_with_paths
from stridewise.models.recording.state import SavedState
from stridewise.models.recording.variables import variables_of_function
from stridewise.models.whole.inputs import (
    Copies,
    CopyData,
    Data,
    ModelInputs,
    copied,
    distinct_values,
    is_inexact,
    is_plain,
)
from stridewise.models.whole.randomness import Draws

AroundCalls = Callable[[], AbstractContextManager[object]]
ReadState = Callable[[], Mapping[str, Any]]


class Aspect(StrEnum):
    """The kinds of value that are compared after a model's call, such as results, state and gradients."""

    RESULT = "result"
    TEXT = "text"  # the strings and other plain values in the results, each as text and by its path
    ATTRIBUTE = "attribute"  # a number or an array in an object among the results
    INPUT = "input"
    STATE = "state"
    GRADIENT = "gradient"
    KEPT_RESULT = "kept result"  # a result of an earlier call, read again after the last one


class Key(NamedTuple):
    call: int  # counted from 1
    kind: Aspect
    slot: str | int  # a path, or a result's position, since exporters flatten results


class Reading(NamedTuple):
    name: str
    value: Any  # a copy of a tensor, on the CPU, or a number
    is_random: bool = False
    shares_memory_with: frozenset[str | int] = frozenset()  # for a result: slots of the same call


@dataclass(frozen=True)
class CallPlan:
    """Says how a model is run: the data for each call, and whether gradients are computed."""

    data: tuple[Data, ...]  # one for each call
    gradients: bool  # autograd is on
    backward: bool  # a backward pass follows each call
    filled: tuple[str, ...] = ()  # the paths of constant state that gets distinct values first


def _copy_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.is_nested:
        tensor = torch.cat([row.flatten() for row in tensor.unbind()])
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.to_dense().to("cpu", copy=True).resolve_conj().resolve_neg()


def _is_same(value: Any, earlier: Any) -> bool:
    if not (isinstance(value, torch.Tensor) and isinstance(earlier, torch.Tensor) and has_storage(value)):
        return False
    return (value.dtype, value.device) == (earlier.dtype, earlier.device) and torch.equal(value, earlier)


def _first_address(value: Any) -> int | None:
    is_on_host_or_gpu = isinstance(value, torch.Tensor) and value.device.type != "xla" and is_plain(value)
    return value.data_ptr() if is_on_host_or_gpu else None


def _from_numpy(value: Any) -> Any:
    """Turn an array or a scalar of NumPy into a tensor, if it holds numbers."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSUMm":
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(np.asarray(value).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(value, order="C"))


def _as_text(value: Any) -> str:
    return repr(sorted(map(repr, value)) if isinstance(value, Set) else value)


class Subject:
    """A model with its example arguments, which can be put back into the state that it was built in."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], seed: int) -> None:
        named = ModelInputs(tuple(args), kwargs).by_path()
        lasting = frozenset(path for path, value in named.items() if not tensors_with_paths(path, value))
        self.model = model
        self.example = ModelInputs(tuple(args), kwargs, lasting)
        self.seed = seed
        self._given = {path: each for path, each in named.items() if path in lasting or modules_in(each)}
        reached = state_of(model, self._given)
        self.modules = {path: each for path, each in reached.items() if isinstance(each, torch.nn.Module)}
        self.tensors = {path: each for path, each in reached.items() if isinstance(each, torch.Tensor)}
        self.initial = {path: _copy_of(each) for path, each in reached.items() if path not in self.modules}
        self._saved = SavedState()
        self._saved.add_model(model)
        self._saved.add("", list(self._given.values()))

    def state(self, model: Any) -> dict[str, Any]:
        """Return the tensors and numbers that the model, or a copy of it, holds now."""
        reached = state_of(model, self._given).items()
        return {path: each for path, each in reached if not isinstance(each, torch.nn.Module)}

    def reset(self, plan: CallPlan) -> None:
        """Restore the model's initial state, and give distinct values to the tensors that `plan` lists."""
        self._saved.restore()
        generator = np.random.default_rng(self.seed)
        for path, tensor in self.tensors.items():
            if is_plain(tensor) and not _is_same(tensor, self.initial[path]):
                tensor.data.copy_(self.initial[path])
            if tensor.is_leaf and tensor.requires_grad:
                tensor.grad = None
        for path in plan.filled:
            tensor = self.tensors[path]
            values = distinct_values(self.initial[path], generator)
            if isinstance(tensor, torch.nn.Parameter) and not self.initial[path].any():
                values = (values - 0.75) / 4  # large biases of one sign would drown the model's signal
            tensor.data.copy_(values)

    def moved(self, move: CopyData) -> Any:
        """Return a copy of the model whose tensors `move` has put on another device.

        A plain function is not copied: its globals and closure variables are replaced until `reset`.
        """
        memo = Copies(self.tensors.values(), move).by_id
        if not isinstance(self.model, FunctionType):
            return copy.deepcopy(self.model, memo)
        for variable in variables_of_function(self.model, is_model=True):
            if any(isinstance(each, torch.Tensor) for each in state_of(variable.value).values()):
                variable.assign(copy.deepcopy(variable.value, memo))
        return self.model


def _upstream_gradient(result: Tensor, seed: int) -> Tensor:
    values = np.random.default_rng(seed).standard_normal(tuple(result.shape), np.float32)
    return torch.from_numpy(values).to(result.device, result.dtype)


class ModelRun:
    """Makes a series of calls of a model, and records its results, inputs, state and gradients after each."""

    def __init__(self, subject: Subject, plan: CallPlan, move: CopyData | None = None) -> None:
        """Prepare to call a model as `plan` says. `move` copies a tensor to the backend's device."""
        self.subject, self.plan, self._move = subject, plan, move
        self.draws = Draws(subject.seed)
        self.readings: dict[Key, Reading] = {}
        self.call = 0  # the one that is running, or the last one
        self.is_in_backward = False
        self.upstream: dict[int, list[Tensor]] = {}  # the gradients that begin each call's backward pass
        self.random_tensors: Container[Any] | None = None
        self._around_calls: AroundCalls = nullcontext

    def reset(self) -> None:
        self.subject.reset(self.plan)

    def arguments(self, call: int) -> ModelInputs:
        subject, data = self.subject, self.plan.data[call - 1]
        given = copied(subject.example, data, subject.seed + call, subject.tensors.values())
        if self._move:
            return given.with_copies(Copies([tensor for _, tensor in given.tensors()], self._move))
        return given

    def _read(self, key: Key, name: str, value: Any, shared: Any = ()) -> None:
        # Most state never changes, and so is kept only once.
        earlier = self.subject.initial.get(name) if key.kind is Aspect.STATE else None
        kept = earlier if _is_same(value, earlier) else _copy_of(value)
        is_random = self.random_tensors is not None and value in self.random_tensors
        self.readings[key] = Reading(name, kept, is_random, frozenset(shared))

    def _read_results(self, results: list[tuple[str, Any]], others: Mapping[str, Any]) -> None:
        owners: dict[int, list[str | int]] = {}
        for path, tensor in others.items():
            if _first_address(tensor):
                owners.setdefault(tensor.untyped_storage().data_ptr(), []).append(path)
        # Results may be separate parts of one buffer, so only those that start together count.
        starts: dict[int, list[str | int]] = {}
        for position, (name, value) in enumerate(results):
            shared = []
            if address := _first_address(value):
                shared = [*owners.get(value.untyped_storage().data_ptr(), ()), *starts.get(address, ())]
                starts.setdefault(address, []).append(position)
            self._read(Key(self.call, Aspect.RESULT, position), name, value, shared)

    def _read_plain_values(self, returned: Any, outputs: Container[str]) -> None:
        """Record the strings and other public values in a model's result whose paths are not in `outputs`."""
        texts = {}
        for value, path, *_ in leaves("result", returned):
            if path in outputs or "._" in path or isinstance(value, torch.device | None) or callable(value):
                continue
            if isinstance(numeric := _from_numpy(value), int | float | torch.Tensor):
                self._read(Key(self.call, Aspect.ATTRIBUTE, path), path, numeric)
            elif " at 0x" not in (text := _as_text(value)):  # an address differs from run to run
                texts[path] = text
        self._read(Key(self.call, Aspect.TEXT, "result"), "the plain values in the result", texts)

    def _backward(self, results: list[tuple[str, Any]]) -> None:
        roots = {n: value for n, (_, value) in enumerate(results) if getattr(value, "requires_grad", False)}
        with _disable_current_modes():
            upstream = [_upstream_gradient(root, self.subject.seed + n) for n, root in roots.items()]
        if roots:
            self.upstream[self.call] = upstream
            self.is_in_backward = True
            with self._around_calls():
                torch.autograd.backward(list(roots.values()), upstream)
            self.is_in_backward = False

    def _read_the_rest(self, arguments: ModelInputs, inputs: Mapping[str, Any], state: Any) -> None:
        call = self.call
        for kind, found in ((Aspect.INPUT, inputs), (Aspect.STATE, state)):
            for path, value in found.items():
                self._read(Key(call, kind, path), path, value)
        for path, value in {**inputs, **state}.items():
            leaf = arguments.gradient_holders.get(id(value), value)
            if isinstance(leaf, torch.Tensor) and leaf.is_leaf and leaf.requires_grad and is_inexact(leaf):
                self._read(Key(call, Aspect.GRADIENT, path), f"{path}.grad", leaf.grad)

    def _call(self, function: Callable[..., Any], read_state: ReadState) -> list[tuple[str, Any]]:
        arguments = self.arguments(self.call)
        before = dict(arguments.tensors())
        bases = {f"{path}._base": each._base for path, each in before.items() if each._base is not None}
        with self.draws.in_call(self.call), torch.set_grad_enabled(self.plan.gradients):
            with self._around_calls():
                returned = function(*arguments.args, **arguments.kwargs)
                returned = tree_map_only((np.ndarray, np.generic), _from_numpy, returned)
            results = list(outputs_in("result", returned))
            inputs, state = before | dict(arguments.tensors()) | bases, read_state()
            self._read_results(results, {**inputs, **state})
            self._read_plain_values(returned, dict(results))
            if self.plan.backward:
                self._backward(results)
        self._read_the_rest(arguments, inputs, state)
        for tensor in state.values():
            if isinstance(tensor, torch.Tensor) and self.plan.backward:
                if tensor.is_leaf:
                    tensor.grad = None
                elif not tensor._is_view():  # the next backward pass must not reach this call's freed graph
                    tensor.detach_()
        return results

    def make_calls(self, function: Callable[..., Any], read_state: ReadState) -> None:
        kept: list[list[tuple[str, Any]]] = []
        for number in range(1, len(self.plan.data) + 1):
            self.call = number
            # The first call compiles, which filling each new allocation would slow down.
            call = partial(self._call, function, read_state)
            kept.append(with_poisoned_heap(call) if kept else call())
        for number, results in enumerate(kept[:-1], 1):
            for position, (name, value) in enumerate(results):
                self._read(Key(number, Aspect.KEPT_RESULT, position), name, value)

    def eagerly(self, around_calls: AroundCalls = nullcontext) -> Self:
        """Make all planned calls in eager PyTorch, even of parts that the user wrapped in torch.compile."""
        self._around_calls = around_calls
        self.reset()
        with torch.compiler.set_stance(force_backend="eager"), self.draws.repeating():
            self.make_calls(self.subject.model, partial(self.subject.state, self.subject.model))
        return self
