"""g++, the real CUDA compilers, and who is blamed when a module does not compile."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from stridewise.backends.emulators.cuda import nvidia_compilers
from stridewise.backends.emulators.cuda.host_compiler import require_compiler
from stridewise.backends.tvm import cuda_emulator
from stridewise.backends.tvm.cuda_emulator import (
    InvalidCuda,
    MissingCompiler,
    UnsupportedConstruct,
)


def test_import_does_not_load_tvm():
    code = "import sys, stridewise.backends.tvm.cuda_emulator; sys.exit('tvm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("compiler", "problem"),
    [
        ("no-such-compiler", "was not found"),
        ("false", "does not run"),
        ("sh -c 'echo \"#define __GNUC__ 9\"' sh", "is version 9"),
        ("sh -c 'echo \"#define __GNUC__ 14 __clang__\"' sh", "is not g++"),
    ],
)
def test_missing_compiler_says_what_to_install(monkeypatch, compiler, problem):
    monkeypatch.setenv("CXX", compiler)
    for function in (require_compiler, cuda_emulator.install.__wrapped__):
        with pytest.raises(MissingCompiler) as caught:
            function()
        assert problem in str(caught.value)
        assert "apt install g++" in str(caught.value)


@pytest.fixture
def compile_call_to(emulated):
    """Compile, through TVM, a kernel that calls the named CUDA function."""

    def compile_call(name, choice):
        import tvm
        from tvm import te

        x = te.placeholder((1,), "float32")
        y = te.compute((1,), lambda i: tvm.tirx.call_pure_extern("float32", name, x[i]), "y")
        schedule = tvm.s_tir.Schedule(te.create_prim_func([x, y]))
        schedule.bind(schedule.get_loops(schedule.get_sblock("y"))[0], "threadIdx.x")
        with mock.patch.dict(os.environ, STRIDEWISE_CUDA_COMPILER=choice):
            tvm.compile(schedule.mod, tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm"))

    return lambda name, choice: emulated(compile_call, name, choice)


@pytest.fixture
def real_compiler(emulated):
    name = emulated(nvidia_compilers.cuda_compiler)
    if name is None:
        pytest.skip("needs NVRTC or nvcc")
    return name


def test_without_a_cuda_compiler_tvm_is_never_blamed(compile_call_to):
    compile_call_to("sqrtf", "none")
    with pytest.raises(UnsupportedConstruct, match=r"no CUDA compiler.*no_such_function"):
        compile_call_to("no_such_function", "none")


@pytest.mark.usefixtures("real_compiler")
def test_a_cuda_compiler_tells_our_limit_from_invalid_cuda(compile_call_to):
    with pytest.raises(UnsupportedConstruct, match=r"accepts it.*cospif"):
        compile_call_to("cospif", "auto")
    with pytest.raises(InvalidCuda, match="no_such_function"):
        compile_call_to("no_such_function", "auto")


def test_cuda_that_only_gcc_accepts(compile_call_to, real_compiler):
    choice = "auto" if real_compiler.startswith("NVRTC") else "nvcc"
    compile_call_to("__builtin_cbrtl", "none")
    with pytest.raises(InvalidCuda):
        compile_call_to("__builtin_cbrtl", choice)


def test_a_cuda_compiler_that_breaks_does_not_blame_the_source(monkeypatch, tmp_path):
    answers = iter(["", "error: no space left", "error: no space left"])
    breaking = nvidia_compilers.NvidiaCompiler("nvcc", "", lambda source: next(answers), True)
    monkeypatch.setattr(nvidia_compilers, "_chosen_compiler", lambda: breaking)
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError, match="no longer works"):
        nvidia_compilers.check_cuda("valid source")


def test_choice_of_cuda_compiler(monkeypatch):
    monkeypatch.setenv("STRIDEWISE_CUDA_COMPILER", "none")
    assert nvidia_compilers.cuda_compiler() is None
    monkeypatch.setenv("STRIDEWISE_CUDA_COMPILER", "clang")
    with pytest.raises(ValueError, match="auto, nvcc or none"):
        nvidia_compilers.cuda_compiler()


def test_too_many_arrays_is_the_emulators_own_limit(launch):
    body = "".join(f"float a{i}[1];\n" for i in range(1024))
    with pytest.raises(UnsupportedConstruct, match="no room"):
        launch(body, out=1)
