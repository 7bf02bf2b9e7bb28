"""Further Cases that can run on the compile of one already drawn."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case
from stridewise.strategies.changes.refit import values_of, with_values


def _random(case: Case) -> np.random.Generator:
    return np.random.default_rng(int(case.digest, 16))


def refills(case: Case, count: int) -> Iterator[Case]:
    """The same values at other places, so every partial sum stays as exact as it was."""
    if not count:
        return
    random = _random(case)
    selectors = {name for step in case.steps for name in step.operands if step.op in ("index", "index_put_")}
    for _ in range(count):
        arrays = [buffer.array() for buffer in case.buffers]
        for view in case.inputs:
            if view.name not in selectors:
                values = view.on(arrays[view.buffer])
                values[...] = random.permutation(values.ravel()).reshape(view.shape)
        yield replace(case, buffers=tuple(map(Buffer.of, arrays)))


def resizes(case: Case, count: int) -> Iterator[Case]:
    """A one-step Case with a larger batch and image, which keeps it valid."""
    random, step, view = _random(case), case.steps[0], case.inputs[0]
    channel_axis = len(view.shape) - 1 - (1 if step.op == "fold" else step.rank)
    for _ in range(count):
        growth = random.integers(0, 4, len(view.shape)) * (random.random(len(view.shape)) < 0.8)
        growth[channel_axis : None if step.op == "fold" else channel_axis + 1] = 0
        shape = tuple((view.shape + growth).tolist())
        pool = values_of(case, view).ravel()
        values = random.choice(pool, shape) if pool.size else np.ones(shape, pool.dtype)
        yield with_values(case, {view.name: values, **{v.name: values_of(case, v) for v in case.inputs[1:]}})
