"""Gives a traced Case small whole numbers as data.

A model's own data can hide faults: a cache full of zeros looks right however it is moved.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step, numpy_dtype
from stridewise.case.arguments import MAX_RANK, Role, refs_in
from stridewise.case.compound_steps import plain_steps, written_names
from stridewise.case.dtypes import FLOATS, largest_exact_integer
from stridewise.case.operations import Kind, Trait
from stridewise.case.strides import Sizes
from stridewise.engine.compare import tensor_names
from stridewise.models.growth import multiplies, terms_after
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.gradients.exactness import computes
from stridewise.oracle.interpreter import evaluate, events
from stridewise.strategies.draw.data import DataSource, Use

# Each attempt draws data as if sums had this many times more terms, until the tolerance is narrow enough.
_MARGINS = tuple(4**power for power in range(9))
# Give up after this many attempts with all-zero results: they are always zero, or the data are too sparse.
_TRIES_WITH_ZEROS = 4
# Fractions of a result's elements that lie within tolerance of zero.
_GOOD_SHARE, _USELESS_SHARE = 0.1, 0.5
_UNKNOWN_SHAPE = (1,) * MAX_RANK  # it has every axis that a step may name


class _Flow(NamedTuple):
    """Says which input buffers affect a storage of a Case, and how many products each element may sum."""

    buffers: set[int]  # whose elements matter to it in any way
    values_from: set[int]  # whose elements it holds, moved or computed with
    terms: int = 1  # each of its elements is at most a sum of so many products
    factors: int = 1  # each of those products has at most so many factors


class _Flows:
    """Works out which of a Case's buffers feed indices, masks or sums, and how many terms the sums have."""

    def __init__(self, inputs: Sequence[Input], steps: Sequence[Step], shapes: Mapping[str, Sizes]) -> None:
        # A storage is known by the number of its buffer, or by the name of the result that it was made for.
        self._storages: dict[str, int | str] = {view.name: view.buffer for view in inputs}
        self._flows: dict[int | str, _Flow] = {n: _Flow({n}, {n}) for n in {view.buffer for view in inputs}}
        self._shapes = shapes
        self._floats = {view.buffer for view in inputs if view.dtype in FLOATS}
        self.choosing: set[int] = set()  # buffers on which an index or a mask depends
        self.moved: set[int] = set()  # buffers whose values reach a step that does not only compute
        self.summed: set[int] = set()  # buffers whose values reach a sum of many terms
        for step in steps:
            self._follow(step)

    @property
    def kept(self) -> set[int]:
        """The numbers of the buffers that keep the model's values, since indices or masks come from them.

        A float buffer is not among them if its values are also moved, written or summed as ordinary data.
        """
        return self.choosing - (self.moved & self._floats)

    def _flow(self, name: str) -> _Flow:
        return self._flows[self._storages[name]]

    def _result_of(self, step: Step, choosers: Collection[str]) -> _Flow:
        """Work out which buffers affect a step's results. `choosers` names its index and mask operands."""
        if step.has(Trait.CREATES):
            return _Flow(set(), set())
        buffers = {number for name in step.operands for number in self._flow(name).buffers}
        data = [self._flow(name) for name in step.operands if name not in choosers]
        if not data or step.has(Trait.COMPARISON, Trait.LOCATES):
            return _Flow(buffers, set())
        values_from = {number for flow in data for number in flow.values_from}
        terms = terms_after(step, [flow.terms for flow in data], self._shape_of)
        counts = [flow.factors for flow in data]
        factors = sum(counts[:2]) if multiplies(step.operation) else max(counts)
        return _Flow(buffers, values_from, terms, factors)

    def _shape_of(self, tensor: Ref) -> Sizes:
        return self._shapes.get(tensor.name, _UNKNOWN_SHAPE)

    def _follow(self, step: Step) -> None:
        if step.operation.kind is Kind.VIEW:
            self._storages |= dict.fromkeys(step.results, self._storages[step["input"].name])
            return
        selectors = step.operation.arguments_with(Role.SELECTOR)
        choosers = {ref.name for name in selectors for ref in refs_in(step[name])}
        for name in choosers:
            self.choosing |= self._flow(name).buffers
        flow = self._result_of(step, choosers)
        if step.has(Trait.SUMS, Trait.ACCUMULATES) or "accumulate" in step.arguments:
            self.summed |= flow.values_from
        if step.operation.in_place or not step.has(Trait.ARITHMETIC):
            self.moved |= flow.values_from
        self._storages |= {name: name for name in step.results}
        for name in (*step.results, *written_names(step)):
            self._flows[self._storages[name]] = flow

    def use(self, margin: int) -> Use:
        flows = self._flows.values()
        return Use(margin * max(flow.terms for flow in flows), max(flow.factors for flow in flows))


def choosing_buffers(inputs: Sequence[Input], steps: Sequence[Step]) -> set[int]:
    """Return the numbers of the buffers that hold indices and masks, which must keep their values."""
    return _Flows(inputs, steps, shapes={}).kept


def _operand_shapes(case: Case) -> dict[str, Sizes]:
    shapes = {view.name: view.shape for view in case.inputs}
    # Only a run of the oracle tells the shape of an operand that a step makes.
    sized = [step["weight"] for step in case.steps if step.has(Trait.CONVOLUTION)]
    sized += [step["input"] for step in case.steps if step.has(Trait.NEIGHBOUR)]
    if any(ref.name not in shapes for ref in sized):
        with suppress(InvalidArgument, UndefinedBehavior):
            for event in events(case):
                shapes |= {name: operand.shape for name, operand in event.operands.items()}
    return shapes


def _drawn(case: Case, flows: _Flows, kept: Collection[int], seed: int, margin: int, *, signed: bool) -> Case:
    """Fill the Case's buffers with small whole numbers, and with more zeros where a sum has many terms."""
    dtypes = [buffer.dtype for number, buffer in enumerate(case.buffers) if number not in kept]
    dtypes += [step.arguments["dtype"] for step in case.steps if "dtype" in step.arguments]
    narrowest = min(set(dtypes) - {"bool"}, key=largest_exact_integer, default="int8")
    use = flows.use(margin)
    room = largest_exact_integer(narrowest)
    # Aim at half of the room, so that chance takes no sum beyond it.
    density = (room / (2 * use.terms)) ** (1 / use.factors) if use.terms > room else 1
    # A source with an even seed above 0 shuffles its numbers, and draws no zeros of its own.
    source = DataSource(2 * (seed * _MARGINS[-1] + margin), "exact")
    buffers = list(case.buffers)
    for number, buffer in enumerate(case.buffers):
        if number not in kept:
            values = source.values((buffer.size,), "bool" if buffer.dtype == "bool" else narrowest, use)
            if not signed or buffer.dtype == "uint8":
                values = np.abs(values)
            if density < 1 and number in flows.summed:
                values[source.random.random(buffer.size) >= density] = 0
            buffers[number] = Buffer.of(values.astype(numpy_dtype(buffer.dtype)))
    return replace(case, buffers=tuple(buffers))


@lru_cache(maxsize=1)  # `why_not_compared` asks about the Case that `with_exact_data` has just measured
def _shares_like_zero(case: Case, transformed_convolutions: bool) -> dict[str, float] | None:
    """Return, for each result, the fraction of its nonzero elements that are within tolerance of zero.

    A Case that only moves elements gives an empty dict. One that computes nothing but zeros gives None.
    """
    expected = evaluate(case)
    if not any(computes(plain.op, plain.arguments) for step in case.steps for plain in plain_steps(step)):
        return {}
    # Each result comes with a mask of its telling elements: those that are not zero, and not left unchanged.
    results = [(output.array, output.array != 0) for output in expected.outputs]
    for after, before in zip(expected.buffers, case.buffers, strict=True):
        is_written = after.tobytes() != before.data
        results.append((after, is_written & (after != before.array()) & (after != 0)))
    shares = {}
    bounds = tolerances(case, transformed_convolutions)
    for name, (values, telling), tolerance in zip(tensor_names(case), results, bounds, strict=True):
        if telling.any():
            within = np.abs(values.astype(np.float64)) <= tolerance.bound
            shares[name] = float(np.count_nonzero(within & telling) / np.count_nonzero(telling))
    return shares or None


def why_not_compared(case: Case, transformed_convolutions: bool = False) -> str | None:
    """Say why passing this Case would prove nothing, or return None if a wrong result would fail."""
    for name, share in (_shares_like_zero(case, transformed_convolutions) or {}).items():
        if share > _USELESS_SHARE:
            return f"the bound on rounding is so wide that zeros would pass for {share:.0%} of {name}"
    return None


def _with_narrowest_bound(
    case: Case, flows: _Flows, kept: Collection[int], seed: int, *, signed: bool
) -> Case:
    """Refill the Case with ever smaller numbers until its tolerance is so tight that zeros would fail.

    If that never happens, return the attempt in which zeros would pass for the smallest share of elements.
    """
    attempts = []
    for margin in _MARGINS:
        attempt = _drawn(case, flows, kept, seed, margin, signed=signed)
        shares = _shares_like_zero(attempt, False)
        worst = math.inf if shares is None else max(shares.values(), default=0)
        if worst <= _GOOD_SHARE:
            return attempt
        attempts.append((worst, attempt))
        if sum(math.isinf(share) for share, _ in attempts) == _TRIES_WITH_ZEROS:
            break
    return min(attempts, key=lambda pair: pair[0])[1]


def with_exact_data(case: Case, seed: int) -> Case:
    """Return the Case with small integers as data. Indices and masks keep the model's values.

    The data are chosen so that a result of zeros fails; `why_not_compared` tells if no such data were found.
    If only the model's own data give a defined result, the Case is returned as it is. If those do not either,
    the oracle's InvalidArgument or UndefinedBehavior is raised.
    """
    flows = _Flows(case.inputs, case.steps, _operand_shapes(case))
    # Floats from which a mask or an index is computed get new data too, unless the Case is then invalid.
    for kept, signed in ((flows.kept, True), (flows.choosing, False)):
        try:
            return _with_narrowest_bound(case, flows, kept, seed, signed=signed)
        except (InvalidArgument, UndefinedBehavior):
            continue
    evaluate(case)
    return case
