"""Kernels in C that stray from their tensors."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest
from commands import run
from hypothesis import find

import stridewise
from stridewise import oracle, strategies

SOURCE = """
#include <stdint.h>
#include <stdlib.h>

enum { NONE, READS_PAST, READS_BEFORE, WRITES_PAST, WRITES_BEFORE, ADDS_PAST, WRITES_FAR, SKIPS_LAST,
       ADDS_TO_OUT, PEEKS_PAST, PEEKS_BEFORE, WRITES_PAST_INPUT, NEEDS_ALIGNMENT };

template <typename T> void copy(T* in, T* out, long n, int fault) {
  if (n == 0) return;
  if (fault == NEEDS_ALIGNMENT && (uintptr_t)in % 16) abort();
  for (long i = 0; i < n - (fault == SKIPS_LAST); i++) out[i] = fault == ADDS_TO_OUT ? out[i] + in[i] : in[i];
  if (fault == READS_PAST) out[n - 1] += in[n];
  if (fault == READS_BEFORE) out[0] = in[-1];
  if (fault == WRITES_PAST) out[n] = in[n];
  if (fault == WRITES_BEFORE) out[-1] = 0;
  if (fault == ADDS_PAST) out[n] += 0;
  if (fault == WRITES_FAR) for (long i = n; i < n + 100000; i++) out[i] = 1;
  if (fault == PEEKS_PAST) (void)((volatile T*)in)[n];
  if (fault == PEEKS_BEFORE) (void)((volatile T*)in)[-1];
  if (fault == WRITES_PAST_INPUT) in[n] = 0;
}
extern "C" void copy_float32(float* in, float* out, long n, int fault) { copy(in, out, n, fault); }
extern "C" void copy_int8(int8_t* in, int8_t* out, long n, int fault) { copy(in, out, n, fault); }
"""
FAULTS = SOURCE.partition("{")[2].partition("}")[0].replace(",", " ").split()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    path = tmp_path_factory.mktemp("kernels") / "copy.so"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=SOURCE, text=True, check=True)
    loaded = ctypes.CDLL(str(path))
    for function in (loaded.copy_float32, loaded.copy_int8):
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long, ctypes.c_int]
    return loaded


def kernel_with(library, fault):
    number = FAULTS.index(fault)

    def clone(x, out):
        addresses = (t.ctypes.data if isinstance(t, np.ndarray) else t.data_ptr() for t in (x, out))
        function = library.copy_int8 if "int8" in str(x.dtype) else library.copy_float32
        function(*addresses, int(np.prod(x.shape)), number)

    return clone


def check(fn, op="clone", **options):
    defaults = {"max_examples": 30, "failures_dir": None, "out": True, "contiguous": True}
    return stridewise.check(fn, op, **defaults | options)


def failure_of(fn, op="clone", **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, op, **options)
    return caught.value


@pytest.fixture(params=["numpy", "torch"])
def arrays(request):
    return pytest.importorskip(request.param).__name__


def test_right_kernel_fills_out(library, arrays):
    assert check(kernel_with(library, "NONE"), arrays=arrays, dtypes=["float32", "int8"]) == {"pass": 30}


@pytest.mark.parametrize(
    ("fault", "dtype", "text"),
    [
        ("READS_PAST", "float32", "out-of-bounds read: out[0] comes from memory past the end of `input`"),
        ("READS_BEFORE", "float32", "out[0] comes from memory before the start of `input`"),
        ("READS_PAST", "int8", "The fault lies in a read past the end of `input`"),
        ("WRITES_PAST", "float32", "write: 1 element past the end of `out`, the nearest at index 1 "),
        ("WRITES_PAST", "int8", "1 element past the end of `out`"),
        ("WRITES_BEFORE", "float32", "before the start of `out`, the nearest at index -1 "),
        ("ADDS_PAST", "float32", "1 element past the end of `out`"),
        ("WRITES_FAR", "float32", "elements past the end of `out`"),
        ("WRITES_PAST_INPUT", "float32", "1 element past the end of `input`"),
        ("SKIPS_LAST", "float32", "unwritten: out[0] was never written (1 of 1 elements)"),
        ("SKIPS_LAST", "int8", "out[0] was never written"),
        ("ADDS_TO_OUT", "float32", "out[0] depends on what `out` held before the call"),
        ("ADDS_TO_OUT", "int8", "The fault lies in a read of `out`"),
    ],
)
def test_stray_access_is_named_without_isolation(library, arrays, fault, dtype, text):
    assert text in str(failure_of(kernel_with(library, fault), arrays=arrays, dtypes=[dtype]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_poison_is_traced_in_each_float_dtype(arrays, dtype):
    def shifted(x, out):
        if isinstance(x, np.ndarray):
            out[...] = np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[1:].reshape(x.shape)
        else:
            ctypes.memmove(out.data_ptr(), x.data_ptr() + x.itemsize, x.nbytes)

    assert failure_of(shifted, arrays=arrays, dtypes=[dtype]).verdict.symptom == "out-of-bounds read"


def test_result_that_equals_the_poison_is_no_unwritten_element():
    case = stridewise.trace(lambda x: x.clone(), np.arange(-128, 128).astype("int8"))
    stridewise.assert_matches(lambda x, out: np.copyto(out, x), case, out=True)


def test_maximum_that_skips_nan_still_shows_its_stray_read():
    def max_pool(x, **attributes):
        after = np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[-1]
        return np.fmax(oracle.max_pool(x, **attributes), after)

    failure = failure_of(max_pool, "max_pool1d", out=False, special_values=False)
    assert "a read past the end of `input`" in str(failure)


def test_torch_tensors_between_margins_own_their_storage():
    pytest.importorskip("torch")

    def clone(x, out):
        for tensor in (x, out):
            assert (tensor.storage_offset(), tensor.untyped_storage().nbytes()) == (0, tensor.nbytes)
            assert tensor.data_ptr() % 64 == 0
        out.copy_(x)

    assert check(clone, arrays="torch", dtypes=["bfloat16", "bool", "int64"]) == {"pass": 30}


@pytest.mark.parametrize(
    ("fault", "texts"),
    [
        ("PEEKS_PAST", ["access past the end of `input`", "a read whose value is not used"]),
        ("PEEKS_BEFORE", ["access before the start of `input`"]),
        ("WRITES_BEFORE", ["access before the start of `out`", "out-of-bounds write"]),
    ],
)
def test_guard_pages_catch_any_access_at_either_end(library, fault, texts):
    failure = failure_of(kernel_with(library, fault), isolate=True, shrink_time=1)
    assert (failure.verdict.outcome, failure.verdict.symptom) == ("crash", "SIGSEGV")
    assert all(text in str(failure) for text in texts)


def test_several_workers_have_guard_pages_too(library):
    assert "guard page" in str(failure_of(kernel_with(library, "PEEKS_PAST"), workers=2, shrink_time=0))


def test_unused_read_needs_guard_pages_and_its_script_has_them(library, tmp_path):
    kernel = kernel_with(library, "PEEKS_PAST")
    assert check(kernel) == {"pass": 30}
    failure = failure_of(kernel, isolate=True, shrink_time=0, failures_dir=tmp_path)
    assert run([sys.executable, *tmp_path.glob("*.py")], tmp_path).returncode == -11
    with pytest.raises(stridewise.Mismatch, match="guard page"):
        stridewise.assert_matches(kernel, failure.case, out=True, isolate=True)


@pytest.mark.long
def test_guard_pages_surround_torch_tensors_too(library):
    pytest.importorskip("torch")
    failure = failure_of(kernel_with(library, "PEEKS_PAST"), arrays="torch", isolate=True, shrink_time=0)
    assert "access past the end of `input`" in str(failure)


def test_kernel_may_rely_on_the_alignment_of_an_allocator(library, tmp_path):
    kernel = kernel_with(library, "NEEDS_ALIGNMENT")
    assert check(kernel, isolate=True, shrink_time=0, failures_dir=tmp_path) == {"pass": 30}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "dtype", "text"),
    [("WRITES_PAST", "float32", "MISMATCH: out-of-bounds write"), ("READS_PAST", "int8", "is wrong")],
)
def test_script_has_the_margins_that_its_failure_needs(library, tmp_path, fault, dtype, text):
    failure_of(kernel_with(library, fault), dtypes=[dtype], failures_dir=tmp_path)
    assert text in run([sys.executable, *tmp_path.glob("*.py")], tmp_path).stderr


def test_script_of_a_wrong_value_in_out_stays_short(tmp_path):
    failure = failure_of(lambda x, out: np.add(x, 1, out=out))
    (tmp_path / "bug.py").write_text(failure.script)
    assert len(failure.script.splitlines()) < 30
    assert "MISMATCH" in run([sys.executable, "bug.py"], tmp_path).stderr


def test_out_goes_with_a_conversion_and_a_backward_function():
    def unfold(x, out, **attributes):
        out[...] = oracle.unfold(x, **attributes)

    def backward(grad, x, **attributes):
        return oracle.unfold_backward(grad, x.shape, **attributes)

    assert check(unfold, "unfold1d", arrays=(np.array, np.asarray), gradients=backward) == {"pass": 30}
    case = find(strategies.cases("unfold1d"), lambda case: True)
    with pytest.raises(stridewise.Mismatch, match="never written"):
        stridewise.assert_matches(lambda x, out, **a: oracle.unfold(x, **a), case, out=True)


def test_function_with_declared_pointer_types_reaches_a_worker(library):
    function = ctypes.CDLL(library._name).copy_float32
    source = np.ctypeslib.ndpointer(np.float32, flags="C_CONTIGUOUS")
    function.argtypes = [source, ctypes.POINTER(ctypes.c_float), ctypes.c_long, ctypes.c_int]
    function.restype = None

    def clone(x, out):
        function(x, out.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), x.size, 0)

    assert check(clone, isolate=True) == {"pass": 30}
