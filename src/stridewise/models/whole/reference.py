"""Runs a model in eager PyTorch to get its expected results, and measures a tolerance for each."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from stridewise.models.recording.memory import Tensor
from stridewise.models.whole.inputs import Data, is_constant, is_inexact, is_plain, wide
from stridewise.models.whole.jitter import Jitter
from stridewise.models.whole.randomness import RandomTensors
from stridewise.models.whole.runs import Aspect, CallPlan, Key, ModelRun, Subject

# A tolerance is this many times the effect of the noise. Right models have needed 2.4, and wrong ones 45.
MULTIPLE = 8
# The amplitudes of the jittered runs. Each second one reverses the moves of the one before, and the later
# ones move further, so that an element which lies near a jump, such as a tie, crosses it in some run.
_AMPLITUDES = (1, -1) * 2 + (4, -4) * 6


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Return how far two tensors differ in each element. NaN is infinitely far from all but NaN."""
    if not is_inexact(first):
        return torch.where(first == second, 0.0, torch.inf)
    first, second = wide(first), wide(second)
    apart = (first - second).abs().nan_to_num_(torch.inf, torch.inf)
    return apart.masked_fill_((first == second) | (first.isnan() & second.isnan()), 0)


def largest(tensor: Tensor) -> float:
    """Return the largest magnitude among the finite elements."""
    return float(wide(tensor).abs().nan_to_num(0, 0).max()) if tensor.numel() else 0


def _typical(spread: Tensor, expected: Tensor) -> Tensor:
    """Return a typical rounding error for each element, given the measured error of each in `spread`.

    That is the median of `spread`, or its mean along one axis through the element where that is smaller. So a
    few outliers, or a part of the tensor with much larger numbers, do not widen the others' tolerance.
    """
    spread = spread.nan_to_num(0, 0)
    counted = spread[(spread > 0) | (expected != 0)]
    typical = counted.median() if len(counted) else spread.new_zeros(())
    for axis in range(spread.dim()):
        typical = torch.minimum(typical, spread.mean(axis, keepdim=True))
    return typical


def as_tensor(value: Any) -> Tensor:
    """Turn a Python number into a tensor without axes. A tensor is returned as it is."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, int) and abs(value) < 1 << 63:
        return torch.tensor(value, device="cpu")
    return torch.tensor(float(value), dtype=torch.float64, device="cpu")


class Reference:
    """The expected results of a model, from eager PyTorch, and how far rounding may move each of them."""

    def __init__(self, run: ModelRun, not_compared: list[str]) -> None:
        """Take the expected results from the eager `run`. `not_compared` says what it left out, and why."""
        self.run, self.not_compared = run, not_compared
        self.unstable: set[Key] = set()  # some jittered run gave them another shape or text, or none
        self.measured: set[Key] = set()  # some jittered run gave a tensor from which a spread could be taken
        self._spreads: dict[Key, Tensor] = {}
        self._jittered_runs = 0

    @cached_property
    def random_keys(self) -> set[Key]:
        """The keys of the recorded results, state and gradients that depend on random numbers."""
        if not self.run.draws.any:
            return set()
        run = ModelRun(self.run.subject, self.run.plan)
        run.random_tensors = followed = RandomTensors(run.draws, self.run.draws.used_python)
        run.eagerly(followed.following)
        return {key for key in self.run.readings if key not in run.readings or run.readings[key].is_random}

    def widen(self) -> bool:
        """Widen the tolerances by one more eager run with rounding noise. Return False if no run is left."""
        if self._jittered_runs == len(_AMPLITUDES):
            return False
        amplitude = _AMPLITUDES[self._jittered_runs]
        jitter = Jitter(self.run.subject.seed + self._jittered_runs // 2, amplitude)
        self._jittered_runs += 1
        run = ModelRun(self.run.subject, self.run.plan)
        with suppress(Exception):  # a model may check that its numbers are exact; earlier calls still count
            run.eagerly(jitter.applied)
        for key, reading in self.run.readings.items():
            if key in run.readings:
                self._add_spread(key, reading.value, run.readings[key].value, abs(amplitude))
            elif key.call < run.call:
                self.unstable.add(key)
        return True

    def _add_spread(self, key: Key, expected: Any, jittered: Any, amplitude: float) -> None:
        is_text = key.kind is Aspect.TEXT
        has_numbers = not is_text and expected is not None and jittered is not None
        if expected is jittered or (is_text and expected == jittered):
            self.measured.add(key)
        elif not has_numbers or as_tensor(expected).shape != as_tensor(jittered).shape:
            self.unstable.add(key)
        else:
            self.measured.add(key)
            spread = distance(as_tensor(expected), as_tensor(jittered)) / amplitude
            if spread.any():
                self._spreads[key] = torch.maximum(spread, self._spreads.get(key, spread))

    def allowance(self, key: Key) -> Tensor:
        """Return the tolerance for each element of the recorded value at `key`: 0 if nothing rounds it."""
        expected = as_tensor(self.run.readings[key].value)
        if self._jittered_runs == len(_AMPLITUDES) and key not in self.measured and is_inexact(expected):
            # No run with noise measured this value, so only the loss of half its digits is a fault.
            gross = largest(expected) * torch.finfo(expected.dtype).eps ** 0.5
            return torch.tensor(gross, dtype=torch.float64, device="cpu").expand(expected.shape)
        spread = self._spreads.get(key)
        if isinstance(self.run.readings[key].value, float):  # a compiler may turn it into a float32 tensor
            least = expected.abs() * torch.finfo(torch.float32).eps
            return MULTIPLE * (least if spread is None else torch.maximum(spread, least))
        if spread is None:
            return torch.zeros((), device="cpu").expand(expected.shape)
        if not is_inexact(expected):
            return spread
        # A few runs may leave an element's own spread small by chance.
        last_place = wide(expected).abs().nan_to_num(0, 0) * torch.finfo(expected.dtype).eps / 2
        return MULTIPLE * torch.maximum(torch.maximum(spread, last_place), _typical(spread, expected))


def _calls_without_numbers(run: ModelRun) -> set[int]:
    """Return the numbers of the calls that leave a NaN in a result, an input or a gradient."""
    values = ((key, reading.value) for key, reading in run.readings.items() if key.kind is not Aspect.STATE)
    return {key.call for key, value in values if isinstance(value, torch.Tensor) and value.isnan().any()}


def _gentler(plan: CallPlan, call: int) -> CallPlan | None:
    """Return `plan` with data closer to the user's example from call number `call` on, if possible."""
    if plan.data[call - 1] is Data.EXAMPLE:
        return None
    data = Data.SCALED if plan.data[call - 1] is Data.SHUFFLED else Data.EXAMPLE
    return replace(plan, data=(*plan.data[: call - 1], *[data] * (len(plan.data) - call + 1)))


def _first_line(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message[:200]}"


def _needs_gradients(subject: Subject) -> bool:
    """Tell whether any tensor requires a gradient, other than the parameters of modules in eval mode."""
    modules = subject.modules.values()
    owners = {id(each): module for module in modules for each in module.parameters(recurse=False)}
    held = (tensor for tensor in subject.tensors.values() if tensor.requires_grad and tensor.is_leaf)
    trains = any(id(tensor) not in owners or owners[id(tensor)].training for tensor in held)
    return trains or any(tensor.requires_grad for _, tensor in subject.example.tensors())


def own_reference(subject: Subject, calls: int, autograd: bool, has_gradients: bool) -> Reference:
    """Get the expected results by calling the model eagerly `calls` times, each time with different data.

    If a call fails, retry with data closer to the user's example, or with fewer calls. `autograd` tells
    whether the caller has autograd on, and `has_gradients` whether the backend supports it.
    """
    wanted = autograd and _needs_gradients(subject)
    new_data = (Data.EXAMPLE, *[Data.SHUFFLED] * (calls - 1))
    plan = CallPlan(new_data, gradients=wanted and has_gradients, backward=wanted and has_gradients)
    reason = ""
    not_compared = ["the gradients, since the backend gives none"] if wanted and not has_gradients else []
    while True:
        run = ModelRun(subject, plan)
        try:
            run.eagerly()
        except Exception as error:
            reason = _first_line(error)
            if gentler := _gentler(plan, max(run.call, 1)):
                plan = gentler
            elif run.is_in_backward:
                not_compared.append(f"the gradients, since eager's backward pass raises {reason}")
                plan = replace(plan, backward=False, data=new_data[: len(plan.data)])
            elif run.call > 1:
                not_compared.append(f"call {run.call} and later ones, since eager raises {reason}")
                plan = replace(plan, data=plan.data[: run.call - 1])
            elif autograd and not plan.gradients:  # the model may use autograd itself
                plan = replace(plan, gradients=True)
            else:
                raise
            continue
        spoilt = _calls_without_numbers(run)
        if spoilt and 1 not in spoilt and (gentler := _gentler(plan, min(spoilt))):
            plan, reason = gentler, "NaN"
            continue
        if Data.EXAMPLE in plan.data[1:]:
            not_compared.append(f"other data than the example's, for which eager gives {reason}")
        return Reference(run, not_compared)


def filled_reference(own: Reference, with_parameters: bool) -> Reference | None:
    """Rerun the model eagerly with distinct values in its uniform tensors, such as a cache full of zeros.

    Equal elements would hide a misplaced one. The result is None if the model has no such tensor, or if it
    fails on the new values, which is noted in `own.not_compared`.
    """
    subject = own.run.subject
    written = set()
    for key, reading in own.run.readings.items():
        if key.kind is Aspect.STATE and reading.value is not subject.initial.get(reading.name):
            written.add(reading.name)

    def is_wanted(path: str) -> bool:
        tensor = subject.tensors[path]
        if not (is_plain(tensor) and tensor.numel() > 1 and is_constant(tensor)):
            return False
        is_free = with_parameters or not isinstance(tensor, torch.nn.Parameter)
        return path in written or (is_free and is_inexact(tensor) and not tensor.any())

    paths, reason = tuple(filter(is_wanted, subject.tensors)), "NaN"
    of_floats = tuple(path for path in paths if is_inexact(subject.tensors[path]))
    if not paths:
        return None
    for filled in [paths, of_floats] if 0 < len(of_floats) < len(paths) else [paths]:
        try:
            run = ModelRun(subject, replace(own.run.plan, filled=filled)).eagerly()
        except Exception as error:
            reason = _first_line(error)
            continue
        if _calls_without_numbers(run) <= _calls_without_numbers(own.run):
            return Reference(run, [])
    own.not_compared.append(f"distinct values in {', '.join(paths[:3])}, for which eager gives {reason}")
    return None
