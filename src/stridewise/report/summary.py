"""The results of a whole run, and their JSON form."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from importlib import metadata
from pathlib import Path
from typing import Any

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.verdict import FAILED, Outcome
from stridewise.report.causes import ReportedCause, causes_in
from stridewise.report.records import BackendRecord, Entry, JobRecord, PinnedRecord, ResultRecord, path_of
from stridewise.report.unchecked import compared, why_not_checked
from stridewise.strategies.properties import FAMILIES

FORMAT = 1
JOINER = " + "  # stands between the different devices or versions of merged runs
_FIRST_VERSION = "0.1.0"  # assumed for a report that names no version


class InvalidReport(ValueError):
    pass


def _joined(first: str, second: str) -> str:
    """Join two texts with " + ", leaving out repeats. Each text may itself be such a joined list."""
    return JOINER.join(sorted({*first.split(JOINER), *second.split(JOINER)} - {""}))


def _added(first: Any, second: Any, joins_texts: bool = False) -> Any:
    """Merge two values of a report: add numbers, unite lists, and merge dicts key by key.

    Bools are or-ed. Of two strings the first non-empty one is kept, or with `joins_texts` both, as "a + b".
    """
    if first is None:
        return second
    if second is None:
        return first
    if isinstance(first, dict):
        return {key: _added(first.get(key), second.get(key), joins_texts) for key in first | second}
    if isinstance(first, list):
        return list({repr(item): item for item in first + second}.values())
    if isinstance(first, str) and joins_texts:
        return _joined(first, second)
    if isinstance(first, str | bool):
        return first or second
    return first + second


def total(results: Iterable[Mapping[str, Any]], key: str = "counts") -> Counter[str]:
    """Add up the dicts of counts, such as {"pass": 9}, that the given records hold under `key`."""
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.get(key, {}))
    return counts


def failed_cases(results: Iterable[Mapping[str, Any]]) -> int:
    return sum(count for outcome, count in total(results).items() if outcome in FAILED)


def _sum_of_results(first: ResultRecord, second: ResultRecord) -> ResultRecord:
    """Merge the records of two shards, or of two runs, of the same property."""
    merged: ResultRecord = _added(first, second)
    if "seed" in first:
        merged["seed"] = first["seed"]
    merged["failures"] = list({failure["name"]: failure for failure in merged.get("failures", ())}.values())
    for outcome in first.get("cases", {}).keys() & second.get("cases", {}).keys():
        merged["cases"][outcome] = f"{first['cases'][outcome]} {second['cases'][outcome]}"
    return merged


@dataclass(frozen=True)
class BackendReport:
    """The part of a report that is about one backend."""

    name: str
    about: BackendRecord
    results: list[ResultRecord]
    pinned: list[PinnedRecord]

    @property
    def label(self) -> str:
        emulated = " (emulated)" if self.about.get("emulated") else ""
        return self.name + emulated + ("" if self.about.get("cured") is None else " (cured)")

    @property
    def entries(self) -> list[Entry]:
        return [*self.results, *self.pinned]

    @property
    def causes(self) -> list[ReportedCause]:
        return causes_in(self.entries)

    @property
    def families(self) -> dict[str, list[ResultRecord]]:
        families: dict[str, list[ResultRecord]] = {}
        for result in self.results:
            families.setdefault(result["family"], []).append(result)
        return families

    def sum_of(self, key: str, empty: Any = 0) -> Any:
        """Add up one key over the records of this backend's properties, starting from the value `empty`."""
        return reduce(_added, (result.get(key) for result in self.results), empty)

    @property
    def is_idle(self) -> bool:
        """Whether properties ran on this backend, yet nothing was compared with the oracle or failed."""
        return bool(self.results) and not (any(map(compared, self.results)) or failed_cases(self.results))

    @property
    def failed(self) -> bool:
        has_problem = any(entry.get("failures") or entry.get("problem") for entry in self.entries)
        return has_problem or self.is_idle or failed_cases(self.results) > 0


@dataclass
class Report:
    pinned: list[PinnedRecord] = field(default_factory=list)
    incomplete: bool = False  # the run was interrupted, or a job raised
    version: str = ""  # of Stridewise, in the files that were merged
    _about: dict[str, BackendRecord] = field(default_factory=dict)
    _results: dict[tuple[str, str], ResultRecord] = field(default_factory=dict)

    def _add_result(self, result: ResultRecord) -> None:
        key = (result["backend"], path_of(result))
        merged = _sum_of_results(self._results[key], result) if key in self._results else result.copy()
        merged["not_checked"] = why_not_checked(merged)
        self._results[key] = merged

    def add(self, record: JobRecord) -> None:
        """Add a job's record to the report. The results of one property's shards are summed."""
        self._about = _added(self._about, {record["backend"]: record.get("about", {})}, joins_texts=True)
        self.incomplete |= "error" in record
        if "result" in record:
            self._add_result(record["result"])
        else:
            self.pinned.append(record["pinned"])

    def results(self) -> list[ResultRecord]:
        places = {family: place for place, family in enumerate(FAMILIES)}
        by_name = [self._results[key] for key in sorted(self._results)]
        return sorted(by_name, key=lambda r: (r["backend"], places.get(r["family"], len(places))))

    @property
    def names(self) -> list[str]:
        entries: list[Entry] = [*self._results.values(), *self.pinned]
        return list(dict.fromkeys([*self._about, *(entry["backend"] for entry in entries)]))

    @property
    def backends(self) -> list[BackendReport]:
        backends = {name: BackendReport(name, self._about.get(name, {}), [], []) for name in self.names}
        for result in self.results():
            backends[result["backend"]].results.append(result)
        for record in sorted(self.pinned, key=lambda record: record["defect"]):
            backends[record["backend"]].pinned.append(record)
        return list(backends.values())

    @property
    def failed(self) -> bool:
        return self.incomplete or any(backend.failed for backend in self.backends)

    def save(self, path: StrPath, not_checked: list[str]) -> None:
        data = {
            "format": FORMAT,
            "stridewise": self.version or metadata.version("stridewise"),
            "incomplete": self.incomplete,
            "not_checked": not_checked,
            "backends": self._about,
            "results": self.results(),
            "pinned": [record for backend in self.backends for record in backend.pinned],
        }
        write_atomically(path, json.dumps(data, indent=1) + "\n")

    def _merge(self, data: dict[str, Any]) -> None:
        self.version = _joined(self.version, data.get("stridewise", _FIRST_VERSION))
        self.incomplete |= bool(data.get("incomplete"))
        self._about = _added(self._about, data.get("backends", {}), joins_texts=True)
        for result in data["results"]:
            if not all(Outcome(name) and type(n) is int for name, n in result.get("counts", {}).items()):
                raise TypeError("a count is no integer")
            self._add_result(result)
        for record in data.get("pinned", ()):
            if missing := PinnedRecord.__required_keys__ - record.keys():
                raise KeyError(min(missing))
            self.pinned.append(record)

    def merge_file(self, path: StrPath) -> None:
        try:
            data = json.loads(Path(path).read_bytes())
            if data["format"] <= FORMAT:
                return self._merge(data)
            problem = f"format {data['format']} is newer than format {FORMAT}; upgrade stridewise"
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            problem = f"not a report from --report-json ({type(error).__name__}: {error})"
        raise InvalidReport(f"{path}: {problem}")
