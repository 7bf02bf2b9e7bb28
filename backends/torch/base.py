"""What the backends that run torch code share."""

from abc import abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from stridewise.backends.embedding import helpers_for
from stridewise.backends.protocol import AdapterLimit, Backend, Environment, Observation
from stridewise.backends.torch.device import claim_device
from stridewise.backends.torch.source import has_padding_pairs, imports_source
from stridewise.case import Case, numpy_dtype
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.operations import CONVOLUTIONS, POOLS, Kind

ONE_THREAD = "torch.set_num_threads(1)"
# TF32 rounds the factors of float32 products to 10 bits. cuDNN uses it by default, and cuBLAS does if
# TORCH_ALLOW_TF32_CUBLAS_OVERRIDE is set.
NO_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


def missing_kernel(case: Case) -> str | None:
    """Why PyTorch cannot express the Case, whatever runs it."""
    dtypes = {view.name: view.dtype for view in case.inputs}
    for step in case.steps:
        dtype = step.arguments.get("dtype") or dtypes.get(step["input"].name)
        if step.operation.kind is not Kind.COPY or dtype in FLOATS or step.op in ("clone", "flip", "index"):
            dtypes.update(dict.fromkeys(step.results, dtype or ""))
        if step.op in POOLS and has_padding_pairs(step):
            return "PyTorch's pools have no asymmetric padding"
        needs_float = step.op == "fold" or (step.op == "unfold" and step.rank < 3) or step.op in CONVOLUTIONS
        # Only some of the CPU's convolution kernels take int64.
        has_int64 = step.op == "conv_transpose" and dtype == "int64"
        if needs_float and dtype and dtype not in FLOATS and not has_int64:
            return f"PyTorch has no {step.op} for {dtype}"
    return None


def script_buffers(case: Case) -> list[Array]:
    """torch.from_numpy does not know bfloat16."""
    return [b.array().astype(np.float32) if b.dtype == "bfloat16" else b.array() for b in case.buffers]


def to_observation(observed: Mapping[str, Any], case: Case) -> Observation:
    def narrowed(array: Array, dtype: str) -> Array:
        if dtype != "bfloat16":
            return array
        return np.asarray(array.view(np.uint32) >> 16, np.uint16).view(numpy_dtype(dtype))

    return Observation(
        outputs=list(map(narrowed, observed["outputs"], observed["dtypes"])),
        buffers=list(map(narrowed, observed["buffers"], (buffer.dtype for buffer in case.buffers))),
        strides=observed.get("strides"),
        storages=observed.get("storages"),
        fallbacks=observed.get("fallbacks", ()),
    )


class TorchSourceBackend(Backend):
    """Runs generated source that defines `build(buffers)` and `call(built, buffers)`."""

    features = frozenset({"gradients"})
    device = "cpu"
    inherits_from: tuple[str, ...] = ()
    # Lines that a worker and a script both run first.
    setup = f"{ONE_THREAD}\n{NO_TF32}"

    @abstractmethod
    def definitions(self, case: Case) -> list[str]: ...

    def helper_modules(self) -> list[ModuleType]:
        from stridewise.backends import poison
        from stridewise.backends.torch import composed, runtime

        return [composed, runtime, poison]

    def unsupported(self, case: Case) -> str | None:
        convolves = any(step.op in CONVOLUTIONS for step in case.steps)
        if self.device != "cpu" and convolves and all(view.dtype not in FLOATS for view in case.inputs):
            return "only the CPU has integer convolutions"
        return missing_kernel(case)

    def preload(self) -> None:
        from stridewise import rewrites

        self._namespace = {
            name: value for m in self.helper_modules() for name, value in vars(m).items() if name[0] != "_"
        }
        # It gets no __name__: Dynamo would try to import the module of that name.
        self._namespace["rewrites"] = rewrites

    def start(self) -> Environment:
        exec(self.setup, self._namespace)
        return claim_device(self.device, self.worker_index)

    def build(self, case: Case) -> Any:
        namespace = dict(self._namespace)
        try:
            exec("\n".join(self.definitions(case)), namespace)
        except Exception as error:  # ours, so it must not pass for the framework's refusal of a bad call
            raise AdapterLimit(f"cannot write the case as torch code: {error!r}") from error
        return namespace["call"], namespace["build"](script_buffers(case))

    def run(self, program: Any, case: Case) -> Observation:
        call, built = program
        return to_observation(call(built, script_buffers(case)), case)

    def script(self, case: Case) -> str:
        own = [*self.definitions(case), "def run(buffers):\n    return call(build(buffers), buffers)"]
        helpers = helpers_for("\n".join(own), *self.helper_modules())
        return "\n\n\n".join([f"{imports_source(case)}\n\n{self.setup}", *own, *helpers])
