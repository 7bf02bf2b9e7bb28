"""Runs a Case on a backend and on the oracle, and gives the Verdict."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.case.features import CPU_THREADS, needed_features
from stridewise.engine.compare import compare
from stridewise.engine.verdict import ADAPTER_LIMIT, MATCHED, Attempt, Outcome, Verdict
from stridewise.engine.worker.examples import builds_on_examples, on_own_data
from stridewise.engine.worker.executor import Executor
from stridewise.oracle.analysis.rounding import reinterprets_rounded_bits
from stridewise.oracle.analysis.shared_bits import shares_uncertain_bits
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Expected, evaluate
from stridewise.strategies.families.controls import control_for

# These exceptions mean that the backend is broken, and not that it refused invalid arguments.
_NEVER_A_REFUSAL = (
    ADAPTER_LIMIT,
    "ImportError",
    "ModuleNotFoundError",
    "NameError",
    "UnboundLocalError",
    "SyntaxError",
)
_FRESH_TRIES = 3
_THREADED_TRIES = 50  # they share one build, and each takes milliseconds


def usable_dtypes(executor: Executor) -> list[str]:
    """Return the backend's dtypes, without those that its device lacks."""
    return [dtype for dtype in executor.backend.dtypes if dtype not in executor.start().missing_dtypes]


def control_on(executor: Executor, case: Case) -> Case:
    """Return a small valid Case like `case`, which is run to check that the backend works at all."""
    dtypes = usable_dtypes(executor)
    return control_for(case, "float32" if "float32" in dtypes else dtypes[0])


def why_unsupported(executor: Executor, case: Case) -> str | None:
    """Say why the backend cannot run the Case, or return None if it can."""
    for feature in needed_features(case):
        # A backend may have a variant of its own by the name of one of those options.
        if feature not in executor.backend.features and feature not in executor.backend.variants:
            return feature.lack
    if (reason := executor.backend.unsupported(case)) is not None:
        return reason
    if case.upstream and "gradients" not in executor.backend.features:
        return "it computes no gradients"
    for dtype in executor.start().missing_dtypes:
        converts_to_it = any(step.arguments.get("dtype") == dtype for step in case.steps)
        if converts_to_it or any(buffer.dtype == dtype for buffer in case.buffers):
            return f"the device has no {dtype}"
    return None


def _expectation(executor: Executor, case: Case) -> Expected | InvalidArgument | Verdict:
    """Return the oracle's result, or the InvalidArgument that it raised, or an "unsupported" Verdict."""
    if (reason := why_unsupported(executor, case)) is not None:
        return Verdict(Outcome.UNSUPPORTED, message=reason)
    try:
        expected = evaluate(case)
    except InvalidArgument as broken:
        return broken
    if shares_uncertain_bits(case) if case.mixes_dtypes else reinterprets_rounded_bits(case):
        return Verdict(Outcome.UNSUPPORTED, message="the bits of a rounded result have no one right value")
    return expected


def _judge_refusal(
    executor: Executor, case: Case, broken: InvalidArgument, patches: Sequence[Patch]
) -> Verdict:
    """Run a Case with invalid arguments. It passes if the backend rejects it with an exception.

    A valid Case is run next and must pass too, since a backend that always raises would otherwise look right.
    """
    if not any(rule.startswith(executor.backend.enforces) for rule in broken.rules):
        return Verdict(Outcome.UNSUPPORTED, message=f"it need not refuse {', '.join(broken.rules)}")
    earlier_failures = tuple(executor.failures)
    (result,) = executor.execute_ahead([case], patches)
    if not isinstance(result, Verdict):
        # A kernel that ran on invalid arguments may have damaged the heap, which could fail later Cases.
        executor.restart()
        return Verdict(Outcome.MISMATCH, "accepted", str(broken))
    if result.outcome is not Outcome.ERROR or result.symptom in _NEVER_A_REFUSAL:
        return replace(result, earlier_failures=earlier_failures)
    control = control_on(executor, case)
    after = judge(executor, control, patches)
    if after.outcome in MATCHED:
        return Verdict(Outcome.PASS, message=f"refused: {result.message}")
    if after.failed:
        return replace(after, control=control)
    return Verdict(Outcome.UNSUPPORTED, message=f"no valid case can confirm its refusal: {after.message}")


def judge_leading(executor: Executor, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Verdict]:
    """Run as many of the first Cases as fit in one call to the worker, at least one. Return the verdicts."""
    ready: list[tuple[Case, Expected | Verdict]] = []
    for case in cases if executor.runs_ahead else cases[:1]:
        expected = _expectation(executor, case)
        if not isinstance(expected, InvalidArgument):
            ready.append((case, expected))
        elif ready:
            break
        else:
            return [_judge_refusal(executor, case, expected, patches)]
    valid = [case for case, expected in ready if isinstance(expected, Expected)]
    earlier = list(executor.failures)
    results = deque(executor.execute_ahead(valid, patches) if valid else ())
    verdicts: list[Verdict] = []
    for case, expected in ready:
        if isinstance(expected, Verdict):
            verdicts.append(expected)
            continue
        if not results:
            break
        result = results.popleft()
        if not isinstance(result, Verdict):
            result = compare(case, expected, result, executor.backend.transforms_convolutions)
        verdicts.append(replace(result, earlier_failures=tuple(earlier)) if result.failed else result)
        if result.outcome in (Outcome.CRASH, Outcome.TIMEOUT):  # the worker is gone, and its damage with it
            earlier.clear()
        elif result.failed and executor.failures.maxlen:  # none are kept where a restart undoes nothing
            earlier.append(Attempt(case, tuple(patches)))
            executor.failures.append(earlier[-1])
    return verdicts


def judge(executor: Executor, case: Case, patches: Sequence[Patch] = (), tries: int = 1) -> Verdict:
    """Run the Case until it fails, at most `tries` times. An undefined result raises UndefinedBehavior."""
    for _ in range(tries):
        (verdict,) = judge_leading(executor, [case], patches)
        if verdict.outcome not in MATCHED:
            break
    return verdict


def judge_thoroughly(executor: Executor, case: Case, patches: Sequence[Patch], tries: int = 1) -> Verdict:
    """Judge the Case, with many more tries if it runs on several threads, since a race may hide."""
    return judge(executor, case, patches, tries * (_THREADED_TRIES if case.options.get(CPU_THREADS) else 1))


def judge_without_example(executor: Executor, case: Case) -> Verdict | None:
    """Compile the Case on its real data, not on example data, and return the verdict of a run.

    Returns None if the backend never compiles on separate example data.
    """
    if not builds_on_examples(executor.backend):
        return None
    executor.restart()
    return judge(executor, on_own_data(case))


def judge_undamaged(executor: Executor, case: Case, patches: Sequence[Patch] = ()) -> Verdict:
    """Run the Case for a verdict. A worker on which a Case has failed is restarted first, to be clean."""
    if executor.failures:
        executor.restart()
    return judge(executor, case, patches)


def judge_afresh(executor: Executor, case: Case, patches: Sequence[Patch] = ()) -> Verdict:
    """Restart the worker and run the Case a few times. Return the first failure, or the last verdict."""
    executor.restart()
    return judge(executor, case, patches, _FRESH_TRIES)
