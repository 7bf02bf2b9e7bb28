"""The results of a whole run, and their JSON form."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stridewise.case.files import StrPath, write_atomically
from stridewise.report.records import Record
from stridewise.strategies.properties import FAMILIES
from stridewise.verdict import FAILED, MATCHED, Outcome

FORMAT = 1
_TALLIES = ("counts", "known", "covered", "fallbacks", "unsupported", "features")


class InvalidReport(ValueError):
    pass


def total(results: Iterable[Record], tally: str = "counts") -> Counter[str]:
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.get(tally, {}))
    return counts


def _merged(first: Record, second: Record) -> Record:
    failures = {
        failure["name"]: failure for result in (first, second) for failure in result.get("failures", [])
    }
    return {
        **first,
        **{tally: dict(total((first, second), tally)) for tally in _TALLIES},
        **{
            number: first.get(number, 0) + second.get(number, 0)
            for number in ("reused", "aftershocks", "seconds")
        },
        "feature_pairs": sorted({*first.get("feature_pairs", ()), *second.get("feature_pairs", ())}),
        "failures": list(failures.values()),
    }


@dataclass
class Report:
    backends: dict[str, Record] = field(default_factory=dict)  # environment and known defects, by name
    pinned: list[Record] = field(default_factory=list)
    incomplete: bool = False  # the run was interrupted, or a job raised and so left no record
    _results: dict[tuple[str, str, str], Record] = field(default_factory=dict)

    def _describe(self, backend: str, about: Record) -> None:
        """Counts from several machines add up, so one emulated machine makes the row emulated."""
        earlier = self.backends.get(backend, about)
        devices = (name for record in (earlier, about) for name in record.get("device", "").split(" + "))
        emulated = bool(earlier.get("emulated") or about.get("emulated"))
        self.backends[backend] = {**about, "device": " + ".join(sorted(set(devices))), "emulated": emulated}

    def add(self, record: Record) -> None:
        """Take a pinned case's record or a property's; the shards of one property add up."""
        record = dict(record)
        if about := record.pop("about", None):
            self._describe(record["backend"], about)
        if "defect" in record:
            self.pinned.append(record)
            return
        key = (record["backend"], record["family"], record["property"])
        self._results[key] = _merged(self._results[key], record) if key in self._results else record

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.backends, *(key[0] for key in self._results)]))

    def results(self, backend: str | None = None, family: str | None = None) -> list[Record]:
        def order(key: tuple[str, str, str]) -> tuple[object, ...]:
            return key[0], FAMILIES.index(key[1]) if key[1] in FAMILIES else len(FAMILIES), key

        keys = sorted(self._results, key=order)
        return [self._results[key] for key in keys if backend in (None, key[0]) and family in (None, key[1])]

    def label(self, backend: str) -> str:
        return backend + " (emulated)" * bool(self.backends.get(backend, {}).get("emulated"))

    def idle_backends(self) -> list[str]:
        """Those that were searched, but on which nothing was compared."""
        counts = {name: total(self.results(name)) for name in self.names if self.results(name)}
        return [name for name, count in counts.items() if not any(count[o] for o in (*MATCHED, *FAILED))]

    @property
    def failed(self) -> bool:
        counts = total(self.results())
        complaints = any(r.get("failures") or r.get("problem") for r in (*self.results(), *self.pinned))
        unfinished = self.incomplete or bool(self.idle_backends())
        return complaints or unfinished or any(counts[outcome] for outcome in FAILED)

    def save(self, path: StrPath) -> None:
        pinned = sorted(self.pinned, key=lambda record: (record["backend"], record["defect"]))
        data = {"format": FORMAT, "incomplete": self.incomplete, "backends": self.backends}
        data |= {"results": self.results(), "pinned": pinned}
        write_atomically(path, json.dumps(data, indent=1) + "\n")

    def merge_file(self, path: StrPath) -> None:
        try:
            data = json.loads(Path(path).read_bytes())
            if data["format"] > FORMAT:
                raise InvalidReport(
                    f"{path}: format {data['format']} is newer than format {FORMAT}; upgrade stridewise"
                )
            for backend, about in data.get("backends", {}).items():
                self._describe(backend, about)
            self.incomplete |= bool(data.get("incomplete"))
            for record in (*data["results"], *data.get("pinned", ())):
                if not all(Outcome(name) and type(n) is int for name, n in record.get("counts", {}).items()):
                    raise TypeError("a count is no integer")
                self.add(record)
        except InvalidReport:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InvalidReport(
                f"{path}: not a report from --report-json ({type(error).__name__}: {error})"
            ) from None
