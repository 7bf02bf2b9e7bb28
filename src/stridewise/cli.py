"""The `stridewise` command. It exits with 0 if all is well, 1 for a failure and 2 for a usage error."""

import argparse
import os
import sys
import textwrap
import time
import traceback
from collections.abc import Sequence
from contextlib import closing
from importlib import metadata

from stridewise.backends import BackendUnavailable
from stridewise.backends.catalogue import CATALOGUE, defects_of
from stridewise.backends.registry import BUILT_IN, backend_names, load_backend
from stridewise.case import InvalidCase
from stridewise.case.files import write_atomically
from stridewise.judging.judge import explaining, judge
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.loading import load_case
from stridewise.report import page
from stridewise.report.records import failure_record, save_failure
from stridewise.report.summary import InvalidReport, Report
from stridewise.report.terminal import aligned, summary_lines
from stridewise.shrink.shrinker import Failure, Shrinker
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions, add_options, output_file
from stridewise.suite.pool import JobFailed, run_jobs
from stridewise.suite.runner import chosen_backends, complaints, probe, write_reports
from stridewise.verdict import MATCHED
from stridewise.worker.process import Worker

FAILURE, USAGE_ERROR, INTERNAL_ERROR, INTERRUPTED = 1, 2, 3, 130


class UsageError(Exception):
    pass


def _run(arguments: argparse.Namespace) -> int:
    started = time.time()
    options = RunOptions.parsed(arguments, arguments.seed, arguments.deep)
    names = chosen_backends(arguments.backend)
    if arguments.workers < 1:
        raise UsageError(f"-n must be at least 1, not {arguments.workers}")
    jobs = plan_jobs(names, options, arguments.workers)
    if arguments.only:
        paths = {job: f"{job.family}/{job.property}" for job in jobs if isinstance(job, SearchJob)}
        if unknown := set(arguments.only) - {
            part for path in paths.values() for part in (path, path.split("/")[0])
        }:
            raise UsageError(
                f"no property {min(unknown)!r}; there are {', '.join(sorted(set(paths.values())))}"
            )
        jobs = [job for job, path in paths.items() if {path, path.split("/")[0]} & set(arguments.only)]
    for name in names:
        print(f"{name} on {probe(name, options.require_device)}")
    print(f"{'deep' if options.deep else 'default'} run, seed {options.seed}", flush=True)
    report = Report(incomplete=True)
    try:
        for number, (job, record) in enumerate(run_jobs(jobs, options, arguments.workers, started), 1):
            report.add(record)
            counts = ", ".join(f"{n} {outcome}" for outcome, n in record.get("counts", {}).items() if n)
            what = f"{job.family}/{job.property}" if isinstance(job, SearchJob) else f"pinned/{job.defect}"
            print(f"[{number}/{len(jobs)}] {job.backend} {what}: {counts or record.get('status', 'no case')}")
            for failure in record.get("failures", ()):
                save_failure(failure, options.failures_dir)
            print(
                *(f"\n{textwrap.indent(text, '    ')}\n\n" for text in complaints(record, options)),
                end="",
                flush=True,
            )
        report.incomplete = False
    finally:  # an interrupted run keeps what it has found
        write_reports(report, options)
        print("", *summary_lines(report), sep="\n")
    print(f"{'FAILED' if report.failed else 'passed'} in {time.time() - started:.0f} s")
    return FAILURE if report.failed else 0


def _replay(arguments: argparse.Namespace) -> int:
    case, status = load_case(arguments.file), 0
    for backend in [load_backend(name) for name in chosen_backends(arguments.backend)]:
        with closing(Worker(backend)) as worker:
            verdict = judge(worker, case)
            if verdict.outcome in MATCHED:
                print(f"{backend.name} on {worker.start()}: {verdict}")
                continue
            if not verdict.failed:
                raise UsageError(f"{backend.name} cannot run this case: {verdict.message}")
            defects = defects_of(backend)
            known = explaining(defects, case, verdict)
            failure = Failure(case, verdict, known.id if known else None, minimal=False)
            if arguments.shrink:
                failure = Shrinker(worker, defects, case, verdict).shrink(arguments.shrink)
            record = failure_record(failure, worker)
            print(f"{backend.name} on {worker.start()}: {record['explanation']}")
            for path, part in ((arguments.script, "script"), (arguments.save, "case")):
                if path and record[part]:
                    write_atomically(path, record[part])
            status = FAILURE
    return status


def _backends(arguments: argparse.Namespace) -> int:
    names = backend_names()
    for name in names:
        try:
            status = str(probe(name))
        except BackendUnavailable as error:
            status = f"unavailable: {str(error).removeprefix(f'the backend {name} is ').splitlines()[0]}"
        print(f"{name:{max(map(len, names))}}  {status}", flush=True)
    return 0


def _known(arguments: argparse.Namespace) -> int:
    defects = list(CATALOGUE) if not arguments.backend else []
    for name in arguments.backend or ():
        own = (
            [d for d in CATALOGUE if name in d.backends]
            if name in BUILT_IN
            else defects_of(load_backend(name))
        )
        defects += [defect for defect in own if defect not in defects]
    if arguments.id is None:
        rows = [(defect.id, defect.kind, ", ".join(defect.backends), defect.cause) for defect in defects]
        print(*aligned([("id", "kind", "backends", "cause"), *rows], text_columns=4), sep="\n")
        return 0
    defect = next((defect for defect in defects if defect.id == arguments.id), None)
    if defect is None:
        raise UsageError(f"no known defect {arguments.id!r}; `stridewise known` lists them")
    print(
        f"{defect.id}: {defect.kind} on {', '.join(defect.backends)}",
        defect.cause,
        defect.upstream or "",
        sep="\n",
    )
    print(f"\n{defect.pinned_case()}")
    if isinstance(defect.pinned, os.PathLike) and defect.backends:
        print(
            f"\nReproducer: stridewise replay {defect.pinned} --backend={defect.backends[0]} --script=bug.py"
        )
    return 0


def _report(arguments: argparse.Namespace) -> int:
    report = Report()
    for path in arguments.files:
        report.merge_file(path)
    if not (report.results() or report.pinned or report.incomplete):
        raise InvalidReport(f"there is no result in {', '.join(arguments.files)}")
    try:
        lines = summary_lines(report)
        if arguments.report_html:
            page.save_page(report, arguments.report_html)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidReport(f"a report is malformed ({type(error).__name__}: {error})") from None
    if arguments.report_json:
        report.save(arguments.report_json)
    print(*lines, sep="\n")
    return FAILURE if report.failed else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stridewise", description=__doc__)
    parser.add_argument("--version", action="version", version=metadata.version("stridewise"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: object, description: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=description, description=description)
        subparser.set_defaults(handler=handler)
        return subparser

    run = command("run", _run, "run the suite")
    add_options(run.add_argument)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    run.add_argument(
        "-n",
        "--workers",
        type=lambda n: cores if n == "auto" else int(n),
        default=cores,
        help="default: one a core",
    )
    run.add_argument("--seed", "--hypothesis-seed", type=int, help="default: 0, or random with --deep")
    run.add_argument(
        "--deep", action="store_true", help="more examples, and keep failures in the example database"
    )
    run.add_argument(
        "--only", action="append", metavar="FAMILY[/PROPERTY]", help="search just this; repeatable"
    )

    replay = command("replay", _replay, "run a saved case; a known defect fails too")
    replay.add_argument("file")
    replay.add_argument("--backend", action="append", metavar="NAME")
    replay.add_argument(
        "--shrink", type=float, metavar="SECONDS", help="shrink a failure for up to this long"
    )
    replay.add_argument(
        "--script", type=output_file, metavar="FILE", help="write a failure's standalone script"
    )
    replay.add_argument(
        "--save", type=output_file, metavar="FILE", help="write a failure's case, after shrinking"
    )

    command("backends", _backends, "list the backends, with their devices or how to install them")

    known = command("known", _known, "list the known defects, or show one")
    known.add_argument("id", nargs="?")
    known.add_argument("--backend", action="append", metavar="NAME")

    report = command("report", _report, "merge the JSON reports of several runs")
    report.add_argument("files", nargs="+")
    report.add_argument("--report-html", type=output_file, metavar="FILE")
    report.add_argument("--report-json", type=output_file, metavar="FILE")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Last, so that --backend=module:Class finds a module here, but none here shadows an installed one.
    sys.path.append(os.getcwd())
    try:
        status: int = arguments.handler(arguments)
    except (
        UsageError,
        BackendUnavailable,
        InvalidCase,
        InvalidReport,
        UndefinedBehavior,
        OSError,
    ) as error:
        print(f"stridewise: {error}", file=sys.stderr)
        return USAGE_ERROR
    except JobFailed as error:
        print(f"stridewise: internal error in {error}", file=sys.stderr)
        return INTERNAL_ERROR
    except Exception:  # Python's own status would be that of a failure
        traceback.print_exc()
        return INTERNAL_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
