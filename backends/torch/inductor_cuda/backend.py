"""The backend torch-inductor-cuda, which runs Inductor's Triton kernels on a GPU or in the emulator."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from operator import methodcaller
from typing import Any
from unittest import mock

from stridewise.backends import devices
from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.protocol import Environment
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.torch.compiled import CompileBackend
from stridewise.backends.torch.inductor_cuda.script import GpuReproducer
from stridewise.backends.torch.models import TorchCompile
from stridewise.backends.torch.names import with_free_names
from stridewise.case import Case

# The option that picks one of the configurations which Inductor would time for each kernel. They are
# counted modulo their number, which is mostly a divisor of 12.
CONFIGURATION = "triton_config"
_CARD = "stridewise.backends.torch.inductor_cuda.card"  # it imports torch and Triton
card, triton = map(LazyModule, (_CARD, "triton"))


def _choosing_configuration(case: Case) -> list[str]:
    """Write statements that make Inductor skip autotuning, and use the tile sizes that the Case picks."""
    chosen = f"c[{case.options.get(CONFIGURATION) or 0:d} % len(c)]"
    return [
        "from torch._inductor.runtime import triton_heuristics",
        "torch._inductor.config.compile_threads = 1  # so that the next line picks each kernel's blocks",
        f"triton_heuristics.check_autotune_cache = lambda c, *_, **__: ([{chosen}], None, {{}})",
    ]


def _why_no_gpu() -> str:
    """Say what is missing for a run on a GPU, or return "". It does not initialise CUDA."""
    if torch.version.hip:
        return "" if torch.cuda.device_count() else "no device (ROCm finds no GPU)"
    try:
        gpus = devices.visible_gpus()
    except devices.NoGpu as reason:
        return str(reason)
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA; install a CUDA build of it"
    if max(gpu.architecture for gpu in gpus) < 70:
        return f"Triton needs compute capability 7.0 or more, which {gpus[0].name} lacks"
    return ""


@contextmanager
def _naming_what_triton_refuses() -> Iterator[None]:
    """If Triton fails to compile within the block, report the underlying error, not the kernel's source."""
    try:
        yield
    except Exception as error:
        inner = getattr(error, "inner_exception", error)
        while isinstance(inner, triton.CompilationError) and inner.__cause__:
            inner.inner_exception = inner.__cause__
            inner = inner.__cause__
        raise


class InductorCudaBackend(CompileBackend):
    def __init__(self) -> None:
        super().__init__("inductor", "cuda")
        self.name = "torch-inductor-cuda"
        self.features |= {"grids"}
        self.variants = {**self.variants, CONFIGURATION: range(12)}
        self.examples, self.family_weights = 120, {"aliasing": 1.4}  # a fifth of those meet known defects
        self.imports = (*self.imports, _CARD)
        self.emulated = False

    def unsupported(self, case: Case) -> str | None:
        if type(case.options.get(CONFIGURATION) or 0) is not int:
            return f"the option {CONFIGURATION} must be a whole number"
        return super().unsupported(case)

    def warm_up(self) -> None:
        if not torch.backends.cuda.is_built():  # so no GPU can be touched
            self.start()

    def start(self) -> Environment:
        why = "--emulate asks for it" if self.emulate else _why_no_gpu()
        self.emulated = bool(why)
        if self.emulated and torch.backends.cuda.is_built():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or PyTorch would start a GPU even for fake tensors
        if self.emulated:
            card.prepare()
        with self.on_device():
            environment = super().start()
        environment = replace(environment, versions={**environment.versions, "triton": triton.__version__})
        if self.emulated:
            return replace(environment, device="cuda", emulated=True, why_emulated=why)
        major, minor = torch.cuda.get_device_capability()
        return replace(environment, architecture=None if torch.version.hip else 10 * major + minor)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Within the block, programs run on the real GPU, or else on the emulated one with CPU tensors."""
        with _naming_what_triton_refuses(), ExitStack() as stack:
            if self.emulated:
                stack.enter_context(mock.patch.object(self, "device", "cpu"))
                stack.enter_context(card.emulated_gpu())
            yield

    @contextmanager
    def set_up_for(self, case: Case) -> Iterator[None]:
        """Within the block, use the real or emulated GPU with the Case's choice of kernel configuration."""
        with mock.patch("torch._inductor.runtime.triton_heuristics.check_autotune_cache"), self.on_device():
            exec("\n".join(_choosing_configuration(case)), self._namespace)
            with super().set_up_for(case):
                yield

    def build(self, case: Case) -> Any:
        # A kernel that is still loaded would keep the configuration of an earlier Case.
        import_module("torch._inductor.codecache").PyCodeCache.cache_clear()
        return super().build(case)

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        parts = self.statements(with_free_names(case)).script_parts(case, example)
        # The statements that choose the configuration have imported Inductor already.
        exact = [line for line in self.exact_settings(case) if not line.startswith("import torch._inductor")]
        settings = [*_choosing_configuration(case), *exact]
        return GpuReproducer(replace(parts, poisons_heap=False), settings)

    def model_compiler(self) -> TorchCompile:
        return _ModelOnGpu(self)


class _ModelOnGpu(TorchCompile):
    """Compiles a user's model for a real or emulated GPU. The eager run that it must match is on the CPU."""

    script_device = "cuda"

    def __init__(self, backend: InductorCudaBackend) -> None:
        super().__init__("inductor", "cpu")
        self._backend = backend

    @property
    def move(self) -> Callable[[Any], Any] | None:  # type: ignore[override]
        return None if self._backend.emulated else methodcaller("cuda")

    def conditions(self) -> AbstractContextManager[object]:
        return self._backend.on_device()
