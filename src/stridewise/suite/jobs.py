"""Cuts a run into jobs. A job is one test under pytest, and one task of `stridewise run`.

A job either runs the pinned Cases of one known defect, or searches one property for failures. A long search
is split into shards, which are jobs that draw different Cases of the same property.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hypothesis import strategies as st

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import built_in_entry, load_backend
from stridewise.case import Case
from stridewise.strategies.properties import PROPERTIES, Property
from stridewise.suite.options import RunOptions, UsageError

DEEP_FACTOR = 10
_PLANNED_SHARE = 0.92  # of a time budget; a little is kept free, since workers end unevenly
_MAX_SHARDS = 8  # the most jobs into which a property with a set number of examples is cut


@dataclass(frozen=True)
class PinnedJob:
    """A job that checks whether a known defect's pinned Cases still fail, and its twin still passes."""

    backend: str  # as the user wrote it after --backend
    label: str  # the backend's name in reports
    family: str | None
    defect: str
    with_cure: bool = False  # whether to run its cure too, although no failure needs it
    weight = 0.02  # its work, where all the searches of one family have 1

    def __str__(self) -> str:
        return f"{self.backend}-{self.defect}"

    @property
    def path(self) -> str:
        return f"pinned/{self.defect}"


@dataclass(frozen=True)
class SearchJob:
    """A job that draws Cases of one property and runs them on one backend."""

    backend: str
    label: str
    family: str
    name: str
    share: float  # the part of its family's examples that the property gets, in all its shards together
    shard: int
    shards: int

    def __str__(self) -> str:
        return f"{self.backend}-{self.name}" + (f"-{self.shard}" if self.shards > 1 else "")

    @property
    def path(self) -> str:
        return f"{self.family}/{self.name}"

    @property
    def weight(self) -> float:
        return self.share / self.shards

    def strategy(self, backend: Backend, dtypes: Sequence[str] | None = None) -> st.SearchStrategy[Case]:
        (prop,) = (p for p in PROPERTIES if (p.family, p.name) == (self.family, self.name))
        return prop.strategy(dtypes or backend.dtypes, backend.variants)

    def examples(self, backend: Backend, options: RunOptions) -> float:
        """Return how many programs this shard should run, or infinity if only the time budget ends it."""
        wanted = _examples(backend, self.share * backend.property_weights.get(self.path, 1), options)
        return math.inf if wanted is None else len(range(self.shard, wanted, self.shards))


Job = PinnedJob | SearchJob


def _examples(backend: Backend, share: float, options: RunOptions) -> int | None:
    """Return how many Cases to run for a property over all shards, or None if only time limits that."""
    if options.max_examples or options.time_budget:
        return options.max_examples
    return math.ceil(backend.examples * share * (DEEP_FACTOR if options.deep else 1))


def _shards(backend: Backend, share: float, options: RunOptions, workers_for_each: int) -> int:
    """Return into how many jobs to cut the search of a property that gets `share` of its family's Cases.

    That number decides which Cases are drawn, so it must not vary with the number of workers. The exception
    is a run that only a time budget ends, which is not repeatable anyway.
    """
    if options.baseline:  # a file of format 1 holds the hashes of the Cases that one shard draws
        return 1
    if (wanted := _examples(backend, share, options)) is None:
        return workers_for_each
    return min(math.ceil(wanted / max(backend.examples, Backend.examples)), _MAX_SHARDS) or 1


def _applies(prop: Property, backend: Backend) -> bool:
    enforced = any(
        rule.startswith(own) or own.startswith(rule) for rule in prop.rules for own in backend.enforces
    )
    return (not prop.rules or enforced) and prop.feature in (None, *backend.features)


def _label(selected: str, backends: dict[str, Backend]) -> str:
    """Name a backend for reports: by its --backend text, or if it is a user's, by its `name` if unique."""
    name = backends[selected].name
    is_shared = sum(backend.name == name for backend in backends.values()) > 1
    return selected if built_in_entry(selected) or is_shared else name


def plan_jobs(names: Sequence[str], options: RunOptions, workers: int) -> list[Job]:
    """Return all the jobs of a run in order: backend by backend, with the longest searches first.

    The jobs that check known defects come last, so that they can report on the cures that the searches used.
    Under a time budget they come first, since the searches use up whatever time is left.
    """
    backends = {name: load_backend(name) for name in names}
    properties = {name: [p for p in PROPERTIES if _applies(p, backend)] for name, backend in backends.items()}
    workers_for_each = math.ceil(workers / sum(map(len, properties.values())))
    jobs: list[Job] = []
    for name, backend in backends.items():
        label = _label(name, backends)
        weights: Counter[str] = Counter()
        for prop in properties[name]:
            weights[prop.family] += prop.weight
        defects = () if options.no_known else defects_of(backend)
        pinned = [PinnedJob(name, label, defect.family, defect.id) for defect in defects if defect.pinned]
        searches: list[SearchJob] = []
        for prop in properties[name]:
            share = prop.weight / weights[prop.family] * backend.family_weights.get(prop.family, 1)
            shards = _shards(backend, share, options, workers_for_each)
            searches += [
                SearchJob(name, label, prop.family, prop.name, share, n, shards) for n in range(shards)
            ]
        searches.sort(key=lambda job: -job.weight)
        jobs += [*pinned, *searches] if options.time_budget else [*searches, *pinned]
    return jobs


def selected_jobs(jobs: Sequence[Job], only: Sequence[str]) -> list[Job]:
    """Return the jobs that `--only` names, plus the checks of known defects in the families being searched.

    If `--only` names the check of a known defect, that job also tests the defect's cure.
    """

    def is_named(job: Job) -> bool:
        return job.path in only or job.path.partition("/")[0] in only

    paths = {job.path for job in jobs}
    if unknown := set(only) - paths - {path.partition("/")[0] for path in paths}:
        properties = sorted({job.path for job in jobs if isinstance(job, SearchJob)})
        raise UsageError(f"no property {min(unknown)!r}; there are {', '.join(properties)}")
    families: set[str | None] = {job.family for job in jobs if isinstance(job, SearchJob) and is_named(job)}
    if families:
        families.add(None)
    return [
        replace(job, with_cure=is_named(job)) if isinstance(job, PinnedJob) else job
        for job in jobs
        if is_named(job) or (isinstance(job, PinnedJob) and job.family in families)
    ]


def time_shares(jobs: Sequence[Job], workers: int) -> dict[Job, float]:
    """Divide a time budget: return the fraction of the remaining time that each job gets when it starts.

    So when a run is late, all remaining searches are cut by the same factor, and none is left out.
    """
    searches = [job for job in jobs if isinstance(job, SearchJob)]
    total = sum(job.weight for job in searches)
    shares, starts = dict.fromkeys(jobs, 1.0), [0.0] * workers
    for job in searches:
        length = _PLANNED_SHARE * (1 if len(searches) <= workers else min(workers * job.weight / total, 1))
        start = heapq.heapreplace(starts, starts[0] + length)
        shares[job] = length / max(1 - start, length)
    return shares
