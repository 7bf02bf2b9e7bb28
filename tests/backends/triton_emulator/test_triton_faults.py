"""The Triton emulator reports each kind of fault, and stays silent on the nearest kernel that is right."""

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from stridewise.backends.emulators.triton import emulated  # noqa: E402
from stridewise.backends.protocol import AdapterLimit, Fault  # noqa: E402


@pytest.fixture(autouse=True)
def _emulator():
    with emulated():
        yield


def fault_of(kernel, grid, *arguments, **keywords):
    with pytest.raises(Fault) as caught:
        kernel[grid](*arguments, **keywords)
    return caught.value


@triton.jit
def copy(source, target, reads, writes, shift=0):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    values = tl.load(source + i + shift, i < reads, other=0)
    tl.store(target + i, values, i < writes)


def test_a_fault_shows_the_line_the_program_and_the_launch():
    memory = torch.zeros(16)
    fault = fault_of(copy, (2,), torch.ones(6), memory[:6], 6, 8)
    assert fault.symptom == "out-of-bounds write"
    line = copy.fn.__code__.co_firstlineno + 4
    assert f"line {line} of test_triton_faults.py, program (1, 0, 0) of a grid of (2, 1, 1)" in str(fault)
    assert "target + 6, outside target, whose offsets run from 0 to 5" in str(fault)
    assert "tl.store(target + i, values, i < writes)" in fault.evidence
    assert "copy[(2, 1, 1)](source=float32[6], target=float32[6], reads=6, writes=8" in fault.evidence
    assert not memory[6:].any()


@pytest.mark.parametrize("shift", [-1, 4, 2**40, -(2**60)])
def test_a_read_may_not_leave_its_tensor_even_for_another_argument(shift):
    source, target = torch.zeros(8).split(4)
    assert fault_of(copy, (1,), source, target, 4, 4, shift).symptom == "out-of-bounds read"


def test_the_whole_storage_can_be_allowed():
    memory, target = torch.arange(8.0), torch.zeros(4)
    with emulated(whole_storage=True) as launches:
        copy[(1,)](memory[2:3], target, 4, 4, -2)
        assert fault_of(copy, (1,), memory[2:3], target, 4, 4, 3).symptom == "out-of-bounds read"
    assert target.tolist() == [0, 1, 2, 3]
    assert (launches[0].kernel, launches[0].grid) == ("copy", (1, 1, 1))


@triton.jit
def use_tail(x, out, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    values = tl.load(x + i, i < 3)
    if HOW == "sum":
        tl.store(out, tl.sum(values))
    if HOW == "max":
        tl.store(out, tl.max(values, 0))
    if HOW == "times zero":
        tl.store(out + i, values.to(tl.float32) * (i < 3))
    if HOW == "index":
        tl.store(out + i, tl.load(out + values))
    if HOW == "mask":
        tl.store(out + i, 1, values < 0)
    if HOW == "dot":
        tile = (values[None, :] + i[:, None]).to(tl.float32)
        tl.store(out + i, tl.sum(tl.dot(tile, tile.T), 1), i < 3)
    if HOW == "branch":  # noqa: SIM102
        if tl.min(values) > 0:
            return
    if HOW == "masked store":
        tl.store(out + i, values * 2, i < 3)
    if HOW == "where":
        tl.store(out, tl.sum(tl.where(i < 3, values, 0)))
    if HOW == "and":
        tl.device_assert((values < 16) | (i >= 3))
        tl.store(out + i, tl.load(x + values, (values >= 0) & (i < 3), other=0))
    if HOW == "scan":
        tl.store(out + i, tl.cumsum(values, 0), i < 3)
    if HOW == "flip":
        tl.store(out + i, tl.flip(values, 0), i >= 13)
    if HOW == "other rows of a dot":
        tile = (values[:, None] + 0 * i[None, :]).to(tl.float32)
        tl.store(out + i, tl.sum(tl.dot(tile, tl.full((16, 16), 1, tl.float32)), 1), i < 3)


@pytest.mark.parametrize("how", ["sum", "max", "times zero", "index", "mask", "dot", "branch"])
def test_an_undefined_value_that_reaches_the_result_is_a_fault(how):
    fault = fault_of(use_tail, (1,), torch.tensor([2, 0, 1]), torch.zeros(16), how)
    assert fault.symptom == "undefined value"
    assert "values = tl.load(x + i, i < 3)" in fault.evidence


@pytest.mark.parametrize(
    ("how", "total"),
    [("masked store", 6), ("where", 3), ("and", 3), ("scan", 7), ("flip", 3), ("other rows of a dot", 768)],
)
def test_an_undefined_value_that_is_dropped_is_none(how, total):
    out = torch.zeros(16)
    use_tail[(1,)](torch.tensor([2, 0, 1]), out, how)
    assert out.sum() == total


@triton.jit
def transpose(source, target, ROWS: tl.constexpr, BARRIER: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 8)[None, :]
    values = tl.load(source + row * 8 + column)
    if BARRIER:
        tl.debug_barrier()
    tl.store(target + column * 8 + row, values)


@pytest.mark.parametrize(("rows", "barrier", "other"), [(8, False, "lane"), (4, True, "program")])
def test_a_transposition_in_place_races(rows, barrier, other):
    x = torch.arange(64.0)
    fault = fault_of(transpose, (8 // rows,), x, x.view(8, 8), rows, barrier)
    assert fault.symptom == "data race"
    assert f"by another {other}" in str(fault)


def test_a_barrier_orders_the_lanes_of_a_program():
    x = torch.arange(64.0).view(8, 8)
    transpose[(1,)](x, x, 8, True)
    assert torch.equal(x, torch.arange(64.0).view(8, 8).T)


def test_a_lane_may_update_its_own_element_and_anyone_may_write_what_is_there():
    x, symmetric = torch.arange(8.0), torch.eye(8)
    copy[(2,)](x, x, 5, 8)
    transpose[(2,)](symmetric, symmetric, 4, False)
    assert x.tolist() == [0, 1, 2, 3, 4, 0, 0, 0]


@triton.jit
def accumulate(out, lock, HOW: tl.constexpr):
    i = tl.arange(0, 4)
    if HOW == "plain":
        tl.store(out + i, tl.load(out + i) + 1)
    if HOW == "last wins":
        tl.store(out + i, tl.program_id(0))
    if HOW == "same address":
        tl.store(out + i // 2, i)
    if HOW == "reload":
        tl.store(out + i, i)
        tl.store(lock, tl.sum(tl.load(out + 3 - i)))
    if HOW == "cleared by the first":
        tl.store(out + i, 0, tl.program_id(0) == 0)
        tl.atomic_add(out + i, 1)
    if HOW == "atomic beside":
        tl.atomic_add(lock, 1)
        tl.store(out + i, tl.load(out + i) + 1)
        tl.atomic_add(lock, 1)
    if HOW == "read by the last":
        tl.atomic_add(lock, 1)
        if tl.program_id(0) == 2:
            tl.store(out, tl.load(lock))
    if HOW == "bytes":
        tl.store(out.to(tl.pointer_type(tl.int8)) + tl.program_id(0), 1)
        tl.store(lock, tl.load(out + 1))
    if HOW == "atomic":
        tl.atomic_add(out + i // 2, 1)
    if HOW == "lock":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + i, tl.load(out + i) + 1)
        tl.atomic_xchg(lock, 0)
    if HOW == "wait for all":
        tl.atomic_add(lock, 1)
        while tl.load(lock, volatile=True) < tl.num_programs(0):
            pass


@pytest.mark.parametrize(
    "how",
    [
        "plain",
        "last wins",
        "same address",
        "reload",
        "cleared by the first",
        "atomic beside",
        "read by the last",
    ],
)
def test_accesses_that_nothing_orders_race(how):
    programs = 1 if how in ("same address", "reload") else 3
    out, lock = torch.zeros(4, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    assert fault_of(accumulate, (programs,), out, lock, how).symptom == "data race"


@pytest.mark.parametrize(
    ("how", "expected"), [("atomic", [6, 6, 0, 0]), ("lock", [3] * 4), ("bytes", [0x010101, 0, 0, 0])]
)
def test_atomics_locks_and_separate_bytes_do_not_race(how, expected):
    out, lock = torch.zeros(4, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    accumulate[(3,)](out, lock, how)
    assert out.tolist() == expected


def test_waiting_for_a_later_program_is_a_limit_of_the_emulator(monkeypatch):
    monkeypatch.setattr("stridewise.backends.emulators.triton.memory._MOST_POLLS", 20)
    with pytest.raises(AdapterLimit, match=r"line \d+ of test_triton_faults.py.*wait for a later one"):
        accumulate[(2,)](*torch.zeros(2, 4, dtype=torch.int32), "wait for all")


@triton.jit
def product(x, out, count, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for step in range(count):
        total = tl.dot(tl.load(x + step * 16 + at), tl.load(x + step * 32 + at), total)
    tl.store(out + at, total)


def test_what_a_gpu_would_refuse_is_an_error():
    with pytest.raises(triton.CompilationError, match="atomic"):
        accumulate[(1,)](torch.zeros(4, dtype=torch.int16), None, "atomic")
    with pytest.raises(triton.CompilationError, match="power of 2"):
        product[(1,)](torch.zeros(9), torch.zeros(9), 2, 3)
    with pytest.raises(triton.OutOfResources, match="shared memory"):
        product[(1,)](torch.zeros(9), torch.zeros(9), 2, 128, num_stages=4)
    assert fault_of(copy, (1, 65536), torch.zeros(4), torch.zeros(4), 4, 4).symptom == "invalid launch"
