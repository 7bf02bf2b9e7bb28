"""Drafts a bug report in Markdown, for a person to read, edit and file."""

import contextlib
import inspect
import platform
import re
from collections.abc import Mapping

import numpy as np

from stridewise.backends import BackendUnavailable, KnownDefect
from stridewise.backends.registry import BUILT_IN, built_in_entry
from stridewise.case import Case
from stridewise.engine.replaying import replay
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Verdict, plain_text
from stridewise.engine.worker.executor import Executor
from stridewise.report.records import FailureRecord


def cure_source(defect: KnownDefect) -> str | None:
    """Return the source of the known defect's cure, or None if it has none or that cannot be read."""
    with contextlib.suppress(OSError, TypeError):
        return inspect.getsource(defect.cure) if defect.cure else None
    return None


def peer_verdicts(backend_name: str, case: Case) -> dict[str, Verdict]:
    """Run the Case on installed backends related to the named one, such as eager PyTorch, for comparison."""
    entry, verdicts = built_in_entry(backend_name), {}
    for peer in entry.peers if entry else ():
        if BUILT_IN[peer].installed:
            with contextlib.suppress(BackendUnavailable):
                verdicts[peer] = replay(case, peer)
    return verdicts


def _ticks(text: str, at_least: int) -> str:
    """Return a fence of backticks that is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)


def _code(text: str) -> str:
    ticks = _ticks(text, 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{' '.join(text.split())}{padding}{ticks}"


def _prose(text: str) -> str:
    """Return the text as it is if Markdown would see only words in it, and otherwise quote it as code."""
    return text if re.fullmatch(r"[A-Za-z](?:[A-Za-z0-9 ,;'()-]|[.:](?!\S))*", text) else _code(text)


def _block(text: str, language: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text.strip()}\n{ticks}"


def _agreement(verdict: Verdict) -> str:
    return "agrees with the expected result" if verdict.outcome in MATCHED else _code(str(verdict))


def draft_report(
    failure: Failure, record: FailureRecord, executor: Executor, peers: Mapping[str, Verdict]
) -> str:
    """Write a failure's bug report in Markdown: script, explanation, other backends' results and versions."""
    name, environment = executor.backend.name, executor.start()
    operations = ", ".join(record["operations"]) or "no operation"
    symptom = f"{failure.verdict.outcome}, {failure.verdict.symptom}"
    parts = [f"# {_code(name)}: {_code(symptom)} with {_prose(operations)}"]
    if script := record.get("script"):
        parts += ["## Reproducer", _block(script, "python")]
        parts += [f"It needs the attached {_code(file)}." for file in record.get("companions", ())]
    parts += ["## What happens", _block(record["explanation"], "text")]
    parts += ["## Stage", _prose(failure.stage or "Not located.")]
    results = {name: failure.verdict, **peers}
    parts += ["## Backends", "\n".join(f"- {_code(n)}: {_agreement(v)}" for n, v in results.items())]
    for defect in failure.attribution.defects:
        parts += [f"## Cause ({_prose(defect.id)})", _prose(defect.cause)]
        if defect.upstream:
            is_link = re.fullmatch(r"https://[\w./#?=%-]+", defect.upstream)
            parts.append(f"<{defect.upstream}>" if is_link else _prose(defect.upstream))
        if source := cure_source(defect):
            parts += ["This patch, applied at run time, repairs it:", _block(source, "python")]
    versions = {**environment.versions, "numpy": np.__version__, "python": platform.python_version()}
    lines = [f"{package} {version}" for package, version in versions.items()]
    device = f"{environment.device}, in Stridewise's emulator" if environment.emulated else environment.device
    parts += ["## Versions", _block("\n".join([*lines, platform.platform(), f"device: {device}"]), "text")]
    if "torch" in environment.versions:
        parts.append("For PyTorch, add the output of `python -m torch.utils.collect_env`.")
    parts.append(
        "Drafted by Stridewise, a program. Check it before you file it, and say that it was generated."
    )
    return plain_text("\n\n".join(parts)) + "\n"
