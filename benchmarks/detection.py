"""How many planted bugs default settings catch, beside OpInfo's samples and a plain Hypothesis test.

Run: python benchmarks/detection.py
"""

import argparse
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from planted import BUGS, Bug, Subject
from planted.baselines import OPINFO_NAMES, caught_by_opinfo, caught_by_plain_test
from planted.race import cases_needed

from stridewise.strategies.properties import FAMILIES


@dataclass
class Score:
    subject: Subject
    needed: list[float] = field(default_factory=list)  # for each seed; infinite if it passed
    opinfo: bool | None = None  # None if OpInfo has no samples
    plain: int | None = None  # seeds on which the plain test caught it

    @property
    def seeds_caught(self) -> int:
        return sum(map(math.isfinite, self.needed))


def measure(
    bugs: Sequence[Bug], seeds: range, controls: bool, baselines: bool
) -> tuple[list[Score], list[Score]]:
    """The scores of the bugs of one op, and those of their correct bases."""
    faulty = [Score(bug.faulty) for bug in bugs]
    correct = [Score(subject) for subject in dict.fromkeys(bug.correct for bug in bugs) if controls]
    subjects = [score.subject for score in faulty + correct]
    for seed in seeds:
        needed = cases_needed(subjects, seed)
        for score in faulty + correct:
            score.needed.append(needed.get(score.subject, math.inf))
    if baselines:
        plain = [caught_by_plain_test(bugs, seed) for seed in seeds]
        opinfo = caught_by_opinfo(subjects) if subjects[0].op in OPINFO_NAMES else None
        for score in faulty + correct:
            score.opinfo = None if opinfo is None else score.subject in opinfo
        for score in faulty:
            score.plain = sum(score.subject in caught for caught in plain)
    return faulty, correct


def print_row(*cells: object) -> None:
    print("|", " | ".join("-" if cell is None else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def cases_text(count: float) -> str:
    return f"{count:.0f}" if math.isfinite(count) else "missed"


def print_bug(score: Score) -> None:
    counts = (cases_text(statistics.median(score.needed)), cases_text(max(score.needed)))
    opinfo = {True: "caught", False: "missed", None: None}[score.opinfo]
    print_row(score.subject.op, score.subject.name, score.seeds_caught, *counts, opinfo, score.plain)


def print_summary(name: str, scores: Sequence[Score], seeds: int) -> None:
    needed = [count for score in scores for count in score.needed]
    sampled = [score.opinfo for score in scores if score.opinfo is not None]
    plain = [score.plain for score in scores if score.plain is not None]
    print_row(
        name,
        len(scores),
        sum(score.seeds_caught == seeds for score in scores),
        f"{sum(map(math.isfinite, needed))} of {len(needed)}",
        cases_text(statistics.median(needed)),
        cases_text(max(needed)),
        f"{sum(sampled)} of {len(sampled)}" if sampled else None,
        f"{plain.count(seeds)} ({sum(map(bool, plain))})" if plain else None,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the bugs whose name, op or family is one of these")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-controls", action="store_true", help="do not run the correct bases")
    parser.add_argument("--no-baselines", action="store_true", help="do not run OpInfo and the plain test")
    options = parser.parse_args()
    by_op = defaultdict(list)
    for bug in BUGS:
        if not options.names or {bug.faulty.name, bug.faulty.op, bug.faulty.family} & set(options.names):
            by_op[bug.faulty.op].append(bug)
    if not by_op or options.seeds < 1:
        parser.error("nothing to run")
    torch.set_num_threads(1)
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    scores: list[Score] = []
    controls: list[Score] = []
    print_header("op", "bug", "seeds caught", "median cases", "worst", "OpInfo", "plain test: seeds caught")
    for bugs in by_op.values():
        faulty, correct = measure(bugs, seeds, not options.no_controls, not options.no_baselines)
        scores, controls = scores + faulty, controls + correct
        for score in faulty:
            print_bug(score)

    ours = ("caught on every seed", "runs that caught", "median cases", "worst")
    print_header("family", "bugs", *ours, "OpInfo", "plain test: on every seed (on any)")
    for family in (*FAMILIES, "all"):
        if chosen := [score for score in scores if family in (score.subject.family, "all")]:
            print_summary(family, chosen, len(seeds))
    alarms = [score for score in controls if score.seeds_caught or score.opinfo]
    if controls:
        failed = sum(score.seeds_caught for score in controls)
        print(
            f"\nFalse alarms: {failed} in {len(controls) * len(seeds)} runs of {len(controls)} correct bases"
        )
    for score in alarms:
        print_bug(score)
    return int(bool(alarms) or any(score.seeds_caught < len(seeds) for score in scores))


if __name__ == "__main__":
    sys.exit(main())
