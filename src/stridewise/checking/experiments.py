"""Reruns a failing Case of a user's kernel under other conditions, to find out what the failure needs."""

import time
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import product
from typing import Any

from stridewise.backends import BackendUnavailable
from stridewise.backends.function.backend import MEMORY_OPTION, FunctionBackend, buffer_names
from stridewise.backends.function.margins import beyond
from stridewise.case import Case
from stridewise.engine.judge import judge, judge_afresh, judge_undamaged
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.strategies.domain import Domain
from stridewise.strategies.parameters import Parameters

_ALLOCATOR_ALIGNMENT = 64  # PyTorch's, in bytes; NumPy's is less
_VALUES_TRIED = 16  # of each tuning parameter
_LAUNCHES_SHOWN = 8
_PASSES, _FAILS, _DECLINED = "It passes", "It also fails", "It is declined"
_UNTRIED = "There was no time to try it"


class FalseAlarm(Exception):
    """Raised to restart a check whose own setup, such as forking, caused a failure and has been changed."""


def is_caused_by_fork(failure: Failure, fork: Executor) -> bool:
    """Tell whether an exception or a hang in a forked worker goes away when the Case runs without a fork.

    A fork lacks the other threads of the user's process, so a right function can fail there. A crash or a
    wrong result may come with damaged memory, so it is never tried in the user's process.
    """
    case, verdict = failure.case, failure.verdict
    if verdict.outcome is Outcome.ERROR:
        recurs = judge_afresh(fork, case).signature == verdict.signature
        return recurs and judge(Executor(fork.backend), case).signature != verdict.signature
    if verdict.outcome is Outcome.TIMEOUT:
        try:
            with closing(Worker(fork.backend, fork.import_roots)) as new_process:
                return judge(new_process, case).outcome is not Outcome.TIMEOUT
        except (TypeError, BackendUnavailable):  # the function cannot be sent there
            return True
    return False


def _same_result(first: Verdict, second: Verdict) -> bool:
    if first.difference is None or second.difference is None:
        return first.signature == second.signature
    return first.difference.got.tobytes() == second.difference.got.tobytes()


def with_stray_access(failure: Failure, executor: Executor) -> Failure:
    """Return the failure, with a note if the user's function reads or writes outside its tensors.

    The Case is rerun with other values, or unreadable pages, next to each buffer. Raises FalseAlarm if it
    fails only because placing a buffer against such a page left the buffer misaligned.
    """
    backend, verdict = executor.backend, failure.verdict
    if not isinstance(backend, FunctionBackend):
        return failure
    if backend.triton.used:
        notes = [*failure.notes, "Its Triton kernels were emulated, not run on a GPU."]
        if verdict.difference:  # the message of a memory fault already names the launch
            judge(executor, failure.case)
            notes += [f"  launch: {launch}" for launch in backend.triton.latest_launches()[:_LAUNCHES_SHOWN]]
        failure = replace(failure, notes=tuple(notes))
    if not failure.recurs or not verdict.failed or verdict.outcome is Outcome.TIMEOUT:
        return failure
    names = [*buffer_names(failure.case), *(["out"] if backend.out else [])]
    margins = list(product(names, ("start", "end")))

    def run(**memory: Any) -> Verdict:
        return judge(executor, failure.case.with_options(**{MEMORY_OPTION: tuple(memory.items())}))

    if backend.guard_pages and (unguarded := run(guards=())).signature != verdict.signature:
        if backend.alignment == 1 and unguarded.outcome in MATCHED and run(protected=False).failed:
            backend.alignment = _ALLOCATOR_ALIGNMENT  # a kernel may rely on what every allocator gives
            raise FalseAlarm
        for name, side in margins:
            if run(guards=(side,), guarded=(name,)).outcome is Outcome.CRASH:
                otherwise = "it passes, so it is a read whose value is not used"
                note = f"Without guard pages, {otherwise if unguarded.outcome in MATCHED else unguarded}"
                stage = f"an access {beyond(name, side)}, which met a guard page"
                return replace(failure, stage=stage, notes=(*failure.notes, note))
        return replace(failure, stage="an access outside its tensors, which met a guard page")
    # A result that changes from run to run would seem to depend on the memory beside every buffer.
    if verdict.difference is None or not _same_result(verdict, run()):
        return failure
    for name, side in margins:
        if not _same_result(verdict, run(zeros=((name, side),))):
            stage = f"a read {beyond(name, side)}: the result changes with what lies there"
            return replace(failure, stage=stage)
    if backend.out and not _same_result(verdict, run(zeros=(("out", "inside"),))):
        return replace(failure, stage="a read of `out`: the result changes with what it held before the call")
    return failure


def _what_happens(executor: Executor, case: Case, deadline: float) -> str:
    if time.monotonic() > deadline:
        return _UNTRIED
    verdict = judge_undamaged(executor, case)
    if verdict.failed:
        return _FAILS
    return _PASSES if verdict.outcome in MATCHED else _DECLINED


def with_other_values(
    failure: Failure, parameters: Parameters, domain: Domain, executor: Executor, seconds: float
) -> Failure:
    """Rerun a failing Case with other values of each tuning parameter, and note in the failure which pass."""
    if seconds <= 0 or not failure.recurs:
        return failure
    case, deadline = failure.case, time.monotonic() + seconds
    others = {name: parameters.other_values(case, name, _VALUES_TRIED) for name in parameters.names}
    headings = (_PASSES, _FAILS, _DECLINED, _UNTRIED)
    found: dict[tuple[str, str], list[str]] = {key: [] for key in product(others, headings)}
    with executor.impatient() if failure.verdict.outcome is Outcome.TIMEOUT else nullcontext():
        # The parameters take turns, so that each is tried even if the time is short.
        for turn, name in product(range(_VALUES_TRIED), others):
            for value in others[name][turn : turn + 1]:
                changed = case.with_tuning({name: value})
                if domain.where is None or domain.where(changed):
                    found[name, _what_happens(executor, changed, deadline)].append(f"{name}={value!r}")
    notes = [f"{heading} with {' or '.join(values)}" for (_, heading), values in found.items() if values]
    return replace(failure, notes=(*failure.notes, *notes))
