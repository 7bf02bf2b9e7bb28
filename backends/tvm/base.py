"""Holds what the TVM backends share: choosing the device, compiling, running and reporting faults."""

import ctypes
import importlib
import os
from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from stridewise.backends import devices
from stridewise.backends.data_source import data_function
from stridewise.backends.embedding import public_names
from stridewise.backends.emulators.cuda.nvidia_compilers import cuda_compiler
from stridewise.backends.poison import with_poisoned_heap
from stridewise.backends.protocol import Backend, BackendUnavailable, Environment, Fault, Observation
from stridewise.backends.registry import install_advice
from stridewise.backends.tvm import cuda_emulator, statements
from stridewise.backends.tvm.lazy import tvm, tvm_ffi
from stridewise.backends.tvm.script import TvmReproducer
from stridewise.backends.tvm.statements import ModuleCall
from stridewise.case import Case

TargetKind = Literal["llvm", "cuda"]


def execute_statements(source: Iterable[str], *helper_modules: str, **variables: Any) -> dict[str, Any]:
    """Execute Python statements, and return a dict of all their variables.

    They can use a script's imports, `variables`, and the functions of runtime.py and of `helper_modules`.
    """
    scope = public_names("tvm.runtime", *helper_modules) | variables
    try:
        exec("\n".join([*statements.IMPORTS.values(), *source]), scope)
    except scope["BadModule"] as bad:
        raise Fault(bad.symptom, str(bad), bad.evidence) from bad
    return scope


def _keep_freed_memory() -> None:
    """Tell glibc's malloc to keep freed memory for reuse, which saves a tenth of TVM's compile time."""
    mallopt = getattr(ctypes.pythonapi, "mallopt", lambda option, value: None)
    m_trim_threshold, m_mmap_threshold = -1, -3
    mallopt(m_trim_threshold, 128 << 20)
    mallopt(m_mmap_threshold, 32 << 20)


class TvmBackend(Backend):
    """The base of the TVM backends, for the CPU through LLVM or for CUDA on a GPU or the emulator."""

    example_data = False  # a build reads only shapes and dtypes

    def __init__(self, target: TargetKind) -> None:
        if target not in ("llvm", "cuda"):
            raise ValueError(f"the target is 'llvm' or 'cuda', not {target!r}")
        self.target = target
        self.emulated = False
        if target == "cuda":
            # dlight gives some reductions 256 threads for each output element, all of them emulated.
            self.timeout = 240
            self.selective = True

    def preload(self) -> None:
        # Parallel runs use one worker for each core.
        os.environ.setdefault("TVM_NUM_THREADS", "1")
        # Otherwise importing TVM asks torch for a GPU, which initialises CUDA: no forked worker could use it.
        os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")
        try:
            public_names("tvm.runtime")
        except ModuleNotFoundError as missing:
            if missing.name != "tvm":
                raise
            raise BackendUnavailable(f"{self.name} needs TVM; {install_advice(('tvm',))}") from missing
        if self.target == "cuda":
            importlib.import_module("tvm.s_tir.dlight")

    def start(self) -> Environment:
        self.preload()
        versions = {"tvm": tvm.__version__, "tvm-ffi": tvm_ffi.__version__}
        if self.target == "llvm":
            return Environment("cpu", versions)
        if self.emulate:
            return self._start_emulator(versions, "--emulate asks for it")
        from stridewise.backends.tvm.gpu import start_gpu

        try:
            gpu, max_workers = start_gpu(self.worker_index)
        except devices.NoGpu as reason:
            return self._start_emulator(versions, str(reason))
        self.emulated = False
        return Environment(
            f"cuda ({gpu.name})",
            versions,
            missing_dtypes=gpu.missing_dtypes,
            max_workers=max_workers,
            architecture=gpu.architecture,
        )

    def _start_emulator(self, versions: Mapping[str, str], why: str) -> Environment:
        try:
            cuda_emulator.install()
            cuda_compiler()  # refuses a bad STRIDEWISE_CUDA_COMPILER before the first case
        except (OSError, RuntimeError, ValueError) as error:
            message = f"the CUDA emulator cannot start: {error}\nThe run is emulated because: {why}"
            raise BackendUnavailable(message) from error
        _keep_freed_memory()
        self.emulated = True
        return Environment("cuda", versions, emulated=True, why_emulated=why)

    def checking(self) -> AbstractContextManager[None]:
        """Return a context manager that raises a Fault for an emulated kernel's error, such as a race."""
        return cuda_emulator.checked() if self.emulated else nullcontext()

    def build_key(self, case: Case) -> Hashable:
        return case.structure

    def reproducer_of(self, case: Case, **parts: Any) -> TvmReproducer:
        return TvmReproducer(case=case, target=self.target, emulated=self.emulated, **parts)

    def execute(self, source: Iterable[str], *helper_modules: str, **variables: Any) -> dict[str, Any]:
        """Run Python statements with `target` set to this backend's TVM target. Return their variables."""
        architecture = statements.EMULATED_ARCHITECTURE if self.emulated else None
        choice = statements.choosing_target(self.target, architecture)
        return execute_statements([choice, *source], *helper_modules, **variables)

    def compile(self, module: Any, *, async_copy: bool = False) -> Any:
        """Compile a Relax module. Raise Fault if a module for CUDA lacks its kernel or its GPU threads."""
        source = [statements.LEGALIZING_BLOCKED, *statements.compiling(self.target, async_copy=async_copy)]
        return self.execute(source, module=module)["executable"]

    def observe(self, case: Case, call: ModuleCall, *helpers: str, **variables: Any) -> Observation:
        """Call a compiled TVM module on the Case's data, and return the outputs and the final buffers."""
        source = [statements.choosing_device(self.target), *call.inputs(), *call.statements]
        variables |= data_function(case, lambda array: array)
        with self.checking():
            scope = with_poisoned_heap(execute_statements, source, *helpers, **variables)
            results = [eval(result, scope) for result in call.results(case)]
        return Observation(results[: len(case.outputs)], results[len(case.outputs) :])
