"""By default a function runs in a fork, which survives its crashes and causes no failure of its own."""

import ctypes
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
SETTINGS = {"factor": 1}


def check(fn, **options):
    return stridewise.check(fn, "clone", **{"max_examples": 20, "failures_dir": None} | options)


def verdict_of(fn, **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, **{"shrink_time": 0} | options)
    return caught.value.verdict


@pytest.mark.parametrize("extra_bytes", [64, 100_000])
def test_overrun_of_the_kernels_own_array_is_a_mismatch(extra_bytes):
    def overruns(x):
        scratch = np.empty(x.size + 300, "float32")
        ctypes.memset(scratch.ctypes.data, 0x41, scratch.nbytes + extra_bytes)
        return x.copy()

    assert verdict_of(overruns, max_examples=1200, shrink_time=1).outcome == "crash"


def test_function_sees_this_process_as_it_is_and_need_not_be_pickled(monkeypatch):
    lock = threading.Lock()

    def scales(x):
        with lock:
            return x.copy() if SETTINGS["factor"] == 1 else x * SETTINGS["factor"]

    assert check(scales) == {"pass": 20}
    monkeypatch.setitem(SETTINGS, "factor", 2)
    assert verdict_of(scales).symptom == "values"


def test_exception_that_only_the_fork_raises_is_no_failure(tmp_path):
    owner = os.getpid()

    def needs_its_process(x):
        assert os.getpid() == owner
        return x.copy()

    assert check(needs_its_process, failures_dir=tmp_path) == {"pass": 20}
    assert not list(tmp_path.iterdir())


def test_hang_on_threads_that_the_fork_lacks_is_no_failure():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.warns(UserWarning, match="hangs in a fork"):
            assert check(lambda x: pool.submit(x.copy).result(), timeout=0.5) == {"pass": 20}


def test_real_hang_is_a_mismatch():
    assert verdict_of(lambda x: time.sleep(100), timeout=0.2).outcome == "timeout"


def test_timeout_is_for_each_call():
    def slow(x):
        time.sleep(0.6)
        return x.copy()

    assert check(slow, isolate=True, timeout=1, max_examples=1) == {"pass": 1}
