"""Finds out by experiment whether a kernel's failure comes from memory outside its tensors."""

from dataclasses import replace
from itertools import product
from typing import Any

from stridewise.backends.function.backend import MEMORY_OPTION, FunctionBackend, buffer_names
from stridewise.backends.function.margins import beyond
from stridewise.checking.driver import FalseAlarm
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome, Verdict

ALLOCATOR_ALIGNMENT = 64  # PyTorch's, in bytes; NumPy's is less
_SIDES = ("start", "end")


def _same_result(first: Verdict, second: Verdict) -> bool:
    if first.difference is None or second.difference is None:
        return first.signature == second.signature
    return first.difference.got.tobytes() == second.difference.got.tobytes()


def investigate_memory(failure: Failure, referee: Referee) -> Failure:
    """Rerun a failing Case with other memory around its buffers, and note any stray access in the failure.

    Raises FalseAlarm if the Case fails only because a buffer was misaligned to touch a protected page.
    """
    backend, verdict = referee.executor.backend, failure.verdict
    assert isinstance(backend, FunctionBackend)
    if not failure.recurs or not verdict.failed or verdict.outcome is Outcome.TIMEOUT:
        return failure
    names = [*buffer_names(failure.case), *(["out"] if backend.out else [])]

    def run(**memory: Any) -> Verdict:
        return judge(referee.executor, failure.case.with_options(**{MEMORY_OPTION: tuple(memory.items())}))

    if backend.guard_pages and (unguarded := run(guards=())).signature != verdict.signature:
        if backend.alignment == 1 and unguarded.outcome in MATCHED and run(protected=False).failed:
            raise FalseAlarm
        for name, side in product(names, _SIDES):
            if run(guards=(side,), guarded=(name,)).outcome is Outcome.CRASH:
                otherwise = "it passes, so it is a read whose value is not used"
                note = f"Without guard pages, {otherwise if unguarded.outcome in MATCHED else unguarded}"
                stage = f"an access {beyond(name, side)}, which met a guard page"
                return replace(failure, stage=stage, notes=(*failure.notes, note))
        return replace(failure, stage="an access outside its tensors, which met a guard page")
    # A result that changes from run to run would seem to change with each margin.
    if verdict.difference is None or not _same_result(verdict, run()):
        return failure
    for name, side in product(names, _SIDES):
        if not _same_result(verdict, run(zeros=((name, side),))):
            return replace(
                failure, stage=f"a read {beyond(name, side)}: the result changes with what lies there"
            )
    if backend.out and not _same_result(verdict, run(zeros=(("out", "inside"),))):
        return replace(failure, stage="a read of `out`: the result changes with what it held before the call")
    return failure
