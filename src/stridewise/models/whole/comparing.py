"""Compares the results, inputs, state and gradients of a compiled model with eager PyTorch's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from stridewise.engine.verdict import Outcome, Verdict
from stridewise.models.recording.memory import Tensor
from stridewise.models.whole.inputs import is_inexact, wide
from stridewise.models.whole.reference import Reference, as_tensor, distance, largest
from stridewise.models.whole.runs import Aspect, Key, ModelRun, Reading

RANDOM = "they depend on random numbers, which the compiled model draws in its own way"
_PASS = Verdict(Outcome.PASS)
_NAMES_SHOWN = 3
_SYMPTOMS = {Aspect.INPUT: "input contents", Aspect.STATE: "state", Aspect.GRADIENT: "gradients"}
# An allowance proves nothing if zeros would pass for this share of the elements that are not zero.
_USELESS_SHARE = 0.5


class Witness(NamedTuple):
    """Says which value of a compiled model is wrong and what its tolerance is, so a script can check it."""

    key: Key
    # The wrong tensor's path in each run, if it has one there. If it wrongly shares memory, the other's too.
    in_eager: Sequence[str]
    in_compiled: Sequence[str]
    allowance: float = 0


@dataclass(frozen=True)
class Comparison:
    """The result of compiling a model once and comparing its calls with eager PyTorch."""

    verdict: Verdict = _PASS
    not_compared: Sequence[str] = ()  # what was not compared, and why
    witness: Witness | None = None
    round: int = 0  # the one that failed
    line: tuple[str, int] | None = None  # the file and line of the user's code that a compiler's error names

    @property
    def passed(self) -> bool:
        """Whether the model was compiled and matched eager PyTorch."""
        return self.verdict.outcome is Outcome.PASS

    @property
    def eager_failed(self) -> bool:
        return self.verdict.stage == "eager"

    def fails_like(self, other: "Comparison") -> bool:
        """Tell whether both comparisons failed in one way. Any two mismatches count as alike."""
        if not self.verdict.failed or self.eager_failed:
            return False
        both_wrong = self.verdict.outcome is other.verdict.outcome is Outcome.MISMATCH
        return both_wrong or self.verdict.signature == other.verdict.signature


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMES_SHOWN} more" if len(distinct) > _NAMES_SHOWN else ""
    return ", ".join(distinct[:_NAMES_SHOWN]) + more


def _as_pair(expected: Any, got: Any) -> tuple[Tensor, Tensor]:
    """Turn two values into comparable tensors. A missing gradient counts as zeros."""
    if expected is None:
        return torch.zeros_like(got), got
    if got is None:
        return expected, torch.zeros_like(expected)
    first, second = as_tensor(expected), as_tensor(got)
    if not isinstance(expected, torch.Tensor) and second.numel() == 1:
        dtype = torch.float64 if first.is_floating_point() or second.is_floating_point() else torch.int64
        return first.to(dtype), second.reshape(()).to(dtype)
    if first.is_complex() and second.is_floating_point() and second.shape == (*first.shape, 2):
        return first, torch.view_as_complex(second.contiguous())
    return first, second


def _are_equal(expected: Any, got: Any) -> bool:
    if expected is got or isinstance(expected, dict):
        return expected is got or bool(expected == got)
    first, second = _as_pair(expected, got)
    return first.shape == second.shape and not distance(first, second).any()


def _count_of_results(readings: dict[Key, Reading], call: int) -> int:
    return sum(key.call == call and key.kind is Aspect.RESULT for key in readings)


def _in_eagers_order(readings: dict[Key, Reading], expected: dict[Key, Reading]) -> dict[Key, Reading]:
    """Reorder a compiled model's results to match eager's by name, if both have the same set of names."""

    def keys_by_name(run: dict[Key, Reading]) -> dict[Key, Key]:
        return {key._replace(slot=run[key].name): key for key in run if isinstance(key.slot, int)}

    own, eagers = keys_by_name(readings), keys_by_name(expected)
    if own.keys() != eagers.keys():
        return readings
    return readings | {eagers[name]: readings[own[name]] for name in own}


def _paths(readings: dict[Key, Reading], keys: list[Key]) -> list[str]:
    """Name the recorded values at `keys` by paths like `model.cache`. Return [] if the first is missing."""
    if keys[0] not in readings:
        return []
    return [readings[key].name if key in readings else str(key.slot) for key in keys]


class Comparer:
    """Finds the first wrong value of a compiled run, or else lists what could not be judged."""

    def __init__(self, reference: Reference, run: ModelRun, may_hide_state: bool) -> None:
        self._reference, self._run, self._may_hide_state = reference, run, may_hide_state
        self._expected, self._calls = reference.run.readings, len(run.plan.data)
        self._got = _in_eagers_order(run.readings, self._expected)
        self._unjudged: dict[str, list[str]] = {}  # names, by the reason

    def _skip(self, key: Key, reason: str) -> None:
        self._unjudged.setdefault(reason, []).append(self._expected[key].name)

    def _mismatch(self, symptom: str, message: str, key: Key, *shared_with: str | int) -> Comparison:
        keys = [key, *(Key(key.call, Aspect.RESULT, slot) for slot in shared_with)]
        is_numeric = not shared_with and isinstance(self._expected[key].value, int | float | torch.Tensor)
        allowance = self._reference.allowance(key) if is_numeric else torch.zeros(())
        witness = Witness(key, _paths(self._expected, keys), _paths(self._got, keys), largest(allowance))
        return Comparison(Verdict(Outcome.MISMATCH, symptom, message), witness=witness)

    def _wrong(self, key: Key, symptom: str, description: str, *shared_with: str | int) -> Comparison:
        is_result = key.kind in (Aspect.RESULT, Aspect.ATTRIBUTE)
        when = f"is wrong {'in' if is_result else 'after'} call {key.call} of {self._calls}"
        if key.kind is Aspect.KEPT_RESULT:
            when = f"of call {key.call}, right at first, is wrong after call {self._calls}"
        message = f"{self._expected[key].name} {when}: {description}"
        if filled := list(self._run.plan.filled):
            message += f". That is with distinct values in {_listed(filled)}"
        return self._mismatch(symptom, message, key, *shared_with)

    def _is_unwritten(self, key: Key) -> bool:
        """Tell whether the value at `key` is an input or model state that the compiled run left unchanged."""
        eager, before = self._reference.run, None
        if key.kind is Aspect.STATE:
            eager.reset()
            before = eager.subject.state(eager.subject.model).get(str(key.slot))
        elif key.kind is Aspect.INPUT:
            before = dict(eager.arguments(key.call).tensors()).get(str(key.slot))
        return before is not None and _are_equal(as_tensor(before).detach().cpu(), self._got[key].value)

    def _is_unstable(self, key: Key) -> bool:
        """Tell whether rounding can change the shape or text of the value at `key`, and if so skip it."""
        while key not in self._reference.unstable:
            if not self._reference.widen():
                return False
        self._skip(key, f"rounding can change {'them' if key.kind is Aspect.TEXT else 'their shape'}")
        return True

    def _wrong_values(self, key: Key, expected: Tensor, got: Tensor) -> str | None:
        """Describe the elements of `got` that differ by more than rounding explains, or return None."""
        reference, apart = self._reference, distance(expected, got)
        if not apart.any():
            if key.kind is Aspect.RESULT and expected.numel() and expected.isnan().all():
                self._skip(key, "eager gives only NaN")
            return None
        has_value = self._expected[key].value is not None
        while True:
            allowance = reference.allowance(key) if has_value else torch.zeros_like(apart)
            wrong = apart > allowance
            if not wrong.any():
                self._note_weakness(key, expected, apart, allowance)
                return None
            if not reference.widen():
                break
        if not (has_value and key in reference.measured) and self._is_unstable(key):
            return None
        worst = int(torch.where(wrong, apart, -1).argmax())
        index = tuple(map(int, np.unravel_index(worst, wrong.shape)))
        limit = f"rounding allows {float(allowance[index]):.2g}" if allowance[index] else "it must be equal"
        return (
            f"{int(wrong.sum())} of {wrong.numel()} elements differ; at {list(index)} eager has "
            f"{expected[index].item():.9g} and the compiled model {got[index].item():.9g}, where {limit}"
        )

    def _largest_gradient(self) -> float:
        gradients = (each.value for key, each in self._expected.items() if key.kind is Aspect.GRADIENT)
        return max(largest(each) for each in gradients if each is not None)

    def _note_weakness(self, key: Key, expected: Tensor, apart: Tensor, allowance: Tensor) -> None:
        """Report a tensor as not checked if it has passed only because its tolerance is very wide."""
        if key not in self._reference.measured:
            self._skip(key, "the model raises when its numbers are moved, so only a gross fault would show")
        if flipped := int((allowance.isinf() & (apart > 0)).sum()):
            self._skip(key, f"rounding can flip some elements, as at a tie, and {flipped} did differ")
        if not is_inexact(expected):
            return
        sizes = wide(expected).abs()
        admits_zero = (sizes <= allowance)[sizes > 0]
        if not len(admits_zero) or admits_zero.float().mean() < _USELESS_SHARE:
            return
        # Some gradients are zero but for rounding, such as that of a bias before a norm.
        if key.kind is not Aspect.GRADIENT or allowance.median() > 0.1 * self._largest_gradient():
            self._skip(key, "rounding moves them so far that zeros would pass")

    def _fault_in_numbers(self, key: Key, expected: Reading, got: Reading) -> Comparison | None:
        if expected.value is got.value:
            return None
        first, second = _as_pair(expected.value, got.value)
        if first.dtype != second.dtype:
            return self._wrong(key, "dtype", f"its dtype is {second.dtype}, and in eager {first.dtype}")
        if first.shape != second.shape:
            shapes = f"its shape is {tuple(second.shape)}, and in eager {tuple(first.shape)}"
            return None if self._is_unstable(key) else self._wrong(key, "shape", shapes)
        if description := self._wrong_values(key, first, second):
            if not self._is_unwritten(key):
                return self._wrong(key, _SYMPTOMS.get(key.kind, "values"), description)
            if key.kind is not Aspect.STATE or not self._may_hide_state:
                dropped = f"eager writes it, and the compiled model does not ({description})"
                return self._wrong(key, "dropped write", dropped)
            self._skip(key, "the backend keeps its own copy of them, or none, so only their effects showed")
        elif slots := got.shares_memory_with - expected.shares_memory_with:
            slot = min(slots, key=str)
            other = slot if isinstance(slot, str) else self._expected[key._replace(slot=slot)].name
            sharing = f"it shares memory with {other}, so a write to one changes both. In eager it does not"
            return self._wrong(key, "aliasing", sharing, slot)
        return None

    def _fault_in_texts(self, key: Key, expected: dict[str, str], got: dict[str, str]) -> Comparison | None:
        """Return a mismatch if the non-numeric results, such as strings, differ from eager's."""
        is_flattened = expected.keys() != got.keys() and list(expected.values()) == list(got.values())
        wrong = [path for path in expected | got if expected.get(path) != got.get(path)]
        if expected and not got:
            self._skip(key, "the compiled model returns only tensors and numbers")
        elif wrong and not is_flattened and not self._is_unstable(key):
            path, when = wrong[0], f"in call {key.call} of {self._calls}"
            own, eagers = (each.get(path, "missing")[:200] for each in (got, expected))
            message = f"{path} is wrong {when}: it is {own}, and in eager {eagers}"
            witness = Witness(key, [path] if path in expected else [], [path] if path in got else [])
            return Comparison(Verdict(Outcome.MISMATCH, "values", message), witness=witness)
        return None

    def _fault_if_lost(self, key: Key, expected: Reading) -> Comparison | None:
        """Return a mismatch if eager stores a new tensor in the model or an input and compiled code does not.

        A tensor of the model that has the same values after every call is exempt: it is a constant, which a
        compiler need not keep.
        """
        if key.kind is Aspect.ATTRIBUTE:
            self._skip(key, "the compiled model does not return them")
        if key.kind not in (Aspect.STATE, Aspect.INPUT) or not isinstance(expected.value, torch.Tensor):
            return None
        if expected.name.endswith("._base"):  # a copy on another device is no view
            return None
        in_each_call = (self._expected.get(key._replace(call=call + 1)) for call in range(self._calls))
        is_table = all(each and _are_equal(expected.value, each.value) for each in in_each_call)
        if self._may_hide_state or (self._calls == 1 and key.kind is Aspect.STATE):
            self._skip(key, "eager adds them to the model's state, and the compiled model does not")
        elif key.kind is Aspect.INPUT or not is_table:
            message = f"eager adds {expected.name} in call {key.call}, and the compiled model does not"
            return self._mismatch("dropped write", message, key)
        return None

    def _fault(self, key: Key, expected: Reading, got: Reading | None) -> Comparison | None:
        if key.kind is Aspect.RESULT and key.slot == 0:
            own, eagers = (_count_of_results(run, key.call) for run in (self._got, self._expected))
            if own != eagers:
                message = f"call {key.call} gives {own} results, and in eager {eagers}"
                return self._mismatch("shape", message, key)
        if got is None:
            return self._fault_if_lost(key, expected)
        if key.kind is Aspect.TEXT:
            return self._fault_in_texts(key, expected.value, got.value)
        return self._fault_in_numbers(key, expected, got)

    def first_fault(self) -> Comparison:
        reference = self._reference
        random_keys = set() if self._run.draws.are_same_as(reference.run.draws) else reference.random_keys
        for key, expected in self._expected.items():
            got = self._got.get(key)
            if key not in random_keys:
                if fault := self._fault(key, expected, got):
                    return fault
            elif key.kind is Aspect.RESULT or (got and not _are_equal(expected.value, got.value)):
                self._skip(key, RANDOM)
        lines = [f"{_listed(names)}: {reason}" for reason, names in self._unjudged.items()]
        return Comparison(not_compared=lines)
