"""Gives a drawn Case other data or sizes, so that one compiled program can be tested several times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case
from stridewise.case.operations import Trait
from stridewise.strategies.storage import values_of, with_values


def _random(case: Case) -> np.random.Generator:
    """Return a random generator whose seed is a hash of the Case, without its switched-off options."""
    switched_on = {name: value for name, value in case.options.items() if value}
    seed = case if len(switched_on) == len(case.options) else replace(case, options=switched_on)
    return np.random.default_rng(int(seed.digest, 16))


def refills(case: Case, count: int) -> Iterator[Case]:
    """Yield up to `count` copies of the Case, each with the elements of its data inputs shuffled."""
    # With shuffled data, these Cases may have more than one right result.
    if not count or case.mixes_dtypes or case.differentiates_program:
        return
    random = _random(case)
    # The operands of indexing steps are not shuffled, since they may hold positions or masks.
    indexing = [step for step in case.steps if step.has(Trait.INDEXED) and "value" not in step.arguments]
    selectors = {name for step in indexing for name in step.operands}
    selectors.update(step["index"].name for step in case.steps if step.has(Trait.ALONG_AXIS))
    for _ in range(count):
        arrays = [buffer.array() for buffer in case.buffers]
        for view in case.inputs:
            if view.name not in selectors:
                values = view.on(arrays[view.buffer])
                values[...] = random.permutation(values.ravel()).reshape(view.shape)
        yield replace(case, buffers=tuple(map(Buffer.of, arrays)))


def resizes(case: Case, count: int) -> Iterator[Case]:
    """Yield `count` valid copies of a one-step Case, with the batch and image grown by random amounts."""
    random, step, view = _random(case), case.steps[0], case.inputs[0]
    # The channels must stay, and so must the columns of a fold, whose output_size is fixed.
    fixed = slice(-2, None) if step.op == "fold" else slice(-step.rank - 1, -step.rank)
    for _ in range(count):
        growth = random.integers(0, 4, len(view.shape)) * (random.random(len(view.shape)) < 0.8)
        growth[fixed] = 0
        shape = tuple((view.shape + growth).tolist())
        pool = values_of(case, view).ravel()
        values = random.choice(pool, shape) if pool.size else np.ones(shape, pool.dtype)
        others = {other.name: values_of(case, other) for other in case.inputs[1:]}
        yield with_values(case, {view.name: values} | others)
