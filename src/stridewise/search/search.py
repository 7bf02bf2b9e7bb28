"""Draws Cases, judges them, and shrinks the failures."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from hypothesis import strategies as st
from hypothesis.database import ExampleDatabase

from stridewise.backends import KnownDefect
from stridewise.case import Case, InvalidCase, files
from stridewise.judging.judge import explaining, judge, judge_afresh, judge_leading
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.search.drawing import batch_seed, draw_batch, shrink_batch
from stridewise.search.features import Coverage
from stridewise.shrink.shrinker import Failure, Redraw, Shrinker
from stridewise.strategies.changes.variations import refills, resizes
from stridewise.verdict import FAILED, MATCHED, Outcome, Verdict
from stridewise.worker.executor import Executor

# A strategy is spent, or useless to the backend, once this many batches in a row ran nothing new.
_IDLE_BATCHES = 25
_REMEMBERED_CASES = 100_000
# For all refills of one Case. A large result has many values already, and emulating it outlasts a compile.
_REFILLED_ELEMENTS = 10_000


@dataclass(frozen=True)
class Plan:
    name: str  # part of each seed, and the key in the example database
    examples: float  # programs to run; unsupported ones do not count
    seed: int = 0
    shard: int = 0
    shards: int = 1
    seconds: float = math.inf  # for drawing and running
    deadline: float = math.inf  # on time.monotonic(), for shrinking too
    shrink_seconds: float = 30
    max_failures: int = 1
    use_known: bool = True
    fills: int = 1
    shapes: int = 1  # for each symbolic compile
    database: ExampleDatabase | None = None
    admits: Callable[[Case], bool] = lambda case: True


@dataclass
class Findings:
    counts: Counter[Outcome] = field(default_factory=Counter)
    reused: int = 0  # of the counts, the Cases that are refills or resizes of another
    aftershocks: int = 0  # failures after another in the same worker that did not recur in a fresh one
    failures: list[Failure] = field(default_factory=list)
    known: Counter[str] = field(default_factory=Counter)  # failures that each entry explains
    covered: Counter[str] = field(default_factory=Counter)  # Cases for which each entry's predicate holds
    fallbacks: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def matched(self) -> int:
        return sum(self.counts[outcome] for outcome in MATCHED)


def _ops(case: Case) -> set[str]:
    return {step.op for step in case.steps}


class Search:
    def __init__(self, executor: Executor, defects: Sequence[KnownDefect], plan: Plan) -> None:
        self.executor, self.defects, self.plan = executor, defects, plan
        self.findings = Findings()
        self.stop = min(time.monotonic() + plan.seconds, plan.deadline)
        self._met: list[tuple[tuple[str, ...], set[str]]] = []
        self._seen: set[str] = set()
        self._key = f"stridewise/{executor.backend.name}/{plan.name}".encode()

    def _is_new(self, case: Case, verdict: Verdict, defect: KnownDefect | None) -> bool:
        """A failure that holds the ops of a shrunk one, and looks the same, is taken for the same bug."""
        if defect:
            return all(failure.known != defect.id for failure in self.findings.failures)
        return not any(signature == verdict.signature and ops <= _ops(case) for signature, ops in self._met)

    def _record(
        self, case: Case, verdict: Verdict, redraw: Redraw | None, *, reused: bool = False
    ) -> Verdict:
        findings, plan = self.findings, self.plan
        if verdict.outcome is Outcome.UNSUPPORTED:
            findings.counts[verdict.outcome] += 1
            findings.unsupported[verdict.message] += 1
            return verdict
        if verdict.failed and self.executor.note_failure() and not explaining(self.defects, case, verdict):
            # An earlier failure can leave a damaged heap behind, or half a graph.
            verdict = judge_afresh(self.executor, case)
            findings.aftershocks += not verdict.failed
        # Only a Case that passed is varied, so counting its variations would make each predicate look wide.
        asked = self.defects if verdict.failed or not reused else ()
        covering = [defect for defect in asked if defect.applies(case)]
        findings.reused += reused
        findings.covered.update(defect.id for defect in covering)
        findings.fallbacks.update(verdict.fallbacks)
        findings.coverage.add(case)
        defect = explaining(covering, case, verdict)
        findings.known.update([defect.id] if defect else [])
        excused = defect is not None and plan.use_known
        findings.counts[Outcome.KNOWN if excused else verdict.outcome] += 1
        if verdict.failed and not excused and self._is_new(case, verdict, defect):
            seconds = min(plan.shrink_seconds, plan.deadline - time.monotonic())
            failure = Shrinker(self.executor, self.defects, case, verdict, plan.admits).shrink(
                seconds, redraw
            )
            if not defect:
                self._met += [(verdict.signature, _ops(example)) for example in (case, failure.case)]
            if all(failure.case != other.case for other in findings.failures):
                findings.failures.append(failure)
            if plan.database:
                plan.database.save(self._key, files.dumps(failure.case).encode())
        return verdict

    def try_leading(self, cases: Sequence[Case], redraw: Redraw | None = None) -> list[Verdict]:
        """Judge and count the first Case, and those that the backend runs with it."""
        # Running ahead would replace the build that a Case's variations are about to use.
        varied = self.plan.fills > 1 or cases[0].options.get("symbolic")
        verdicts = judge_leading(self.executor, cases[:1] if varied else cases)
        return [self._record(case, verdict, redraw) for case, verdict in zip(cases, verdicts, strict=False)]

    def _is_over(self) -> bool:
        unexplained = sum(not failure.known for failure in self.findings.failures)
        # Each hang costs a whole timeout, and a backend that fails everything teaches nothing more.
        hopeless = self.findings.counts[Outcome.TIMEOUT] >= 2 or (
            unexplained
            and sum(self.findings.counts[outcome] for outcome in FAILED) > 100 + 10 * self.findings.matched
        )
        return time.monotonic() > self.stop or unexplained >= self.plan.max_failures or bool(hopeless)

    def _replay_database(self) -> None:
        database = self.plan.database
        for entry in sorted(database.fetch(self._key)) if database and self.plan.shard == 0 else ():
            with contextlib.suppress(InvalidCase, UndefinedBehavior):
                if self._is_over() or self.try_leading([files.loads(entry)])[0].failed:
                    continue
            assert database
            database.delete(self._key, entry)

    def _variations(self, case: Case) -> Iterator[Case]:
        if case.options.get("symbolic"):
            yield from resizes(case, self.plan.shapes - 1)
        elements = 0
        for refilled in refills(case, self.plan.fills - 1):
            try:  # other data can mean another count of selected elements
                elements += sum(output.count for output in evaluate(refilled).outputs)
            except (InvalidArgument, UndefinedBehavior):
                return
            if elements > _REFILLED_ELEMENTS:
                return
            yield refilled

    def _unseen(self, cases: Iterable[Case]) -> Iterator[Case]:
        if len(self._seen) > _REMEMBERED_CASES:
            self._seen.clear()
        for case in cases:
            if case.digest not in self._seen:
                self._seen.add(case.digest)
                yield case

    def _try_variations(self, case: Case) -> None:
        for variation in self._unseen(self._variations(case)):
            if self._is_over():
                return
            self._record(variation, judge(self.executor, variation), None, reused=True)

    def run(self, strategy: st.SearchStrategy[Case]) -> Findings:
        plan = self.plan
        self._replay_database()
        ran = idle = 0
        for number in count(plan.shard, plan.shards):
            seed = batch_seed(plan.seed, plan.name, number)
            batch = draw_batch(strategy, seed)
            idle += 1 if batch else _IDLE_BATCHES // 2 + 1  # Hypothesis gives up only after hundreds of tries
            cases = list(self._unseen(batch[number > 0 :]))
            while cases and ran < plan.examples and not self._is_over():
                wanted = cases[: int(min(plan.examples - ran, len(cases)))]
                for verdict in self.try_leading(wanted, partial(shrink_batch, strategy, seed)):
                    case = cases.pop(0)
                    if verdict.outcome is not Outcome.UNSUPPORTED:
                        ran, idle = ran + 1, 0
                    if verdict.outcome in MATCHED:
                        self._try_variations(case)
            if idle >= _IDLE_BATCHES or ran >= plan.examples or self._is_over():
                break
        return self.findings
