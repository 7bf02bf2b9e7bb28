"""Further ways to shrink a Case of `check`, for when several inputs have to change together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case
from stridewise.case.arguments import Role, refs_in
from stridewise.case.operations import Trait
from stridewise.strategies.changes.simplify import single_changes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.sizes import lower_values
from stridewise.strategies.kernels.fitting import fitted, needs_fitting, unfitted
from stridewise.strategies.storage import with_shape


def _refitted_changes(case: Case, domain: Domain) -> Iterator[Case]:
    """Yield simpler Cases, which are made in PyTorch's order of axes and converted back to the domain's."""
    for _, changed in single_changes(unfitted(case, domain)):
        yield fitted(changed, domain)


def _with_positions_below(case: Case, extent: int, smaller: int) -> Case:
    """Take the values of index tensors modulo `smaller`, to fit an axis that was cut down from `extent`."""
    step, buffers = case.steps[0], list(case.buffers)
    for name in step.operation.arguments_with(Role.SELECTOR):
        for view in (case.input(ref.name) for ref in refs_in(step[name])):
            flat = buffers[view.buffer].array()
            positions = view.on(flat)
            if view.dtype != "bool" and positions.size and positions.max() < extent:
                positions[...] = np.mod(positions, smaller)
                buffers[view.buffer] = Buffer.of(flat)
    return replace(case, buffers=tuple(buffers))


def _with_one_extent_lower(case: Case) -> Iterator[Case]:
    """Yield the Case with one extent lowered in all inputs: on one axis from the end, or on every axis."""
    places = {(axis - len(v.shape), extent) for v in case.inputs for axis, extent in enumerate(v.shape)}
    for place, extent in sorted(places):
        for smaller in lower_values(extent, 1):
            for anywhere in (False, True):
                changed = case
                for view in case.inputs:
                    axes = enumerate(view.shape, -len(view.shape))
                    shape = (
                        smaller if n == extent and (anywhere or axis == place) else n for axis, n in axes
                    )
                    changed = with_shape(changed, view.name, tuple(shape))
                yield changed
                if case.has(Trait.ALONG_AXIS, Trait.INDEXED):
                    yield _with_positions_below(changed, extent, smaller)


def further_changes(case: Case, domain: Domain) -> Iterator[Case]:
    """Yield simpler Cases that `single_changes` does not. Some are invalid, or lie outside the domain."""
    if len(case.steps) != 1:
        return
    if not case.has(Trait.WINDOWED):
        yield from _with_one_extent_lower(case) if len(case.inputs) > 1 else ()
    elif needs_fitting(domain):
        yield from _refitted_changes(case, domain)
