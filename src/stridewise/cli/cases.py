"""Implements `stridewise replay` and `stridewise diagnose`, which run one saved Case."""

import argparse
from pathlib import Path

from stridewise.case import Case
from stridewise.case.files import write_atomically
from stridewise.cli.statuses import FAILURE, OK
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.shrinker import Failure, Shrinker, as_users_see_it
from stridewise.engine.verdict import Outcome
from stridewise.oracle.loading import load_case
from stridewise.report.failures.draft import draft_report, peer_verdicts
from stridewise.report.failures.record import failure_record
from stridewise.report.failures.saving import save_companions
from stridewise.suite.options import RunOptions, UsageError
from stridewise.suite.run import chosen_backends
from stridewise.suite.runner import referee_under, started_worker


def _investigated(referee: Referee, decision: Decision, arguments: argparse.Namespace) -> Failure:
    if arguments.shrink:
        return Shrinker(referee, decision).shrink(arguments.shrink)
    if arguments.locates or arguments.draft:
        return as_users_see_it(referee, Shrinker(referee, decision).located())
    return as_users_see_it(referee, Failure.of(decision))


def _try_on(name: str, case: Case, arguments: argparse.Namespace) -> bool:
    """Run the Case on one backend, print the result, save any requested files, and tell if it failed."""
    options = RunOptions(no_known=True, cured=arguments.cured, emulate=arguments.emulate)
    with started_worker(name, options) as worker:
        referee = referee_under(options, name, worker)
        decision = referee.run(case)
        if decision.outcome is Outcome.UNSUPPORTED:
            raise UsageError(f"{worker.backend.name} cannot run this case: {decision.verdict.message}")
        cures = ", with the cures on" if arguments.cured else ""
        where = f"{worker.backend.name} on {worker.start()}{cures}"
        if not decision.failed:
            print(f"{where}: {decision.verdict}")
            return False
        failure = _investigated(referee, decision, arguments)
        record = failure_record(failure, worker)
        if arguments.save:
            write_atomically(arguments.save, record["case"])
        if arguments.script and record["script"]:
            write_atomically(arguments.script, record["script"])
            save_companions(record, Path(arguments.script).parent)
        if arguments.draft:
            peers = peer_verdicts(name, failure.case)
            write_atomically(arguments.draft, draft_report(failure, record, worker, peers))
    print(f"{where}: {record['explanation']}")
    if arguments.locates and not failure.attribution.defects:
        print(
            "No known defect explains it." + ("" if failure.stage else " No stage was found to be at fault.")
        )
    if arguments.script and not record["script"]:
        print(f"{name} writes no script for it, so {arguments.script} was not written.")
    return True


def try_case(arguments: argparse.Namespace) -> int:
    case = load_case(arguments.file)
    failed = [_try_on(name, case, arguments) for name in chosen_backends(arguments.backend)]
    return FAILURE if any(failed) else OK
