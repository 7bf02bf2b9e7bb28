"""Compares what a backend returned with the oracle's result: values, shapes, dtypes, strides and aliasing."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from stridewise.backends import Observation
from stridewise.case import DTYPES, Case
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.features import Feature
from stridewise.engine.verdict import ADAPTER_LIMIT, Difference, Outcome, Verdict
from stridewise.oracle.analysis.rounding import Tolerance, tolerances
from stridewise.oracle.interpreter import Expected
from stridewise.oracle.strided.storage import Strided, StridePromise


def wrong_elements(expected: Array, got: Array, tolerance: Tolerance) -> Array:
    """Return a mask of where `got` differs from `expected` by more than the tolerance.

    All NaNs are equal. The sign of a zero matters only in elements that were copied rather than computed.
    """
    if expected.dtype.name not in FLOATS:
        return np.asarray(expected != got)
    with np.errstate(all="ignore"):
        right, seen = expected.astype(np.float64), got.astype(np.float64)
        same = (right == seen) & (tolerance.computed | (np.signbit(right) == np.signbit(seen)))
        same |= np.isnan(seen) & (np.isnan(right) | tolerance.nan_may_spread)
        same |= tolerance.computed & (np.abs(right - seen) <= tolerance.bound)
    return np.asarray(~same)


def tensor_names(case: Case) -> list[str]:
    """Return the names that failure messages use for the Case's outputs, and then for its buffers."""
    buffers = (
        f"buffer{number} ({', '.join(v.name for v in case.inputs if v.buffer == number) or 'unused'})"
        for number in range(len(case.buffers))
    )
    return [*case.output_names, *buffers]


def promised_strides(tensor: Strided) -> tuple[int | None, ...]:
    """Return an oracle tensor's strides, with None for each one that PyTorch does not guarantee."""
    promise = tensor.storage.promise
    return tuple(
        stride if promise is StridePromise.EXACT or (promise is StridePromise.FORMAT and extent > 1) else None
        for extent, stride in zip(*tensor.geometry, strict=True)
    )


def judged_strides(case: Case, tensor: Strided) -> tuple[int | None, ...]:
    """Return the strides that an output must have, with None for each axis whose stride is not checked."""
    promised = promised_strides(tensor)
    if not case.options.get(Feature.COMPILED_STRIDES):
        return promised
    pairs = zip(tensor.shape, promised, strict=True)
    return tuple(stride if extent > 1 and tensor.count else None for extent, stride in pairs)


def storage_numbers(case: Case, expected: Expected) -> list[int | None]:
    """Return a number for each buffer and then each output, equal for those that share a storage.

    Two buffers and an output that views the first give [0, 1, 0]. Empty tensors and gradients get None, since
    their aliasing is not checked: autograd may return a gradient as a view of the upstream gradient.
    """
    returned = expected.outputs[: len(case.outputs)]
    storages = [*expected.storages, *(output.storage for output in returned)]
    sizes = [*(buffer.size for buffer in expected.buffers), *(output.count for output in returned)]
    numbers = [storages.index(s) if size else None for s, size in zip(storages, sizes, strict=True)]
    return numbers + [None] * (len(expected.outputs) - len(returned))


def _mismatch(symptom: str, message: str, *tensors: int, difference: Difference | None = None) -> Verdict:
    return Verdict(Outcome.MISMATCH, symptom, message, difference=difference, tensors=tensors)


def _compare_contents(
    case: Case, expected: Expected, observed: Observation, transformed: bool
) -> Iterator[Verdict]:
    rights = [*(output.array for output in expected.outputs), *expected.buffers]
    allowed: list[Tolerance] = []
    for position, (right, seen) in enumerate(
        zip(rights, (*observed.outputs, *observed.buffers), strict=True)
    ):
        got = np.asarray(seen)
        if (got.shape, got.dtype) == (right.shape, right.dtype) and got.tobytes() == right.tobytes():
            continue
        name = tensor_names(case)[position]
        if got.shape != right.shape:
            yield _mismatch("shape", f"{name} has the shape {got.shape}, not {right.shape}", position)
            if got.size != right.size:
                continue
            got = got.reshape(right.shape)  # its values may be wrong as well
        if got.dtype != right.dtype:
            yield _mismatch("dtype", f"{name} is {got.dtype}, not {right.dtype}", position)
            if got.dtype.name not in DTYPES:
                continue
            with np.errstate(all="ignore"):
                got = got.astype(np.float64 if got.dtype.name in FLOATS else got.dtype).astype(right.dtype)
        # The bound takes a second run of the oracle, so it waits until some bit differs.
        allowed = allowed or tolerances(case, transformed)
        wrong = wrong_elements(right, got, allowed[position])
        if wrong.any():
            symptom = "values" if position < len(expected.outputs) else "input contents"
            difference = Difference(name, position, right, got, wrong, allowed[position])
            message = f"{name} is wrong in {wrong.sum()} of {wrong.size} elements"
            yield _mismatch(symptom, message, position, difference=difference)


def _malformed_placement(observed: Observation) -> Verdict | None:
    """Return an error verdict if the backend reported the wrong number of strides or storages, or None."""
    shapes = [np.shape(output) for output in observed.outputs]
    if observed.strides is not None and list(map(len, observed.strides)) != list(map(len, shapes)):
        message = f"Observation.strides is {observed.strides}, which does not fit outputs of shapes {shapes}"
    elif observed.storages is not None and len(observed.storages) != len(observed.buffers) + len(shapes):
        message = f"Observation.storages is {observed.storages}, not one number for each buffer and output"
    else:
        return None
    return Verdict(Outcome.ERROR, ADAPTER_LIMIT, message, stage="run")


def _compare_placement(case: Case, expected: Expected, observed: Observation) -> Iterator[Verdict]:
    if observed.storages is not None:
        pairs = zip(storage_numbers(case, expected), observed.storages, strict=True)
        judged = [
            (position, right, seen) for position, (right, seen) in enumerate(pairs) if right is not None
        ]
        for (first, right, seen), (second, other_right, other_seen) in combinations(judged, 2):
            if (right == other_right) != (seen == other_seen):
                names = tensor_names(case)
                # Storages list the buffers first, whereas names and verdicts list the outputs first.
                later, earlier = ((index - len(case.buffers)) % len(names) for index in (second, first))
                must = "must" if right == other_right else "must not"
                message = f"{names[later]} {must} share storage with {names[earlier]}"
                yield _mismatch("aliasing", message, later, earlier)
    for position, (output, strides) in enumerate(zip(expected.outputs, observed.strides or (), strict=False)):
        # The lengths differ only for an output of the wrong shape.
        judged_ones = zip(judged_strides(case, output), strides, strict=False)
        if any(right not in (None, seen) for right, seen in judged_ones):
            message = f"{case.output_names[position]} has the strides {tuple(strides)}, not {output.strides}"
            yield _mismatch("strides", message, position)


def compare(case: Case, expected: Expected, observed: Observation, transformed: bool = False) -> Verdict:
    """Compare a backend's results with the oracle's, and return the verdict.

    `transformed` widens the tolerance, for backends that compute convolutions by Winograd's method or FFT.
    """
    got = f"{len(observed.outputs)} outputs and {len(observed.buffers)} buffers"
    if (len(observed.outputs), len(observed.buffers)) != (len(expected.outputs), len(expected.buffers)):
        return _mismatch("shape", f"got {got}, not {len(expected.outputs)} and {len(expected.buffers)}")
    failures = list(_compare_contents(case, expected, observed, transformed))
    malformed = _malformed_placement(observed)
    failures += [malformed] if malformed else _compare_placement(case, expected, observed)
    if failures:
        return replace(failures[0], further=tuple(failures[1:]))
    if not observed.fallbacks:
        return Verdict(Outcome.PASS)
    ops = tuple(sorted(set(observed.fallbacks)))
    if case.options.get("rewrites"):
        return _mismatch("fallback", f"a rewrite must not fall back, but {', '.join(ops)} did")
    return Verdict(Outcome.FALLBACK, message=", ".join(ops), fallbacks=ops)
