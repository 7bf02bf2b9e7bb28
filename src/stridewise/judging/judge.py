"""From a Case to its Verdict."""

import atexit
from collections import deque
from collections.abc import Iterable, Sequence

from stridewise.backends import Backend, KnownDefect
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.judging.compare import compare
from stridewise.oracle.analysis.rounding import reinterprets_rounded_bits
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Expected, evaluate
from stridewise.verdict import ADAPTER_LIMIT, Outcome, Verdict
from stridewise.worker.executor import Executor
from stridewise.worker.process import Worker


def _judge_refusal(executor: Executor, case: Case, broken: InvalidArgument) -> Verdict:
    if not any(rule.startswith(executor.backend.enforces) for rule in broken.rules):
        return Verdict(Outcome.UNSUPPORTED, message=f"it need not refuse {', '.join(broken.rules)}")
    result = executor.execute(case)
    # A kernel that ran on invalid arguments may have damaged the heap, for which no later Case should pay.
    if not isinstance(result, Verdict):
        executor.restart()
        return Verdict(Outcome.MISMATCH, "accepted", str(broken))
    refused = result.outcome is Outcome.ERROR and result.symptom != ADAPTER_LIMIT
    if not refused:
        return result
    executor.note_failure()
    return Verdict(Outcome.PASS, message=f"refused: {result.message}")


def _expectation(backend: Backend, case: Case) -> Expected | InvalidArgument | Verdict:
    if (reason := backend.unsupported(case)) is not None:
        return Verdict(Outcome.UNSUPPORTED, message=reason)
    if case.upstream and "gradients" not in backend.features:
        return Verdict(Outcome.UNSUPPORTED, message="it computes no gradients")
    try:
        expected = evaluate(case)
    except InvalidArgument as broken:
        return broken
    if reinterprets_rounded_bits(case):
        return Verdict(Outcome.UNSUPPORTED, message="the bits of a rounded result have no one right value")
    return expected


def judge_leading(executor: Executor, cases: Sequence[Case]) -> list[Verdict]:
    """The verdicts of the first Case, and of as many more as a fast backend runs with it.

    They end at a failure, which may have spoiled the results after it.
    """
    ready: list[tuple[Case, Expected | Verdict]] = []
    for case in cases if executor.runs_ahead else cases[:1]:
        if not isinstance(expected := _expectation(executor.backend, case), InvalidArgument):
            ready.append((case, expected))
        elif ready:
            break
        else:
            return [_judge_refusal(executor, case, expected)]
    valid = [case for case, wanted in ready if isinstance(wanted, Expected)]
    results = deque(executor.execute_ahead(valid) if valid else ())
    verdicts: list[Verdict] = []
    for case, wanted in ready:
        if isinstance(wanted, Verdict):
            verdicts.append(wanted)
        elif not results:
            break
        elif isinstance(result := results.popleft(), Verdict):
            verdicts.append(result)
        else:
            verdicts.append(compare(case, wanted, result, executor.backend.transforms_convolutions))
        if verdicts[-1].failed:
            break
    return verdicts


def judge(executor: Executor, case: Case) -> Verdict:
    """The raw verdict. Raises UndefinedBehavior for a Case that has no right answer."""
    return judge_leading(executor, [case])[0]


def judge_afresh(executor: Executor, case: Case) -> Verdict:
    """The first failure in a few runs after a restart, if there is any."""
    executor.restart()
    for _ in range(3):
        if (verdict := judge(executor, case)).failed:
            executor.note_failure()
            break
    return verdict


def shows(defect: KnownDefect, verdict: Verdict) -> bool:
    return verdict.failed and any(
        s.matches(verdict.symptom, verdict.message, verdict.origin) for s in defect.symptoms
    )


def explaining(defects: Iterable[KnownDefect], case: Case, verdict: Verdict) -> KnownDefect | None:
    return next((defect for defect in defects if shows(defect, verdict) and defect.applies(case)), None)


_workers: dict[str | Backend, Worker] = {}


@atexit.register
def _close_workers() -> None:
    while _workers:
        _workers.popitem()[1].close()


def replay(case: Case, backend: str | Backend = "torch") -> Verdict:
    """Run one Case in a worker, which stays for further calls. Known defects are not applied."""
    validate(case)
    if backend not in _workers:
        if len(_workers) >= 4:  # each holds a framework in memory
            _workers.pop(next(iter(_workers))).close()
        _workers[backend] = Worker(load_backend(backend) if isinstance(backend, str) else backend)
    return judge(_workers[backend], case)
