"""What else a kernel's author might test with: PyTorch's OpInfo samples, or a plain Hypothesis test."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st

from planted.catalogue import PROGRAMS, Bug, Subject, call_case
from planted.kernels import rank_of
from planted.race import Race, default_examples
from stridewise import oracle, trace
from stridewise.backends import Observation
from stridewise.case import Case
from stridewise.worker.executor import LocalExecutor

# OpInfo has no fold, no 1-D or 3-D unfold, no blocked layouts, and no programs of several steps.
OPINFO_NAMES = {
    "unfold": "nn.functional.unfold",
    "layout_transform": "permute",
    **{f"conv_transpose{rank}d": f"nn.functional.conv_transpose{rank}d" for rank in (1, 2, 3)},
}
AXES = "NCDHW"


def _with_storage(tensor: torch.Tensor) -> np.ndarray:
    flat = tensor.new_empty(0).set_(tensor.untyped_storage()).numpy().copy()
    strides = [stride * flat.itemsize for stride in tensor.stride()]
    offset = tensor.storage_offset() * flat.itemsize if tensor.numel() else 0
    return np.ndarray(tensor.shape, flat.dtype, flat, offset, strides)


def _permutation_case(x: np.ndarray, order: Sequence[int]) -> Case:
    src = AXES[: x.ndim]
    return call_case("layout_transform", x, src=src, dst="".join(src[axis] for axis in order))


def opinfo_cases(op: str) -> Iterator[Case]:
    """The float32 reference inputs, which include the sample inputs, and their non-contiguous twins."""
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (info for info in op_db if info.name == OPINFO_NAMES[op])
    for dense in info.reference_inputs("cpu", torch.float32):
        for sample in (dense, dense.noncontiguous()):
            x = _with_storage(sample.input)
            if op == "unfold":
                names = ("kernel_size", "dilation", "padding", "stride")
                yield call_case(op, x, **dict(zip(names, sample.args, strict=False)), **sample.kwargs)
            elif op != "layout_transform":
                others = [_with_storage(tensor) for tensor in sample.args if tensor is not None]
                yield call_case(op, x, *others, **sample.kwargs)
            elif x.ndim:
                yield _permutation_case(x, sample.args[0])


def caught_by_opinfo(subjects: Sequence[Subject]) -> set[Subject]:
    """Judged by our own comparison, which is stricter than the one in PyTorch's tests."""
    race = Race(subjects)
    for case in opinfo_cases(subjects[0].op):
        race.run(case)
    return set(race.caught)


@st.composite
def plain_cases(draw: st.DrawFn, op: str) -> Case:
    """Contiguous float32 tensors of normal deviates, with small sizes and every attribute varied."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def numbers(low: int, high: int, count: int) -> tuple[int, ...]:
        return tuple(draw(st.integers(low, high)) for _ in range(count))

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    if op == PROGRAMS:
        return _plain_program(draw, normal(*numbers(2, 6, 2)))
    if op == "layout_transform":
        x = normal(*numbers(1, 6, 4))
        if draw(st.booleans()):
            return _permutation_case(x, draw(st.permutations(range(4))))
        return call_case(op, x, src="NCHW", dst=f"NCHW{draw(st.sampled_from([2, 4, 8]))}c")
    rank = rank_of(op)
    batch, channels, outputs, groups = numbers(1, 3, 4)
    kernel, dilation, stride = numbers(1, 3, rank), numbers(1, 2, rank), numbers(1, 3, rank)
    padding = numbers(0, 2, rank)
    window = {"dilation": dilation, "padding": padding, "stride": stride}
    spans = [d * (k - 1) + 1 - 2 * p for k, d, p in zip(kernel, dilation, padding, strict=True)]
    if "fold" not in op:
        least = (max(math.ceil((1 - span) / s) + 1, 1) for span, s in zip(spans, stride, strict=True))
        x = normal(batch, groups * channels, *(draw(st.integers(low, 8)) for low in least))
        weight = normal(groups * channels, outputs, *kernel)
        bias = [normal(groups * outputs)] if draw(st.booleans()) else []
        extra = tuple(draw(st.integers(0, s - 1)) for s in stride)
        return call_case(op, x, weight, *bias, **window, groups=groups, output_padding=extra)
    size = tuple(draw(st.integers(max(span, 1), 8)) for span in spans)
    if op.startswith("unfold"):
        return call_case(op, normal(batch, channels, *size), kernel_size=kernel, **window)
    positions = math.prod((n - span) // s + 1 for n, span, s in zip(size, spans, stride, strict=True))
    columns = normal(batch, channels * math.prod(kernel), positions)
    return call_case(op, columns, output_size=size, kernel_size=kernel, **window)


def _plain_program(draw: st.DrawFn, values: np.ndarray) -> Case:
    """A few views, then a write through the last of them."""
    views = (
        lambda x: x[len(x) // 2 :],
        lambda x: x[::2],
        lambda x: x.t(),
        lambda x: x.reshape(-1),
        lambda x: x.contiguous(),
        lambda x: x.clone(),
    )
    updates = (lambda x: x.add_(1), lambda x: x.mul_(2), lambda x: x.zero_(), lambda x: x.copy_(x.neg()))
    chain = [*draw(st.lists(st.sampled_from(views), max_size=3)), draw(st.sampled_from(updates))]
    return trace(lambda x: (functools.reduce(lambda y, step: step(y), chain, x), x), oracle.tensor(values))


def _is_close(right: Observation, got: object) -> bool:
    return isinstance(got, Observation) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4)
        for a, b in zip(right.outputs, got.outputs, strict=True)
    )


def caught_by_plain_test(bugs: Sequence[Bug], seed: int) -> set[Subject]:
    """With as many examples as our default, and `allclose` on the results against a correct base."""
    reference = LocalExecutor(bugs[0].correct.backend())
    running = {bug.faulty: LocalExecutor(bug.faulty.backend()) for bug in bugs}

    @seeded(seed)
    @settings(
        max_examples=default_examples(bugs[0].faulty),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(plain_cases(bugs[0].faulty.op))
    def test(case: Case) -> None:
        right = reference.execute(case) if running else None
        for subject, executor in list(running.items()):
            if not _is_close(right, executor.execute(case)):
                del running[subject]

    test()
    return {bug.faulty for bug in bugs} - set(running)
