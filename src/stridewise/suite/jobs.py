"""Cuts a run into jobs, each one pytest item or one task of `stridewise run`."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case import Case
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

    def strategy(self, backend: Backend) -> st.SearchStrategy[Case]:
        (prop,) = (p for p in PROPERTIES if (p.family, p.name) == (self.family, self.property))
        return prop.strategy(backend.dtypes, backend.variants)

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


@dataclass(frozen=True)
class TimeSlice:
    """What a search gets of the time budget, if it starts when `planned_rest` seconds of it are left."""

    seconds: float = math.inf
    planned_rest: float = math.inf

    def shortened(self, rest: float) -> float:
        """All later searches share a delay, so that the last ones are not left without time."""
        return self.seconds if rest >= self.planned_rest else self.seconds * max(rest, 0) / self.planned_rest


def time_slices(jobs: Sequence[Job], options: RunOptions, workers: int) -> dict[Job, TimeSlice]:
    """A part of the budget stays free for uneven ends."""
    searches = [job for job in jobs if isinstance(job, SearchJob)]
    if not (budget := options.time_budget):
        return dict.fromkeys(jobs, TimeSlice())
    usable, shares = 0.92 * budget, sum(job.share for job in searches)
    slices, starts = dict.fromkeys(jobs, TimeSlice()), [0.0] * workers
    for job in searches:
        seconds = usable if len(searches) <= workers else min(usable * workers * job.share / shares, usable)
        start = heapq.heapreplace(starts, starts[0] + seconds)
        slices[job] = TimeSlice(seconds, budget - start)
    return slices
