"""The Triton emulator computes what a GPU does, also where Triton's interpreter alone does not."""

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.language import load, static_range  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.runtime import driver, interpreter  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from stridewise.backends.emulators.triton import emulated  # noqa: E402
from stridewise.backends.protocol import AdapterLimit, Fault  # noqa: E402

THREE = tl.constexpr(3)
VALUES = torch.tensor([1.5, -2.5, 257.0, 259.0, -7.0, 0.0, 3.0, 259.0])


@triton.jit
def apply(x, out, scalar, flag, FUNCTION: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(out + i, FUNCTION(load(x + i), scalar, flag))


@triton.jit
def in_bfloat16(x, scalar, flag):
    return x.to(tl.bfloat16) * 3 + tl.full((8,), 0.5, tl.bfloat16)


@triton.jit
def with_scalars(x, scalar, flag):
    return tl.where(flag & (scalar > 0), (THREE * x).to(tl.float64) * scalar.to(tl.float64), 0)


@triton.jit
def with_libdevice(x, scalar, flag):
    return libdevice.round(x) + libdevice.signbit(x) + tl.extra.cuda.libdevice.fmod(x, 2.0)


@triton.jit
def with_python_operators(x, scalar, flag):
    return tl.where(x > 0 and not x > 100, max(x, 2.0), -1)


@triton.jit
def with_counters(x, scalar, flag):
    for count in range(-3, -2):
        x += count // 2 + count.to(tl.float32)
    for constant in static_range(-3, -2):
        x += constant // 2
    return x


@triton.jit
def _later(first, second):
    return second


@triton.jit
def with_reductions(x, scalar, flag):
    rows = x.reshape(2, 4).sum(1, keep_dims=True) + tl.zeros((2, 4), tl.float32)
    return (
        rows.reshape(8) + tl.argmax(x, 0) + tl.cumsum(x, 0, reverse=True) + tl.associative_scan(x, 0, _later)
    )


@triton.jit
def with_sort(x, scalar, flag):
    return tl.sort(x) + tl.gather(x, 7 - tl.arange(0, 8), 0) + tl.maximum(x * float("nan"), 0.0)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (in_bfloat16, lambda x: x.bfloat16() * 3 + 0.5),
        (with_scalars, lambda x: 3 * x.double() * torch.tensor(0.1).item()),
        (with_libdevice, lambda x: (x.abs() + 0.5).floor() * x.sign() + (x < 0) + x.fmod(2)),
        (with_python_operators, lambda x: torch.where((x > 0) & (x <= 100), x.clamp(min=2), -1)),
        (with_counters, lambda x: x - 1 - 3 - 2),
        (
            with_reductions,
            lambda x: x.view(2, 4).sum(1).repeat_interleave(4) + 3 + x.flip(0).cumsum(0).flip(0) + x,
        ),
        (with_sort, lambda x: x.sort().values + x.flip(0)),
    ],
    ids=lambda value: value.__name__.strip("<>"),
)
def test_values_are_those_of_pytorch(function, expected):
    out = torch.zeros(8, dtype=torch.float64)
    with emulated():
        apply[(1,)](VALUES, out, 0.1, True, function)
    assert out.tolist() == expected(VALUES).tolist()


@triton.jit
def with_assembly(x, scalar, flag):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@triton.jit
def _larger(first, second):
    if first > second:
        return first
    return second


@triton.jit
def with_branching_reduction(x, scalar, flag):
    return x + tl.reduce(x, 0, _larger)


@pytest.mark.parametrize("function", [with_assembly, with_branching_reduction], ids=lambda f: f.__name__)
def test_a_gap_of_the_interpreter_is_our_limit(function):
    with (
        emulated(),
        pytest.raises(AdapterLimit, match=r"cannot run apply at line \d+ of test_triton_language"),
    ):
        apply[(1,)](VALUES, torch.zeros(8), 0.1, True, function)


@triton.jit
def scatter(x, out, top):
    i = tl.arange(0, 4)
    tl.atomic_add(out + i[:, None] + 0 * i[None, :], tl.load(x + i)[None, :])
    tl.atomic_max(top + i % 2, tl.load(x + i).to(tl.float32))


def test_atomics_take_broadcast_operands_and_bfloat16():
    out, top = torch.zeros(4, dtype=torch.bfloat16), torch.full((2,), -9.0)
    with emulated():
        scatter[(1,)](torch.tensor([1, -2, 4, -8], dtype=torch.bfloat16), out, top)
    assert (out.tolist(), top.tolist()) == ([-5] * 4, [4, -2])


@triton.jit
def sum_blocks(x, out, size, PADDING: tl.constexpr, CHECKED: tl.constexpr):
    block, total = tl.make_block_ptr(x, (size,), (1,), (0,), (4,), (0,)), 0.0
    for _ in tl.range(0, size, 4, num_stages=2):
        total += tl.sum(tl.load(block, boundary_check=CHECKED, padding_option=PADDING))
        block = tl.advance(block, (4,))
    tl.store(out, total)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_block_pointers_are_checked():
    x, out = torch.arange(6.0), torch.zeros(1)
    with emulated():
        try:
            sum_blocks[(1,)](x, out, 6, "zero", (0,))
        except triton.CompilationError as error:
            if "removed" not in str(error):
                raise
            pytest.skip("this Triton has no block pointers")
        assert out.item() == 15
        with pytest.raises(Fault, match="masked off without `other`"):
            sum_blocks[(1,)](x, out, 6, "", (0,))
        with pytest.raises(Fault, match=r"the read is of x \+ 6, outside x"):
            sum_blocks[(1,)](x, out, 6, "", ())


def test_descriptors_tuples_and_closures_are_taken():
    factor = tl.constexpr(2)

    @triton.jit
    def scale(source, pair):
        tl.store(pair[0] + tl.arange(0, 8), source.load([0]) * factor + pair[1])

    out = torch.zeros(8)
    with emulated():
        scale[(1,)](TensorDescriptor.from_tensor(torch.arange(6.0), [8]), (out, 5))
    assert out.tolist() == [5, 7, 9, 11, 13, 15, 5, 5]


def tuned(**keywords):
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (2, 4, 8)], key=["n"], **keywords)
    @triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    @triton.jit
    def increment(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(BLOCK < 8)
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(x + i, 1.0, None if EVEN else i < n)

    return increment


def test_each_configuration_that_compiles_wins_for_some_size():
    kernel = tuned(restore_value=["x"])
    with emulated() as launches:
        for n in range(2, 14):
            kernel[lambda named: (triton.cdiv(named["n"], named["BLOCK"]),)](x := torch.zeros(n), n)
            assert x.tolist() == [1] * n
    assert {launch.constants["BLOCK"] for launch in launches} == {2, 4}
    assert not kernel.cache


def test_the_trial_run_of_the_autotuner_has_its_effect():
    with emulated():
        tuned()[(1,)](x := torch.zeros(2), 2)
    assert x.tolist() == [2, 2]


def test_triton_and_the_kernels_module_are_left_as_they_were():
    owners = [tl, tl.core, tl.math, tl.tensor, tl.dtype, triton.JITFunction, interpreter, driver, apply.fn]
    before = [dict(vars(owner)) for owner in owners], dict(globals())
    with emulated(), pytest.raises(Fault):
        apply[(1,)](VALUES, torch.zeros(7), 0.1, True, with_reductions)
    after = [dict(vars(owner)) for owner in owners], dict(globals())
    for old, new in zip([*before[0], before[1]], [*after[0], after[1]], strict=True):
        assert not [name for name in old.keys() | new.keys() if old.get(name) is not new.get(name)]
    assert not apply.device_caches
