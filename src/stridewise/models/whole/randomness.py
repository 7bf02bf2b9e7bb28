"""Makes a model's random numbers repeat between runs, and finds the tensors that depend on them.

Two runs can be compared in full only if they drew the same numbers. Inductor and the exporters bring their
own generators, and then only the tensors that depend on no random number are compared.
"""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from stridewise.backends.patches import Original
from stridewise.backends.torch.overriding import NamedArguments, overriding
from stridewise.engine.worker.executor import applied
from stridewise.models.recording.memory import Tensor, has_storage
from stridewise.models.recording.operators import FunctionMode, OperatorMode, tensors_in, written_by
from stridewise.models.recording.state import seed_everything

# On the CPU, dropout, rand, randn, randint and multinomial all end in one of these.
_FILLS = (
    *("bernoulli_.float", "bernoulli_.Tensor", "uniform_", "normal_", "exponential_"),
    *("random_", "random_.from", "random_.to"),
)
_READS_BY_PYTHON = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")
_SEEN_BY_PYTHON = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


def _torch_state() -> bytes:
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return b"".join(state.numpy().tobytes() for state in states)


def _python_state() -> int:
    _, words, *position = np.random.get_state()
    return hash((random.getstate(), np.asarray(words).tobytes(), *position))


class Draws:
    """Seeds and logs a model's requests for random numbers, so that two runs of it can be compared."""

    def __init__(self, seed: int) -> None:
        self.log: list[tuple[str, int]] = []  # equal in two runs that got the same numbers
        self.is_repeatable = True  # False after a draw whose numbers may depend on strides
        self.used_python = False
        self._seed = seed

    @property
    def any(self) -> bool:
        return bool(self.log) or not self.is_repeatable

    def are_same_as(self, other: "Draws") -> bool:
        return self.log == other.log and self.is_repeatable and other.is_repeatable

    def _fill(self, name: str, kernel: Original, call: NamedArguments) -> Tensor:
        """Run a random fill such as `normal_` so that the numbers do not depend on the tensor's strides."""
        target = call["self"]
        self.log.append((name, target.numel()))
        values = torch.empty(target.shape, dtype=target.dtype, device=target.device)
        kernel(self=values, generator=torch.Generator().manual_seed(self._seed + len(self.log)))
        return target.copy_(values)

    def repeating(self) -> AbstractContextManager[None]:
        """Within the block, seed torch's n-th random call on the CPU from n, so each run draws the same."""
        return applied([overriding("CPU", name)(partial(self._fill, name)) for name in _FILLS])

    @contextmanager
    def in_call(self, number: int) -> Iterator[None]:
        """Seed the global random generators for a call of the model, and note which ones the call uses."""
        seed_everything(self._seed + number)
        torch_state, python_state = _torch_state(), _python_state()
        yield
        self.is_repeatable &= torch_state == _torch_state()
        if python_state != _python_state():
            self.used_python = True
            self.log.append(("Python's or NumPy's generator", _python_state()))


class RandomTensors(OperatorMode):
    """Tracks which storages depend on random numbers while a model runs eagerly."""

    def __init__(self, draws: Draws, steers_python: bool) -> None:
        super().__init__()
        self._draws = draws
        self._storages: set[Any] = set()
        self._steers_python = steers_python  # once Python has seen a random number, anything may depend on it

    def __contains__(self, value: Any) -> bool:
        if self._steers_python:
            return True
        if not isinstance(value, torch.Tensor):
            return False
        return StorageWeakRef(value.untyped_storage()) in self._storages if has_storage(value) else True

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        may_draw = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        state = _torch_state() if may_draw else None
        draws = len(self._draws.log)
        result = operator(*args, **kwargs)
        has_drawn = len(self._draws.log) > draws or (may_draw and state != _torch_state())
        if has_drawn or any(tensor in self for tensor in tensors_in((args, kwargs))):
            self._steers_python |= getattr(operator, "_opname", "") in _READS_BY_PYTHON
            changed = [*tensors_in(result), *written_by(operator, args, kwargs)]
            for tensor in filter(has_storage, changed):
                self._storages.add(StorageWeakRef(tensor.untyped_storage()))
        return result

    def _run_function(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._steers_python |= function in _SEEN_BY_PYTHON and args[0] in self
        return function(*args, **kwargs)

    @contextmanager
    def following(self) -> Iterator[None]:
        with FunctionMode(self._run_function), self:
            yield
