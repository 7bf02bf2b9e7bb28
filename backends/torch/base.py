"""What the backends that run torch code share."""

from abc import abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.patches import Trial
from stridewise.backends.protocol import AdapterLimit, Backend, Environment, Observation
from stridewise.backends.reproducer import Draft, OneDraft, Reproducer
from stridewise.backends.torch import stages
from stridewise.backends.torch.device import claim_device
from stridewise.backends.torch.names import with_free_names
from stridewise.backends.torch.source import has_padding_pairs, imports_source
from stridewise.case import Case, Step, numpy_dtype
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.operations import Trait
from stridewise.case.printing import literal

_HELPER_MODULES = ("torch.composed", "torch.runtime", "poison")
ONE_THREAD = "torch.set_num_threads(1)"
# TF32 rounds the factors of float32 products to 10 bits. cuDNN uses it by default, and cuBLAS does if
# TORCH_ALLOW_TF32_CUBLAS_OVERRIDE is set.
NO_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


def _lacks_kernel(step: Step, dtype: str) -> bool:
    """Is it a step that PyTorch has only for floats, on another dtype?"""
    if dtype in FLOATS or (step.op, dtype) == ("conv_transpose", "int64"):
        return False
    # Unfold in three dimensions is made of views, which take any dtype.
    return step.has(Trait.CONVOLUTION, Trait.SPREADS) or (step.op == "unfold" and step.rank < 3)


def missing_kernel(case: Case) -> str | None:
    """Why PyTorch cannot express the Case on any device or compiler, or None if it can."""
    dtypes = {view.name: view.dtype for view in case.inputs}  # of the tensors whose dtype is plain to see
    for step in case.steps:
        if step.has(Trait.POOL) and has_padding_pairs(step):
            return "PyTorch's pools have no asymmetric padding"
        dtype = step.arguments.get("dtype") or dtypes.get(step["input"].name)
        if dtype is None:
            continue
        if _lacks_kernel(step, dtype):
            return f"PyTorch has no {step.op} for {dtype}"
        if dtype in FLOATS or not step.has(Trait.ARITHMETIC, Trait.COMPARISON):  # these may promote
            dtypes.update(dict.fromkeys(step.results, dtype))
    return None


def script_buffers(case: Case) -> list[Array]:
    """The Case's buffers, with float32 in place of bfloat16, which torch.from_numpy does not know."""
    return [b.array().astype(np.float32) if b.dtype == "bfloat16" else b.array() for b in case.buffers]


def _in_own_dtype(array: Array, dtype: str) -> Array:
    """Turn float32 that stands for bfloat16 back into it: the upper half of the bits, even of a NaN."""
    if dtype != "bfloat16":
        return array
    return np.asarray(array.view(np.uint32) >> 16, np.uint16).view(numpy_dtype(dtype))


def to_observation(observed: Mapping[str, Any], case: Case) -> Observation:
    """Convert what the functions of runtime.py observed."""
    return Observation(
        outputs=list(map(_in_own_dtype, observed["outputs"], observed["dtypes"])),
        buffers=list(map(_in_own_dtype, observed["buffers"], (buffer.dtype for buffer in case.buffers))),
        strides=observed.get("strides"),
        storages=observed.get("storages"),
        fallbacks=observed.get("fallbacks", ()),
    )


class TorchSourceBackend(Backend):
    """Runs generated source: `build(buffers)` compiles, and `call(built, buffers)` runs and observes."""

    features = frozenset({"gradients"})
    device = "cpu"
    # Lines that a worker and a script both run first.
    setup = f"{ONE_THREAD}\n{NO_TF32}"

    @abstractmethod
    def definitions(self, case: Case) -> list[str]:
        """The source of `build`, `call` and the functions that they need, apart from the helper modules."""

    @abstractmethod
    def draft(self, case: Case, example: Case | None) -> Draft:
        """The same run, written for a short script. Without an example, it builds on the Case's own data."""

    def exact_settings(self, case: Case) -> list[str]:
        """Those lines of `setup` that can change what becomes of this Case."""
        if not case.has(Trait.CONVOLUTION):
            return []
        return [ONE_THREAD] if self.device == "cpu" else [NO_TF32]

    def wait_for_device(self) -> list[str]:
        """Lines that wait for the device, so that its errors surface."""
        return [f"torch.cuda.synchronize({literal(self.device)})"] if self.device.startswith("cuda") else []

    def unsupported(self, case: Case) -> str | None:
        no_floats = all(view.dtype not in FLOATS for view in case.inputs)
        if self.device != "cpu" and case.has(Trait.CONVOLUTION) and no_floats:
            return "only the CPU has integer convolutions"
        return missing_kernel(case)

    def preload(self) -> None:
        # It gets no __name__: Dynamo would try to import the module of that name.
        self._namespace = {"rewrites": import_module("stridewise.rewrites"), **public_names(*_HELPER_MODULES)}

    def start(self) -> Environment:
        exec(self.setup, self._namespace)
        return claim_device(self.device, self.worker_index)

    def build(self, case: Case) -> Any:
        namespace = dict(self._namespace)
        try:
            exec("\n".join(self.definitions(with_free_names(case))), namespace)
        except Exception as error:  # ours, so it must not pass for the framework's refusal of a bad call
            raise AdapterLimit(f"cannot write the case as torch code: {error!r}") from error
        return namespace["call"], namespace["build"](script_buffers(case))

    def run(self, program: Any, case: Case) -> Observation:
        call, built = program
        return to_observation(call(built, script_buffers(case)), case)

    def script(self, case: Case) -> str:
        run = "def run(buffers):\n    return call(build(buffers), buffers)"
        own = [*self.definitions(with_free_names(case)), run]
        helpers = helpers_for("\n".join(own), *_HELPER_MODULES)
        return "\n\n\n".join([f"{imports_source(case)}\n\n{self.setup}", *own, *helpers])

    def reproducer(self, case: Case) -> Reproducer:
        return self.reproducer_with_example(case, None)

    def reproducer_with_example(self, case: Case, example: Case | None) -> Reproducer:
        draft = self.draft(with_free_names(case), example and with_free_names(example))
        return OneDraft(draft, self.script(case), own_checks=("require_compiled",))

    def locate(self, case: Case, passes: Trial) -> str | None:
        return stages.locate(self, case, passes)
