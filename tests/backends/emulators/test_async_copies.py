"""cp.async: its copies land at the wait, and no sooner."""

import numpy as np
import pytest

from stridewise.backends.tvm.cuda_emulator import KernelFault, UnsupportedConstruct

X = np.arange(1, 65, dtype=np.float32)
SHARED = "__shared__ alignas(16) float s[64];"
COMMIT = 'asm volatile("cp.async.commit_group;" :  : );'
WAIT_ALL = 'asm volatile("cp.async.wait_all;");'
BARRIER = "__syncthreads();"


def copy(target="t", source="t", sizes="4"):
    operands = f'"r"((unsigned)__cvta_generic_to_shared(s + {target})), "l"(x + {source})'
    return f'asm volatile("cp.async.ca.shared.global [%0], [%1], {sizes};" :: {operands});'


def wait(newest):
    return f'asm volatile("cp.async.wait_group {newest};" :  :  : "memory");'


@pytest.fixture
def run(launch):
    def run(*statements, grid=1):
        return launch("\n".join([SHARED, *statements]), grid=grid, block=32, x=X, out=32)["out"]

    return run


RIGHT = {
    "own copy needs no barrier": ([copy(), COMMIT, wait(0), "out[t] = s[t];"], X[:32]),
    "another thread's copy": ([copy(), WAIT_ALL, BARRIER, "out[t] = s[31 - t];"], X[31::-1]),
    "older group": ([copy(), COMMIT, copy("32 + t"), COMMIT, wait(1), "out[t] = s[t];"], X[:32]),
    "empty group counts": ([copy(), COMMIT, COMMIT, wait(1), "out[t] = s[t];"], X[:32]),
    "all copy one value": ([copy("0", "4"), WAIT_ALL, "out[t] = s[0];"], [5] * 32),
    "short source is padded with zeros": (
        [f"if (t == 0) {copy('0', '60', '16, 8')}", WAIT_ALL, BARRIER, "out[t] = s[t % 4];"],
        [61, 62, 0, 0] * 8,
    ),
}
WRONG = {
    "no wait": ([copy(), COMMIT, BARRIER, "out[t] = s[t];"], "data race", "with no wait between"),
    "no commit": ([copy(), wait(0), "out[t] = s[t];"], "data race", "with no wait between"),
    "newest group": (
        [copy(), COMMIT, copy("32 + t"), COMMIT, wait(1), "out[t] = s[32 + t];"],
        "data race",
        "offset 128 .* with no wait between",
    ),
    "stale value": (["s[t] = 0;", copy(), COMMIT, "out[t] = s[t];"], "data race", "with no wait between"),
    "barrier before the wait": (
        [copy(), BARRIER, WAIT_ALL, "out[t] = s[t ? t - 1 : 0];"],
        "data race",
        "with no barrier between",
    ),
    "target still being read": (
        ["s[t] = 0;", BARRIER, "out[t] = s[0];", f"if (t == 31) {copy('0')}", BARRIER, WAIT_ALL],
        "data race",
        "copies 4 bytes .* reads with no barrier between",
    ),
    "two copies to one place": ([copy(), copy("t", "t + 1"), WAIT_ALL], "data race", "copies 4 bytes"),
    "target out of bounds": ([copy("33 + t")], "out-of-bounds write", "offset 256 of shared array s"),
    "source out of bounds": ([copy("t", "t - 1")], "out-of-bounds read", "offset -4 of global array x"),
    "misaligned": ([copy("0", "1", "8")], "misaligned access", "offset 4 of global array x"),
}


@pytest.mark.parametrize(("statements", "expected"), RIGHT.values(), ids=RIGHT)
def test_a_copy_has_landed_after_its_wait(run, statements, expected):
    np.testing.assert_array_equal(run(*statements), expected)


@pytest.mark.parametrize(("statements", "kind", "says"), WRONG.values(), ids=WRONG)
def test_a_misused_copy_is_a_fault(run, statements, kind, says):
    with pytest.raises(KernelFault, match=says) as raised:
        run(*statements)
    assert raised.value.kind == kind


def test_a_missing_wait_shows_the_read_and_the_copy(run):
    with pytest.raises(KernelFault) as raised:
        run(copy(), COMMIT, "out[t] = s[t];")
    read, copied, launch = raised.value.evidence.splitlines()[:3]
    assert (read, copied) == ("line 6: out[t] = s[t];", f"line 4: {copy()}")
    assert launch == "kernel is launched with grid (1, 1, 1), block (32, 1, 1)"


def test_a_block_does_not_inherit_the_copies_of_the_one_before(run):
    with pytest.raises(KernelFault, match="uninitialised read"):
        run(f"if (b == 0) {copy()}", COMMIT, f"if (b == 1) {{ {wait(0)} out[t] = s[t]; }}", grid=2)


def test_other_asynchronous_ptx_is_a_limit_of_the_emulator(run):
    with pytest.raises(UnsupportedConstruct):
        run('asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(0));')
