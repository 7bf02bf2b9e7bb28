"""Searches one strategy for failures: draws Cases, has each judged, and shrinks the new failures."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice

from hypothesis import strategies as st
from hypothesis.database import ExampleDatabase

from stridewise.case import Case, InvalidCase, files
from stridewise.case.joining import groups_to_join, joined
from stridewise.engine.attribution import Evidence, cures_of
from stridewise.engine.choosing import Chooser
from stridewise.engine.drawing import draw_with_redraws, lot_seed
from stridewise.engine.findings import Findings
from stridewise.engine.flaws import bug_key
from stridewise.engine.judge import judge, judge_leading, judge_thoroughly, why_unsupported
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.shrinker import Failure, Redraw, Shrinker
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.changes.variations import refills, resizes

# A search ends once this many lots in a row held no new Case that the backend supports.
_IDLE_LOTS = 25
# It ends sooner if the lots are empty, because each of those has cost hundreds of rejected draws.
_EMPTY_LOTS = 2
_REMEMBERED_CASES = 100_000
# The most output elements for all reruns of one Case with other data. Emulating more outlasts a compile.
_REFILLED_ELEMENTS = 10_000
_PICKED, _PICKED_FROM = 4, 3  # a selective search runs this many Cases out of that many lots
_MAX_HANGS = 2  # a search ends after this many, since each costs a whole timeout
_SECONDS_IN_A_BATCH = 0.4  # a rough time for each of its Cases

Lot = dict[Case, Redraw]


@dataclass(frozen=True)
class SearchPlan:
    """The settings of one search for failing Cases: its seed, how many Cases to run, and its time limits."""

    name: str  # goes into each seed, and is the key in the example database
    examples: float  # how many programs to run; unsupported ones do not count
    seed: int = 0
    shard: int = 0  # this search takes every `shards`-th lot, starting with this one
    shards: int = 1
    seconds: float = math.inf  # the time for drawing and running
    deadline: float = math.inf  # the time.monotonic() at which shrinking must end too
    shrink_seconds: float = 30
    max_failures: int = 1
    fills: int = 1  # how many sets of data each compiled program gets
    shapes: int = 1  # how many shapes each program with symbolic shapes gets
    by_hypothesis: bool = False  # whether Hypothesis draws and shrinks, in place of the fixed sample
    database: ExampleDatabase | None = None  # keeps shrunk failures, which the next search tries first
    admits: Callable[[Case], bool] = lambda case: True  # shrinking tries only Cases for which this holds
    simpler: Callable[[Case], Iterable[Case]] = lambda case: ()  # further changes for shrinking to try
    earlier: Sequence[Case] = ()  # these are tried first, and count among the examples
    lots_at_once: int = 1  # how many lots go to the executor in one list
    selective: bool = False  # whether to run only those drawn Cases that `Chooser` picks
    joined: float = 0  # the share of the programs that are run as parts of larger ones
    counts_covered: bool = True  # whether to count the Cases that meet each known defect's condition


def _ops(case: Case) -> set[str]:
    return {step.op for step in case.steps}


def _merged(lots: Iterable[Lot]) -> Lot:
    return {case: redraw for lot in lots for case, redraw in lot.items()}


class Search:
    def __init__(
        self, referee: Referee, plan: SearchPlan, on_failure: Callable[[Findings], None] = lambda _: None
    ) -> None:
        """Prepare to look for failing Cases. `on_failure` gets the findings each time a failure changes."""
        self.referee, self.plan, self._on_failure = referee, plan, on_failure
        self.findings = Findings()
        self.stop = min(time.monotonic() + plan.seconds, plan.deadline)
        self._new_bugs: list[tuple[tuple[str, ...], set[str]]] = []  # the `bug_key` and operations of each
        self._seen: set[str] = set()
        self._empty_lots = 0  # counted since a Case last ran
        self._redraws: Lot = {}  # for the Cases that were drawn last
        self._database_key = f"stridewise/{referee.executor.backend.name}/{plan.name}".encode()

    @property
    def programs_run(self) -> int:
        """The number of Cases run so far, without unsupported ones and reruns with other data or shapes."""
        counts = self.findings.counts.copy()  # the thread that shows the progress reads this too
        return counts.total() - counts[Outcome.UNSUPPORTED] - self.findings.reused

    def _is_distinct(self, decision: Decision) -> bool:
        """Tell whether a failure looks like a bug that is new to this search, and so is worth shrinking.

        Two failures count as one bug if they raise the same exception, or if they have the same symptom and
        the later Case holds all the operations of the earlier one.
        """
        if known := decision.attribution.ids:
            return all(failure.attribution.ids != known for failure in self.findings.failures)
        key, ops = bug_key(decision.verdict), _ops(decision.case)
        is_exception = decision.verdict.outcome is Outcome.ERROR
        return not any(key == met and (is_exception or met_ops <= ops) for met, met_ops in self._new_bugs)

    def _decide(self, case: Case, verdict: Verdict) -> Decision:
        """Decide whether a failure is excused. Meanwhile it is kept in the findings, in case of Ctrl-C."""
        if not verdict.failed:
            return self.referee.decide(case, verdict)
        self.findings.failures.append(Failure(case, verdict, undecided=True))
        self._on_failure(self.findings)
        decision = self.referee.decide(case, verdict)
        self.findings.failures.pop()
        self._on_failure(self.findings)
        return decision

    def _investigate(self, decision: Decision) -> None:
        """Add a failure to the findings at once, then shrink its Case and store the smaller one instead."""
        plan, failures = self.plan, self.findings.failures
        failures.append(Failure.of(decision))
        self._on_failure(self.findings)
        seconds = min(plan.shrink_seconds, plan.deadline - time.monotonic())
        shrinker = Shrinker(self.referee, decision, plan.admits, plan.simpler)
        shrunk = shrinker.shrink(seconds, self._redraws.get(decision.case))
        failures.pop()
        if all(shrunk.case != other.case for other in failures):
            failures.append(shrunk)
        self._on_failure(self.findings)
        if not decision.attribution.defects:
            self._new_bugs += [(bug_key(decision.verdict), _ops(each.case)) for each in (decision, shrunk)]
        if plan.database:
            plan.database.save(self._database_key, files.dumps(shrunk.case).encode())

    def _record(self, decision: Decision, *, reused: bool = False) -> Decision:
        """Add a Case's outcome to the findings, and shrink the Case if it shows a new failure."""
        defects = self.referee.standings.defects if self.plan.counts_covered else ()
        self.findings.count(decision, defects, reused=reused)
        if decision.failed and self._new_failures() < self.plan.max_failures and self._is_distinct(decision):
            self._investigate(decision)
        return decision

    def try_case(self, case: Case, *, reused: bool = False) -> Decision:
        """Run one Case, decide whether any failure is excused, and add the outcome to the findings."""
        return self._record(self._decide(case, self.referee.judge(case)), reused=reused)

    def _settle(self, case: Case, verdict: Verdict) -> Decision:
        """Decide and count the Case's outcome. If it passed, also run it with other shapes or data."""
        decision = self._record(self._decide(case, verdict))
        if decision.outcome in MATCHED:
            for variation in self._unseen(self._variations(case)):
                if self._reason_to_stop():
                    break
                self.try_case(variation, reused=True)
        return decision

    def _try_joined_again(self, parts: Sequence[Decision]) -> list[Decision]:
        """Look for a new bug in a failing joined program. `parts` holds the results of its Cases run alone.

        If every failure among them is excused, the Cases that pass or have a cure are joined again and run
        with the cures. Returns a list with that program's result if it still fails, or else an empty list.
        """
        kept = [p for p in parts if not p.verdict.failed or p.attribution.evidence is Evidence.CURE]
        if len(kept) < 2 or any(part.failed for part in parts):
            return []
        whole = joined([part.case for part in kept])
        met = [defect for part in kept for defect in part.attribution.defects]
        if not judge(self.referee.executor, whole, cures_of([*self.referee.cured, *met])).failed:
            return []
        return [self.try_case(whole)]

    def _affordable(self) -> float:
        """Estimate how many more Cases can be run, as one batch, before the search's time is up."""
        return max((self.stop - time.monotonic()) / _SECONDS_IN_A_BATCH, 1)

    def _verdicts(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Verdict, bool]]:
        """Run the Cases until the search hits a limit. Yield (Case, verdict, whether it ran in a batch)."""
        executor = self.referee.executor
        has_batches = executor.backend.batch_size > 1
        while cases and not self._reason_to_stop():
            # Running further Cases would replace the build that this one's variations are about to use.
            asked = cases[:1] if self.plan.fills > 1 or cases[0].options.get("symbolic") else cases
            if has_batches:
                asked = asked[: math.ceil(min(self._affordable(), len(asked)))]
            verdicts = judge_leading(executor, asked, self.referee.patches)
            for case, verdict in zip(cases, verdicts, strict=False):
                yield case, verdict, has_batches and len(asked) > 1
            cases = cases[len(verdicts) :]

    def _try_all(self, cases: Sequence[Case], parts_of: Mapping[Case, Sequence[Case]] = {}) -> list[Decision]:
        """Run the Cases and count their outcomes. One that fails in a batch is rerun alone to confirm that.

        `parts_of` maps each program that was merged from several Cases to those Cases. If the program passes,
        each of them counts as passed; otherwise each is run separately. The program itself is counted only if
        it fails and their own failures do not explain that.
        """
        decisions, unconfirmed = [], []
        for case, verdict, in_batch in self._verdicts(cases):
            if case in parts_of:
                if verdict.outcome in MATCHED:
                    parts = [self._settle(part, verdict) for part in parts_of[case]]
                else:
                    parts = self._try_all(parts_of[case])
                decisions += parts
                if not verdict.failed:
                    continue
                if any(part.verdict.failed for part in parts):
                    decisions += self._try_joined_again(parts)
                    continue
            if not (in_batch and verdict.failed):
                decisions.append(self._settle(case, verdict))
            elif self._reason_to_stop() != "failures":
                alone = judge_thoroughly(self.referee.executor, case, self.referee.patches)
                if alone.failed:
                    alone = replace(alone, has_recurred=alone.signature == verdict.signature)
                    decisions.append(self._settle(case, alone))
                else:
                    unconfirmed.append((case, verdict, alone))
        # A failure that shows only in the batch counts, unless another Case there may have damaged the heap.
        is_damaged = any(decision.may_damage_the_heap for decision in decisions)
        for case, verdict, alone in unconfirmed:
            if is_damaged:
                decision = Decision(case, alone, alone.outcome, aftershock=True)
            else:
                decision = self._decide(case, verdict)
                decision = replace(decision, recurs=decision.verdict is not verdict)
            decisions.append(self._record(decision))
        return decisions

    def _new_failures(self) -> int:
        return sum(not failure.attribution.defects for failure in self.findings.failures)

    def _reason_to_stop(self) -> str:
        """Return why the search should end early, or an empty string if it should go on."""
        findings, new_failures = self.findings, self._new_failures()
        fails_everything = new_failures > 0 and findings.failed > 100 + 10 * findings.matched
        hangs = findings.counts[Outcome.TIMEOUT]
        if new_failures >= self.plan.max_failures or fails_everything or hangs >= _MAX_HANGS:
            return "failures"
        return "time" if time.monotonic() > self.stop else ""

    def _replay_database(self, database: ExampleDatabase) -> None:
        """Rerun the failing Cases saved by earlier runs. Delete those that now pass or cannot be read."""
        for entry in sorted(database.fetch(self._database_key)):
            if self._reason_to_stop():
                return
            still_fails = False
            with contextlib.suppress(InvalidCase, UndefinedBehavior):
                still_fails = self.try_case(files.loads(entry)).verdict.failed
            if not still_fails:
                database.delete(self._database_key, entry)

    def _variations(self, case: Case) -> Iterator[Case]:
        """Yield the Case with other shapes or other data, which can run without a new compile."""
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

    def _is_supported(self, case: Case) -> bool:
        return why_unsupported(self.referee.executor, case) is None

    def _join_some(self, cases: Sequence[Case]) -> dict[Case, list[Case]]:
        """Merge the fraction `plan.joined` of the Cases into larger programs. Return {program: its Cases}."""
        wanted = round(self.plan.joined * len(cases)) if self.plan.fills == 1 else 0
        supported = filter(self._is_supported, filter(self.referee.executor.backend.is_worth_joining, cases))
        return {joined(parts): parts for parts in groups_to_join(supported, wanted)} if wanted else {}

    def _try_lot(self, lot: Iterable[Case], room: float) -> int:
        """Run up to `room` of these Cases, skipping any that this search has seen. Return how many ran."""
        cases, before = list(self._unseen(lot)), self.programs_run
        while cases and (left := room - (self.programs_run - before)) > 0 and not self._reason_to_stop():
            size = int(min(left, len(cases)))
            while size < len(cases) and sum(map(self._is_supported, cases[:size])) < left:
                size += 1
            parts_of = self._join_some(cases[:size])
            taken = set(chain.from_iterable(parts_of.values()))
            self._try_all([*(case for case in cases[:size] if case not in taken), *parts_of], parts_of)
            cases = cases[size:]
        return self.programs_run - before

    def _draw_enough(self, lots: Iterator[Lot], room: float) -> list[Lot]:
        """Draw and return enough lots to fill one batch. `room` and the time left limit the batch's size."""
        drawn = list(islice(lots, self.plan.lots_at_once))
        wanted = min(self.referee.executor.backend.batch_size, room, self._affordable())
        while wanted > 1 and len(drawn) < _IDLE_LOTS and not self._empty_lots:
            if sum(map(self._is_supported, chain.from_iterable(drawn))) >= wanted:
                break
            drawn.append(next(lots))
        return drawn

    def _lots(self, strategy: st.SearchStrategy[Case]) -> Iterator[Lot]:
        """Draw lots without end. Each is a dict that maps a Case to the function that shrinks it."""
        plan = self.plan
        for number in count(plan.shard, plan.shards):
            seed = lot_seed(plan.seed, plan.name, number)
            lot = draw_with_redraws(strategy, seed, by_hypothesis=plan.by_hypothesis)
            self._empty_lots += not lot
            yield dict(lot[1:] if number else lot)  # every lot starts with the same simplest Case

    def _best_of(self, lots: Iterator[Lot]) -> Iterator[Lot]:
        """Draw several lots at a time, and yield from each such group the Cases most worth a slow compile."""
        chooser = Chooser(self.plan.examples, emulated=self.referee.executor.start().emulated)
        while True:
            drawn = _merged(islice(lots, _PICKED_FROM))
            yield {case: drawn[case] for case in chooser.choose(list(drawn), _PICKED)}

    def run(self, strategy: st.SearchStrategy[Case]) -> Findings:
        """Draw and run Cases until `plan.examples` have run or a limit is hit, and return the findings."""
        plan, findings = self.plan, self.findings
        if plan.database and plan.shard == 0:
            self._replay_database(plan.database)
        ran = self._try_lot(plan.earlier, plan.examples)
        idle_lots = 0
        lots = self._best_of(self._lots(strategy)) if plan.selective else self._lots(strategy)
        # Hypothesis can take a second to start, which must not use up a short time budget.
        start = time.monotonic()
        lots = chain([next(lots)], lots)
        self.stop = min(self.stop + time.monotonic() - start, plan.deadline)
        while ran < plan.examples and not findings.stopped_by:
            drawn = self._draw_enough(lots, plan.examples - ran)
            self._redraws = _merged(drawn)
            idle_lots += len(drawn)
            if just_ran := self._try_lot(self._redraws, plan.examples - ran):
                ran += just_ran
                idle_lots = self._empty_lots = 0
            if ran < plan.examples:
                is_spent = idle_lots >= _IDLE_LOTS or self._empty_lots >= _EMPTY_LOTS
                findings.stopped_by = self._reason_to_stop() or ("no more cases" if is_spent else "")
        return findings
