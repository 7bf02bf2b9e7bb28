"""Where each tensor of a Case comes from. The compilers' defects depend on that, not on single steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from stridewise.backends.predicates import Predicate, history
from stridewise.case import Case, Ref
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import is_dense
from stridewise.oracle.strided.storage import Strided


@dataclass(frozen=True)
class Lineage:
    """A tensor as a chain of views on a root, which is an input or a fresh result."""

    root: str
    maker: "Use | None" = None  # the step that made the root; None for an input
    views: tuple[Event, ...] = ()

    def through(self, op: str) -> list[Event]:
        return [event for event in self.views if event.step.op == op]


@dataclass(frozen=True, eq=False)
class Use:
    """A step, with the lineage that its operands had when it ran."""

    position: int
    event: Event
    operands: dict[str, Lineage]
    follows_a_write: bool  # to the storage of its first operand

    @property
    def op(self) -> str:
        return self.event.step.op

    @property
    def target(self) -> Lineage:
        return self.operands[self.event.step["input"].name]

    @property
    def sources(self) -> tuple[str, ...]:
        """The operands after the first."""
        return self.event.step.operands[1:]

    @property
    def selects(self) -> bool:
        """Does it write the elements that a list, a mask or an index tensor picks?"""
        index = self.event.step["index"] if self.op == "setitem" else ()
        return self.op == "index_put_" or any(isinstance(item, tuple | Ref) for item in index)

    def written(self) -> Array:
        """The addresses that a write may change."""
        addresses = self.event.input.addresses()
        basic = self.op == "setitem" and not self.selects
        return np.asarray(addresses[self.event.step["index"]]) if basic else addresses


@dataclass(frozen=True)
class Flow:
    uses: tuple[Use, ...]
    outputs: tuple[Lineage, ...]

    def of_kind(self, kind: Kind) -> Iterator[Use]:
        return (use for use in self.uses if use.event.step.operation.kind is kind)

    @property
    def writes(self) -> Iterator[Use]:
        return self.of_kind(Kind.WRITE)

    @property
    def output_makers(self) -> set[Use]:
        """The steps that made the fresh tensors which are returned, whole or as views."""
        return {output.maker for output in self.outputs if output.maker}


def _returns_its_input(event: Event) -> bool:
    """For a step that does not copy: is the result the same object, rather than a view?"""
    op = event.step.op
    return op in ("contiguous", "to") or (op == "flatten" and event.results[0].rank == event.input.rank)


@lru_cache(maxsize=4)
def flow(case: Case) -> Flow:
    lineages = {view.name: Lineage(view.name) for view in case.inputs}
    uses, written = [], set()
    for position, event in enumerate(history(case)):
        step = event.step
        use = Use(
            position, event, {name: lineages[name] for name in step.operands}, event.input.storage in written
        )
        if step.operation.kind is Kind.WRITE:
            written.add(event.input.storage)
        uses.append(use)
        viewed = replace(use.target, views=(*use.target.views, event))
        if step.operation.kind is Kind.METADATA and use.target.views:
            lineages[step["input"].name] = viewed
        for name, result in zip(step.results, event.results, strict=True):
            if result.storage is not event.input.storage:
                lineages[name] = Lineage(name, use)
            else:
                lineages[name] = use.target if _returns_its_input(event) else viewed
    return Flow(tuple(uses), tuple(lineages[name] for name in case.outputs if name in lineages))


def as_compiled(case: Case) -> Case:
    """The Case with the inputs that torch.compile traces: those of the first call."""
    return replace(case, inputs=case.first_call, first_call=None) if case.first_call else case


def some_write(test: Callable[[Use], object]) -> Predicate:
    def applies(case: Case) -> bool:
        writes = any(step.operation.kind is Kind.WRITE for step in case.steps)
        return writes and any(map(test, flow(case).writes))

    return applies


def is_cut(tensor: Strided) -> bool:
    """Would a fresh copy of it lie at other addresses?"""
    return bool(tensor.offset) or not is_dense(*tensor.geometry)


def restridings_of_inputs(case: Case) -> Iterator[Use]:
    """The in-place changes of shape that are applied to an input itself, under whatever name."""
    return (use for use in flow(case).of_kind(Kind.METADATA) if not (use.target.maker or use.target.views))


def restrides_input(case: Case, *ops: str) -> bool:
    return any(use.op in ops for use in restridings_of_inputs(case))
