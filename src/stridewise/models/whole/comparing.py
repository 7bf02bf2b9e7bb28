"""Compares a compiled run with the eager reference."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stridewise.engine.verdict import Outcome, Verdict
from stridewise.models.recording.memory import Tensor
from stridewise.models.whole.inputs import is_inexact, wide
from stridewise.models.whole.reference import Reference, as_tensor, distance
from stridewise.models.whole.runs import Key, Kind, Reading, Run

RANDOM = "they depend on random numbers, which the compiled model draws in its own way"
_NAMES_SHOWN = 3
_SYMPTOMS = {Kind.INPUT: "input contents", Kind.STATE: "state", Kind.GRADIENT: "gradients"}
# An allowance proves nothing if zeros would pass for this share of the elements that are not zero.
_USELESS_SHARE = 0.5


@dataclass
class Comparison:
    verdict: Verdict = field(default_factory=lambda: Verdict(Outcome.PASS))
    wrong: Key | None = None
    shared_with: str | int | None = None  # the slot with which it shares memory, if that is its fault
    not_compared: list[str] = field(default_factory=list)  # what was not compared, and why


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMES_SHOWN} more" if len(distinct) > _NAMES_SHOWN else ""
    return ", ".join(distinct[:_NAMES_SHOWN]) + more


def _as_pair(expected: Any, got: Any) -> tuple[Tensor, Tensor]:
    """Turn two values into comparable tensors. A missing gradient counts as zeros."""
    if expected is None or got is None:
        zeros = torch.zeros_like(got if expected is None else expected)
        return (zeros, got) if expected is None else (expected, zeros)
    first, second = as_tensor(expected), as_tensor(got)
    if not isinstance(expected, torch.Tensor) and second.numel() == 1:
        dtype = torch.float64 if first.is_floating_point() or second.is_floating_point() else torch.int64
        return first.to(dtype), second.reshape(()).to(dtype)
    if first.is_complex() and second.is_floating_point() and second.shape == (*first.shape, 2):
        return first, torch.view_as_complex(second.contiguous())
    return first, second


def _are_equal(expected: Reading, got: Reading | None) -> bool:
    if got is None or expected.value is got.value:
        return True
    first, second = _as_pair(expected.value, got.value)
    return first.shape == second.shape and not distance(first, second).any()


def _newly_shared(expected: Reading, got: Reading) -> str | int | None:
    """Return an input, state or result with which only the compiled result shares memory, if any."""
    return min(got.shares_memory_with - expected.shares_memory_with, key=str, default=None)


class _Comparer:
    def __init__(self, reference: Reference, run: Run, may_hide_state: bool) -> None:
        self._reference, self._run, self._may_hide_state = reference, run, may_hide_state
        self._expected = reference.run.readings
        self._unjudged: dict[str, list[str]] = {}  # names, by the reason

    def _skip(self, key: Key, reason: str) -> None:
        self._unjudged.setdefault(reason, []).append(self._expected[key].name)

    def _when(self, key: Key) -> str:
        calls = len(self._reference.plan.data)
        if key.kind is Kind.KEPT_RESULT:
            return f"of call {key.call}, right at first, is wrong after call {calls}"
        return f"is wrong {'in' if key.kind is Kind.RESULT else 'after'} call {key.call} of {calls}"

    def _is_unwritten(self, key: Key) -> bool:
        """Is it state or an input that the compiled model has left as it was?"""
        subject, plan = self._reference.subject, self._reference.plan
        if key.kind is Kind.STATE:
            subject.reset(plan)
            before = subject.state(subject.model).get(str(key.slot))
        elif key.kind is Kind.INPUT:
            before = dict(subject.arguments(plan, key.call).tensors()).get(str(key.slot))
        else:
            return False
        if before is None:
            return False
        first, second = as_tensor(before).detach().cpu(), as_tensor(self._run.readings[key].value)
        return first.shape == second.shape and not distance(first, second).any()

    def _wrong_values(self, key: Key, expected: Tensor, got: Tensor) -> str | None:
        """Describe the elements beyond the allowance, which is measured only as far as they need it."""
        reference, apart = self._reference, distance(expected, got)
        if not apart.any():
            if key.kind is Kind.RESULT and expected.numel() and expected.isnan().all():
                self._skip(key, "eager gives only NaN")
            return None
        has_value = self._expected[key].value is not None
        while True:
            allowance = reference.allowance(key) if has_value else torch.zeros_like(apart)
            wrong = apart > allowance
            if not wrong.any() or not reference.widen():
                break
        if wrong.any() and reference.is_unstable(key) and not (has_value and reference.is_measured(key)):
            self._skip(key, "rounding can change their shape")
        elif not wrong.any():
            self._note_weakness(key, expected, apart, allowance)
        else:
            index = tuple(
                map(int, np.unravel_index(int(torch.where(wrong, apart, -1).argmax()), wrong.shape))
            )
            limit = (
                f"rounding allows {float(allowance[index]):.2g}" if allowance[index] else "it must be equal"
            )
            return (
                f"{int(wrong.sum())} of {wrong.numel()} elements differ; at {list(index)} eager has "
                f"{expected[index].item():.9g} and the compiled model {got[index].item():.9g}, where {limit}"
            )
        return None

    def _largest_gradient(self) -> float:
        gradients = (r.value for k, r in self._expected.items() if k.kind is Kind.GRADIENT)
        return max(
            float(wide(g).abs().nan_to_num(0, 0).max()) for g in gradients if g is not None and g.numel()
        )

    def _note_weakness(self, key: Key, expected: Tensor, apart: Tensor, allowance: Tensor) -> None:
        """Note a tensor that has passed only because its allowance is infinite or very wide."""
        if not self._reference.is_measured(key):
            self._skip(
                key, "the model raises when its numbers are moved, so only a gross fault would have shown"
            )
        if flipped := int((allowance.isinf() & (apart > 0)).sum()):
            self._skip(key, f"rounding can flip some elements, as at a tie, and {flipped} did differ")
        if not is_inexact(expected):
            return
        sizes = wide(expected).abs()
        admits_zero = (sizes <= allowance)[sizes > 0]
        if not len(admits_zero) or admits_zero.float().mean() < _USELESS_SHARE:
            return
        # Some gradients are zero but for rounding, such as that of a bias before a norm.
        if key.kind is not Kind.GRADIENT or allowance.median() > 0.1 * self._largest_gradient():
            self._skip(key, "rounding moves them so far that zeros would pass")

    def _fault(self, key: Key, expected: Reading, got: Reading) -> tuple[str, str] | None:
        """Return the symptom and a description if the compiled value is wrong, and otherwise None."""
        if expected.value is got.value:
            return None
        first, second = _as_pair(expected.value, got.value)
        if first.dtype != second.dtype:
            return "dtype", f"its dtype is {second.dtype}, and in eager {first.dtype}"
        if first.shape != second.shape:
            while not self._reference.is_unstable(key):
                if not self._reference.widen():
                    return "shape", f"its shape is {tuple(second.shape)}, and in eager {tuple(first.shape)}"
            self._skip(key, "rounding can change their shape")
            return None
        if description := self._wrong_values(key, first, second):
            if not self._is_unwritten(key):
                return _SYMPTOMS.get(key.kind, "values"), description
            if key.kind is Kind.STATE and self._may_hide_state:
                self._skip(
                    key, "the backend keeps its own copy of them, or none, so only their effects were seen"
                )
                return None
            return "dropped write", f"eager writes it, and the compiled model does not ({description})"
        if (slot := _newly_shared(expected, got)) is not None:
            other = slot if isinstance(slot, str) else self._expected[Key(key.call, Kind.RESULT, slot)].name
            return (
                "aliasing",
                f"it shares memory with {other}, so a write to one changes both. In eager it does not",
            )
        return None

    def _is_lost(self, key: Key) -> bool:
        """Is it a tensor that only eager has added to the state or to an argument, and does that matter?

        One that is equal after each call is a table that is computed once, which a compiler need not keep.
        """
        expected = self._expected[key]
        if key.kind not in (Kind.STATE, Kind.INPUT) or not isinstance(expected.value, torch.Tensor):
            return False
        if str(key.slot).startswith("the base of "):  # a copy on another device is no view
            return False
        calls = range(1, len(self._reference.plan.data) + 1)
        later = [self._expected.get(key._replace(call=call)) for call in calls]
        varies = any(each is None or not _are_equal(expected, each) for each in later)
        if self._may_hide_state or (len(later) == 1 and key.kind is Kind.STATE):
            self._skip(key, "eager adds them to the model's state, and the compiled model does not")
            return False
        return varies or key.kind is Kind.INPUT

    def _count_of_results(self, run: Run, call: int) -> int:
        return sum(key.call == call and key.kind is Kind.RESULT for key in run.readings)

    def first_fault(self) -> Comparison:
        reference, run = self._reference, self._run
        random_keys = set() if run.draws.are_same_as(reference.run.draws) else reference.random_keys
        for key, expected in self._expected.items():
            if key.kind is Kind.RESULT and key.slot == 0 and key not in random_keys:
                counts = [self._count_of_results(each, key.call) for each in (run, reference.run)]
                if counts[0] != counts[1]:
                    message = f"call {key.call} gives {counts[0]} results, and in eager {counts[1]}"
                    return Comparison(Verdict(Outcome.MISMATCH, "shape", message), key)
            if key in random_keys:
                if key.kind is Kind.RESULT or not _are_equal(expected, run.readings.get(key)):
                    self._skip(key, RANDOM)
            elif key not in run.readings:
                if self._is_lost(key):
                    message = (
                        f"eager adds {expected.name} in call {key.call}, and the compiled model does not"
                    )
                    return Comparison(Verdict(Outcome.MISMATCH, "dropped write", message), key)
            elif fault := self._fault(key, expected, run.readings[key]):
                message = f"{expected.name} {self._when(key)}: {fault[1]}"
                if filled := list(reference.plan.filled):
                    message += f". That is with distinct values in {_listed(filled)}"
                shared = _newly_shared(expected, run.readings[key]) if fault[0] == "aliasing" else None
                return Comparison(Verdict(Outcome.MISMATCH, fault[0], message), key, shared)
        return Comparison(
            not_compared=[f"{_listed(names)}: {reason}" for reason, names in self._unjudged.items()]
        )


def _in_eagers_order(readings: dict[Key, Reading], expected: dict[Key, Reading]) -> dict[Key, Reading]:
    """Pair the results by their names if both runs have the same ones, and else leave them by position."""

    def results_by_name(of: dict[Key, Reading]) -> dict[tuple[int, Kind, str], Key]:
        return {(key.call, key.kind, of[key].name): key for key in of if isinstance(key.slot, int)}

    own, eagers = results_by_name(readings), results_by_name(expected)
    return (
        readings | {eagers[name]: readings[own[name]] for name in own}
        if own.keys() == eagers.keys()
        else readings
    )


def compare(reference: Reference, run: Run, may_hide_state: bool) -> Comparison:
    """Compare a compiled run with eager's, and report the first wrong tensor or what was not judged."""
    run.readings = _in_eagers_order(run.readings, reference.run.readings)
    return _Comparer(reference, run, may_hide_state).first_fault()
