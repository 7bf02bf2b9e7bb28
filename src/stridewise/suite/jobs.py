"""Cuts a run into jobs, each one pytest item or one task of `stridewise run`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.strategies.properties import PROPERTIES, Property
from stridewise.suite.options import RunOptions

DEEP_FACTOR = 10


@dataclass(frozen=True)
class PinnedJob:
    backend: str
    defect: str

    def __str__(self) -> str:
        return f"{self.backend}-{self.defect}"


@dataclass(frozen=True)
class SearchJob:
    backend: str
    family: str
    property: str
    share: float  # of its family's examples, over all shards
    shard: int
    shards: int

    def __str__(self) -> str:
        return f"{self.backend}-{self.property}" + (f"-{self.shard}" if self.shards > 1 else "")

    def examples(self, backend: Backend, options: RunOptions) -> float:
        if options.time_budget and not options.max_examples:
            return math.inf
        wanted = options.max_examples or math.ceil(
            backend.examples * self.share * (DEEP_FACTOR if options.deep else 1)
        )
        return len(range(self.shard, wanted, self.shards))


Job = PinnedJob | SearchJob


def _applies(prop: Property, backend: Backend) -> bool:
    enforced = any(
        rule.startswith(own) or own.startswith(rule) for rule in prop.rules for own in backend.enforces
    )
    return (not prop.rules or enforced) and prop.feature in (None, *backend.features)


def plan_jobs(names: Sequence[str], options: RunOptions, workers: int) -> list[Job]:
    """In the order in which they should run: a backend at a time, and its longest jobs first."""
    backends = {name: load_backend(name) for name in names}
    properties = {name: [p for p in PROPERTIES if _applies(p, backend)] for name, backend in backends.items()}
    shards = math.ceil(workers / sum(map(len, properties.values())))
    jobs: list[Job] = []
    for name, backend in backends.items():
        weights: Counter[str] = Counter()
        for prop in properties[name]:
            weights[prop.family] += prop.weight
        if not options.no_known:
            jobs += [PinnedJob(name, defect.id) for defect in defects_of(backend) if defect.pinned]
        searches = [
            SearchJob(name, prop.family, prop.name, prop.weight / weights[prop.family], shard, shards)
            for prop in properties[name]
            for shard in range(shards)
        ]
        jobs += sorted(searches, key=lambda job: -job.share)
    return jobs


def time_slices(jobs: Sequence[Job], options: RunOptions, workers: int) -> dict[Job, float]:
    """Seconds for each search. A part of the budget stays free for uneven ends."""
    searches = [job for job in jobs if isinstance(job, SearchJob)]
    if not options.time_budget:
        return dict.fromkeys(searches, math.inf)
    usable = 0.92 * options.time_budget
    if len(searches) <= workers:
        return dict.fromkeys(searches, usable)
    shares = sum(job.share for job in searches)
    return {job: min(usable * workers * job.share / shares, usable) for job in searches}
