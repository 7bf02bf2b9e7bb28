"""What eager PyTorch makes of a model: the plans that it accepts, their results, and their rounding."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from stridewise.models.recording.memory import Tensor
from stridewise.models.whole.inputs import Data, is_inexact, wide
from stridewise.models.whole.jitter import Jitter
from stridewise.models.whole.randomness import Draws, RandomTensors
from stridewise.models.whole.runs import Key, Kind, Plan, Recording, Run, Subject

# The allowance is this many times the spread. Right models have been seen to need 2.4, and wrong ones 45.
MULTIPLE = 8
# The amplitudes of the jittered runs. Each second one reverses the moves of the one before, and the later
# ones move further, so that an element which lies near a jump, such as a tie, crosses it in some run.
_AMPLITUDES = (1, -1) * 2 + (4, -4) * 6


def eager_run(
    subject: Subject,
    plan: Plan,
    around_calls: Callable[[], AbstractContextManager[object]] = nullcontext,
    run: Run | None = None,
    random_tensors: Any = (),
) -> Run:
    """Run the plan eagerly. A `run` that is given holds what was read before an error."""
    subject.reset(plan)
    run = run or Run(Draws(subject.seed))
    recording = Recording(subject, plan, run, lambda: subject.state(subject.model))
    with torch.compiler.set_stance(force_backend="eager"), run.draws.repeating():
        return replace(recording, around_calls=around_calls, random_tensors=random_tensors).make_calls(
            subject.model
        )


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Return how far two tensors differ in each element. NaN is infinitely far from all but NaN."""
    if not is_inexact(first):
        return torch.where(first == second, 0.0, torch.inf)
    first, second = wide(first), wide(second)
    apart = (first - second).abs().nan_to_num_(torch.inf, torch.inf)
    return apart.masked_fill_((first == second) | (first.isnan() & second.isnan()), 0)


def _typical(spread: Tensor, expected: Tensor) -> Tensor:
    """Return, for each element, the spread that is usual among the elements around it.

    It is the median of the tensor, or the mean along one of its axes where that is smaller. So neither a few
    elements that jump, nor a part of the tensor with much larger numbers, widen the allowance of the others.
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
    fits_int64 = isinstance(value, int) and abs(value) < 1 << 63
    return torch.tensor(
        value if fits_int64 else float(value), dtype=None if fits_int64 else torch.float64, device="cpu"
    )


class Reference:
    """The eager run of one plan, and how far rounding may move each of its tensors."""

    def __init__(self, subject: Subject, plan: Plan, run: Run) -> None:
        self.subject, self.plan, self.run = subject, plan, run
        self._spreads: dict[Key, Tensor] = {}
        self._unstable: set[Key] = set()
        self._measured: set[Key] = set()
        self._jittered_runs = 0

    @cached_property
    def random_keys(self) -> set[Key]:
        """Find the observed values that depend on random numbers, in one more eager run."""
        if not self.run.draws.any:
            return set()
        run = Run(Draws(self.subject.seed))
        followed = RandomTensors(run.draws, self.run.draws.used_python)
        eager_run(self.subject, self.plan, followed.following, run, followed)
        return {key for key in self.run.readings if key not in run.readings or run.readings[key].is_random}

    def is_initial(self, key: Key, value: Any) -> bool:
        """Is it a tensor of the state that still holds the values with which it was built?"""
        is_tensor = isinstance(value, torch.Tensor)
        return key.kind is Kind.STATE and is_tensor and value is self.subject.initial.get(str(key.slot))

    def widen(self) -> bool:
        """Add one jittered run to the spreads. Returns False if all have been made."""
        if self._jittered_runs == len(_AMPLITUDES):
            return False
        amplitude = _AMPLITUDES[self._jittered_runs]
        jitter = Jitter(self.subject.seed + self._jittered_runs // 2, amplitude)
        self._jittered_runs += 1
        run = Run(Draws(self.subject.seed))
        with suppress(Exception):  # a model may check that its numbers are exact; earlier calls still count
            eager_run(self.subject, self.plan, jitter.applied, run)
        for key, reading in self.run.readings.items():
            if key in run.readings:
                self._add_spread(key, reading.value, run.readings[key].value, abs(amplitude))
            elif key.call < run.call:
                self._unstable.add(key)
        return True

    def _add_spread(self, key: Key, expected: Any, jittered: Any, amplitude: float) -> None:
        if expected is jittered:
            self._measured.add(key)
        elif expected is None or jittered is None or as_tensor(expected).shape != as_tensor(jittered).shape:
            self._unstable.add(key)
        else:
            self._measured.add(key)
            spread = distance(as_tensor(expected), as_tensor(jittered)) / amplitude
            if spread.any():
                self._spreads[key] = torch.maximum(spread, self._spreads.get(key, spread))

    def is_unstable(self, key: Key) -> bool:
        """Has some jittered run given this tensor another shape, or left it out?"""
        return key in self._unstable

    def is_measured(self, key: Key) -> bool:
        """Has some jittered run given a tensor from which its spread could be taken?"""
        return key in self._measured

    def allowance(self, key: Key) -> Tensor:
        """Return how far each element may be from eager's. That is 0 for a tensor that was only moved."""
        expected = as_tensor(self.run.readings[key].value)
        if self._jittered_runs == len(_AMPLITUDES) and key not in self._measured and is_inexact(expected):
            # With nothing to go by, only the loss of half the digits counts as a fault.
            largest = wide(expected).abs().nan_to_num(0, 0).max()
            return (largest * torch.finfo(expected.dtype).eps ** 0.5).expand(expected.shape)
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


def _calls_without_numbers(run: Run) -> set[int]:
    """Return the numbers of the calls that leave a NaN in a result, an input or a gradient."""
    values = ((key, reading.value) for key, reading in run.readings.items() if key.kind is not Kind.STATE)
    return {key.call for key, value in values if isinstance(value, torch.Tensor) and value.isnan().any()}


def _gentler(plan: Plan, call: int) -> Plan | None:
    """Return the plan with data nearer to the example's from this call on, or None if there are none."""
    if plan.data[call - 1] is Data.EXAMPLE:
        return None
    data = Data.SCALED if plan.data[call - 1] is Data.SHUFFLED else Data.EXAMPLE
    return replace(plan, data=(*plan.data[: call - 1], *[data] * (len(plan.data) - call + 1)))


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def own_reference(subject: Subject, plan: Plan) -> tuple[Reference, list[str]]:
    """Run eager on as much of the plan as it accepts. Also returns a line for each refused part."""
    not_compared, reason = [], ""
    while True:
        run = Run(Draws(subject.seed))
        try:
            eager_run(subject, plan, run=run)
        except Exception as error:
            reason = _first_line(error)
            if gentler := _gentler(plan, max(run.call, 1)):
                plan = gentler
            elif run.is_in_backward:
                not_compared.append(f"the gradients, since eager's backward pass raises {reason}")
                plan = replace(
                    plan, backward=False, data=(Data.EXAMPLE, *[Data.SHUFFLED] * (len(plan.data) - 1))
                )
            elif run.call > 1:
                not_compared.append(f"call {run.call} and later ones, since eager raises {reason}")
                plan = replace(plan, data=plan.data[: run.call - 1])
            else:
                raise
            continue
        spoilt = _calls_without_numbers(run)
        if spoilt and 1 not in spoilt and (gentler := _gentler(plan, min(spoilt))):
            plan, reason = gentler, "NaN"
            continue
        if Data.EXAMPLE in plan.data[1:]:
            not_compared.append(f"other data than the example's, for which eager gives {reason}")
        return Reference(subject, plan, run), not_compared


def filled_reference(own: Reference, with_parameters: bool) -> tuple[Reference | None, list[str]]:
    """Run eager with distinct values in place of constant state, if the model has such state."""
    subject, written = own.subject, set()
    for key, reading in own.run.readings.items():
        if key.kind is Kind.STATE and not own.is_initial(key, reading.value):
            written.add(key.slot)

    def is_wanted(path: str) -> bool:
        tensor = subject.tensors[path]
        if path in written:
            return True
        is_free = with_parameters or not isinstance(tensor, torch.nn.Parameter)
        return is_free and is_inexact(tensor) and not tensor.any()

    paths = tuple(filter(is_wanted, subject.constant_state()))
    of_floats = tuple(path for path in paths if is_inexact(subject.tensors[path]))
    reason = "NaN"
    for filled in filter(None, dict.fromkeys((paths, of_floats))):
        plan = replace(own.plan, filled=filled)
        try:
            run = eager_run(subject, plan)
        except Exception as error:
            reason = _first_line(error)
            continue
        if _calls_without_numbers(run) <= _calls_without_numbers(own.run):
            return Reference(subject, plan, run), []
    return None, [
        f"distinct values in {', '.join(paths[:3])}, for which eager gives {reason}"
    ] if paths else []
