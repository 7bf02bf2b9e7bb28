"""What the TVM backends share: choosing the device, compiling, running and reporting faults."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal
from unittest import mock

from stridewise.backends import devices, poison
from stridewise.backends.protocol import (
    AdapterLimit,
    Backend,
    BackendUnavailable,
    Environment,
    Fault,
    Observation,
)
from stridewise.backends.registry import install_advice
from stridewise.backends.tvm import cuda_emulator
from stridewise.case import Case

TargetKind = Literal["llvm", "cuda"]


def load_runtime() -> Any:
    """The module `runtime`, imported only now because it imports TVM. `load_calling` is alike."""
    return importlib.import_module("stridewise.backends.tvm.runtime")


def load_calling() -> Any:
    return importlib.import_module("stridewise.backends.tvm.calling")


def define(source: str, name: str, namespace: Mapping[str, Any]) -> Any:
    """Execute generated source, and return the function `name` that it defines."""
    scope = dict(namespace)
    exec(compile(source, f"<{name}>", "exec"), scope)
    return scope[name]


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Restate the findings of the module checks and of the emulator in the protocol's terms."""
    try:
        yield
    except load_runtime().BadModule as bad:
        raise Fault(bad.symptom, str(bad), bad.evidence) from bad
    except cuda_emulator.KernelFault as fault:
        raise Fault(fault.kind, str(fault), fault.evidence) from fault
    except cuda_emulator.UnsupportedConstruct as limit:
        raise AdapterLimit(str(limit)) from limit


def _without_type_checks() -> AbstractContextManager[object]:
    """dlight calls hundreds of primitives, each of which compares its arguments with its annotations."""
    checker = sys.modules.get("tvm.s_tir.schedule._type_checker")
    if checker is None or not hasattr(checker, "_type_check"):
        return nullcontext()

    def find_no_fault(value: object, name: str, annotation: object) -> None:
        return None

    return mock.patch.object(checker, "_type_check", find_no_fault)


class TvmBackend(Backend):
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
            load_runtime()
            load_calling()
        except ModuleNotFoundError as missing:
            if missing.name != "tvm":
                raise
            raise BackendUnavailable(f"{self.name} needs TVM; {install_advice(('tvm',))}") from missing
        if self.target == "cuda":
            importlib.import_module("tvm.s_tir.dlight")

    def start(self) -> Environment:
        self.preload()
        import tvm
        import tvm_ffi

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
            cuda_emulator.cuda_compiler()  # refuses a bad STRIDEWISE_CUDA_COMPILER before the first case
        except (OSError, RuntimeError, ValueError) as error:
            message = f"the CUDA emulator cannot start: {error}\nThe run is emulated because: {why}"
            raise BackendUnavailable(message) from error
        self.emulated = True
        return Environment("cuda", versions, emulated=True, why_emulated=why)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Raise Fault for what the emulator finds within the block, if the device is emulated."""
        with reporting_faults(), cuda_emulator.checked() if self.emulated else nullcontext():
            yield

    def compile(self, module: Any) -> Any:
        with reporting_faults(), _without_type_checks():
            return load_runtime().compile_module(module, self.target, self.emulated)

    def execute(self, executable: Any, case: Case, signature: Mapping[str, Any]) -> Observation:
        buffers = [buffer.array() for buffer in case.buffers]
        call = partial(load_calling().execute, executable, self.target, buffers, **signature)
        with self.checking():
            return Observation(**poison.with_poisoned_heap(call))
