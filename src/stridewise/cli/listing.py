"""Implements `stridewise backends` and `stridewise known`, which list backends and known defects."""

import argparse
import os
import shlex
import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stridewise.backends import BackendUnavailable, KnownDefect
from stridewise.backends.catalogue import CATALOGUE, defects_of, recorded_on
from stridewise.backends.registry import BUILT_IN, backend_names, load_backend
from stridewise.cli.statuses import OK
from stridewise.report.failures.draft import cure_source
from stridewise.report.terminal import aligned
from stridewise.suite.options import RunOptions, UsageError
from stridewise.suite.runner import started_worker

_MOST_AT_ONCE = 4  # backends that are started; each takes up to a gigabyte
_HOW_TO_CURE = """\
To apply the cure in your own process, compile or export your model within this block:
    with stridewise.cured("{id}"):
        ...
To accept the defect in a test, give check_model allow=["{id}"]."""


def _status_of(name: str) -> str:
    """Start the backend, and say what it runs on or why it cannot run."""
    try:
        with started_worker(name, RunOptions()) as worker:
            environment = worker.start()
    except BackendUnavailable as error:
        return f"unavailable: {str(error).removeprefix(f'the backend {name} is ').splitlines()[0]}"
    reason = f"; because: {environment.why_emulated}" if environment.why_emulated else ""
    return f"{environment}{reason}"


def list_backends(arguments: argparse.Namespace) -> int:
    names = backend_names()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as pool:
        for name, status in zip(names, pool.map(_status_of, names), strict=True):
            print(f"{name:{max(map(len, names))}}  {status}", flush=True)
    return OK


def _entries(names: Sequence[str] | None) -> list[KnownDefect]:
    if not names:
        return list(CATALOGUE)
    entries: list[KnownDefect] = []
    for name in names:
        own = recorded_on(name) if name in BUILT_IN else defects_of(load_backend(name))
        entries += [defect for defect in own if defect not in entries]
    return entries


def _description(defect: KnownDefect) -> list[str]:
    """Return paragraphs on a known defect: its cause, its pinned Cases, how to replay them, and its cure."""
    heading = (
        f"{defect.id}: {defect.kind} ({defect.nature}) on {', '.join(defect.backends) or 'this backend'}"
    )
    parts = ["\n".join(line for line in (heading, defect.cause, defect.basis, defect.upstream) if line)]
    for source, case in zip(defect.pinned_sources, defect.pinned_cases(), strict=True):
        parts.append(textwrap.indent(str(case), "    "))
        if isinstance(source, Path) and defect.backends:
            options = f"--backend={defect.backends[0]} --script=bug.py --draft=bug.md"
            parts.append(f"Reproducer: stridewise replay {shlex.quote(str(source))} {options}")
    for twin in defect.twin_cases():
        parts.append(f"Its twin, which passes:\n{textwrap.indent(str(twin), '    ')}")
    if cure := cure_source(defect):
        parts.append(f"Cure:\n{textwrap.indent(cure.rstrip(), '    ')}")
        if defect in CATALOGUE:
            parts.append(_HOW_TO_CURE.format(id=defect.id))
    elif defect.detour:
        parts.append(f"Detour: {(defect.detour.__doc__ or 'an equivalent case passes').splitlines()[0]}")
    return parts


def show_known(arguments: argparse.Namespace) -> int:
    entries = _entries(arguments.backend)
    if arguments.id is None:
        rows = [(d.id, d.kind, d.nature, d.evidence, ", ".join(d.backends), d.cause) for d in entries]
        titles = ("id", "kind", "nature", "evidence", "backends", "cause")
        print(*aligned([titles, *rows], text_columns=len(titles)), sep="\n")
        return OK
    named = [defect for defect in entries if defect.id == arguments.id]
    if not named:
        raise UsageError(f"no known defect {arguments.id!r}; `stridewise known` lists them")
    print(*(part for defect in named for part in _description(defect)), sep="\n\n")
    return OK
