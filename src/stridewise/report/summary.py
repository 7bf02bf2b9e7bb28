"""The results of a whole run, and their JSON form."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Literal, get_args

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.verdict import FAILED, Outcome
from stridewise.report.records import BackendRecord, JobRecord, PinnedRecord, ResultRecord
from stridewise.report.unchecked import compared, why_not_checked
from stridewise.strategies.properties import FAMILIES

FORMAT = 1
TallyName = Literal["counts", "known", "covered", "fallbacks", "unsupported", "features", "baseline_refused"]
_TALLIES: tuple[TallyName, ...] = get_args(TallyName)
_NumberName = Literal["reused", "aftershocks", "accepted", "baseline_unseen"]
_NUMBERS: tuple[_NumberName, ...] = get_args(_NumberName)
_SetName = Literal["feature_pairs", "baseline_fixed", "baseline_fixed_causes"]
_SETS: tuple[_SetName, ...] = get_args(_SetName)
_JOINER = " + "
_FIRST_VERSION = "0.1.0"  # whose reports name no version


class InvalidReport(ValueError):
    pass


def total(results: Iterable[ResultRecord], tally: TallyName = "counts") -> Counter[str]:
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.get(tally, {}))
    return counts


def evidence_in(results: Iterable[ResultRecord]) -> dict[str, Counter[str]]:
    """Count, for each known defect, the failures that it explains by each kind of evidence."""
    evidence: dict[str, Counter[str]] = {}
    for result in results:
        for defect, kinds in result.get("evidence", {}).items():
            evidence.setdefault(defect, Counter()).update(kinds)
    return evidence


def _sum_of_results(first: ResultRecord, second: ResultRecord) -> ResultRecord:
    """Merge the records of two shards, or of two runs, of the same property."""
    both, merged = (first, second), first.copy()
    for tally in _TALLIES:
        merged[tally] = dict(total(both, tally))
    for number in _NUMBERS:
        merged[number] = first.get(number, 0) + second.get(number, 0)
    merged["seconds"] = first.get("seconds", 0) + second.get("seconds", 0)
    merged["asked"] = (first.get("asked") or 0) + (second.get("asked") or 0) or None
    merged["stopped_by"] = first.get("stopped_by") or second.get("stopped_by", "")
    merged["problem"] = first.get("problem") or second.get("problem")
    merged["evidence"] = {defect: dict(kinds) for defect, kinds in evidence_in(both).items()}
    merged["failing"] = first.get("failing", {}) | second.get("failing", {})
    merged["flaws"] = first.get("flaws", {}) | second.get("flaws", {})
    if "cases" in first or "cases" in second:
        old, new = first.get("cases", {}), second.get("cases", {})
        merged["cases"] = {name: f"{old.get(name, '')} {new.get(name, '')}".strip() for name in old | new}
    for name in _SETS:
        merged[name] = sorted({*first.get(name, ()), *second.get(name, ())})
    merged["failures"] = list({f["name"]: f for result in both for f in result.get("failures", ())}.values())
    return merged


def _joined(*texts: str | None) -> str:
    """Join the distinct values among the texts with " + ". A text may itself be such a joined list."""
    return _JOINER.join(sorted({value for text in texts if text for value in text.split(_JOINER)}))


def _sum_of_backends(first: BackendRecord, second: BackendRecord) -> BackendRecord:
    """Merge two records of one backend. The result is marked as emulated, or cured, if either record is."""
    merged = first | second
    merged["device"] = _joined(first.get("device"), second.get("device"))
    old, new = first.get("versions", {}), second.get("versions", {})
    merged["versions"] = {name: _joined(old.get(name), new.get(name)) for name in old | new}
    merged["emulated"] = first.get("emulated") or second.get("emulated", False)
    merged["why_emulated"] = first.get("why_emulated") or second.get("why_emulated", "")
    if first.get("cured") is not None and not second.get("cured"):
        merged["cured"] = first["cured"]
    return merged


@dataclass
class Report:
    backends: dict[str, BackendRecord] = field(default_factory=dict)
    pinned: list[PinnedRecord] = field(default_factory=list)
    incomplete: bool = False  # the run was interrupted, or a job raised
    version: str = ""  # of Stridewise, in the files that were merged
    _results: dict[tuple[str, str, str], ResultRecord] = field(default_factory=dict)

    def _describe(self, backend: str, about: BackendRecord) -> None:
        self.backends[backend] = _sum_of_backends(self.backends.get(backend, about), about)

    def _add_result(self, result: ResultRecord) -> None:
        key = (result["backend"], result["family"], result["property"])
        merged = _sum_of_results(self._results[key], result) if key in self._results else result.copy()
        merged["not_checked"] = why_not_checked(merged)
        self._results[key] = merged

    def add(self, record: JobRecord) -> None:
        """Add a job's record to the report. The results of one property's shards are summed."""
        self._describe(record["backend"], record.get("about", {}))
        if "error" in record:
            self.incomplete = True
        if "result" in record:
            self._add_result(record["result"])
        else:
            self.pinned.append(record["pinned"])

    @property
    def names(self) -> list[str]:
        pinned = (record["backend"] for record in self.pinned)
        return list(dict.fromkeys([*self.backends, *(key[0] for key in self._results), *pinned]))

    def results(self, backend: str | None = None, family: str | None = None) -> list[ResultRecord]:
        def order(key: tuple[str, str, str]) -> tuple[object, ...]:
            return key[0], FAMILIES.index(key[1]) if key[1] in FAMILIES else len(FAMILIES), key

        keys = sorted(self._results, key=order)
        return [self._results[key] for key in keys if backend in (None, key[0]) and family in (None, key[1])]

    def pinned_on(self, backend: str) -> list[PinnedRecord]:
        return sorted((r for r in self.pinned if r["backend"] == backend), key=lambda r: r["defect"])

    def label(self, backend: str) -> str:
        about = self.backends.get(backend, {})
        marks = {"emulated": about.get("emulated"), "cured": about.get("cured") is not None}
        return " ".join([backend, *(f"({mark})" for mark, applies in marks.items() if applies)])

    def mixed_versions(self, backend: str | None = None) -> Mapping[str, str]:
        """Return the packages of `backend` (if None, Stridewise) whose versions differ in merged reports."""
        versions = (
            self.backends.get(backend, {}).get("versions", {}) if backend else {"stridewise": self.version}
        )
        return {name: version for name, version in versions.items() if _JOINER in version}

    def idle_backends(self) -> list[str]:
        """Name the backends that were tested, but on which nothing was compared and nothing failed."""
        searched = (name for name in self.names if self.results(name))
        idle = (name for name in searched if not any(map(compared, self.results(name))))
        return [name for name in idle if not any(total(self.results(name))[outcome] for outcome in FAILED)]

    @property
    def failed(self) -> bool:
        entries: list[ResultRecord | PinnedRecord] = [*self.results(), *self.pinned]
        if any(entry.get("failures") or entry.get("problem") for entry in entries):
            return True
        counts = total(self.results())
        return self.incomplete or bool(self.idle_backends()) or any(counts[outcome] for outcome in FAILED)

    def save(self, path: StrPath, not_checked: list[str]) -> None:
        data = {
            "format": FORMAT,
            "stridewise": self.version or metadata.version("stridewise"),
            "incomplete": self.incomplete,
            "not_checked": not_checked,
            "backends": self.backends,
            "results": self.results(),
            "pinned": [record for backend in self.names for record in self.pinned_on(backend)],
        }
        write_atomically(path, json.dumps(data, indent=1) + "\n")

    def merge_file(self, path: StrPath) -> None:
        try:
            data = json.loads(Path(path).read_bytes())
            if data["format"] > FORMAT:
                raise InvalidReport(
                    f"{path}: format {data['format']} is newer than format {FORMAT}; upgrade stridewise"
                )
            self.version = _joined(self.version, data.get("stridewise", _FIRST_VERSION))
            self.incomplete |= bool(data.get("incomplete"))
            for backend, about in data.get("backends", {}).items():
                self._describe(backend, about)
            for result in data["results"]:
                if not all(Outcome(name) and type(n) is int for name, n in result.get("counts", {}).items()):
                    raise TypeError("a count is no integer")
                self._add_result(result)
            for record in data.get("pinned", ()):
                if missing := PinnedRecord.__required_keys__ - record.keys():
                    raise KeyError(min(missing))
                self.pinned.append(record)
        except InvalidReport:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InvalidReport(
                f"{path}: not a report from --report-json ({type(error).__name__}: {error})"
            ) from None
