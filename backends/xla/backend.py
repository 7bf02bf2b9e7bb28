"""Runs torch code on torch_xla's lazy tensors, on the device that PJRT_DEVICE names."""

import os
from typing import Any

import numpy as np

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.models import Args, Keywords, ModelCompiler
from stridewise.backends.protocol import BackendUnavailable, Environment
from stridewise.backends.torch import source
from stridewise.backends.torch.base import ONE_THREAD, TorchSourceBackend, missing_kernel
from stridewise.backends.torch.statements import IMPORTS, Inputs, TorchStatements, call_lines, flat_inputs
from stridewise.backends.xla import stages
from stridewise.case import Case, Input, numpy_dtype
from stridewise.case.dtypes import FLOATS
from stridewise.case.features import Feature
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import tuple_items

torch_xla = LazyModule("torch_xla")
# Without a cap on the cache, memory grows with every compile.
_DEFAULTS = {"PJRT_DEVICE": "CPU", "XLA_COMPILATION_CACHE_SIZE": "16"}
# A TPU otherwise multiplies float32 in bfloat16.
_HIGHEST_PRECISION = 'torch_xla.backends.set_mat_mul_precision("highest")'


def environment_of(device: str, versions: dict[str, str]) -> Environment:
    """Describe what an XLA device can do. A "tpu" has no float64, and allows only one worker."""
    if device == "tpu":
        return Environment(device, versions, missing_dtypes=("float64",), max_workers=1)
    return Environment(device, versions)


def _fits_bfloat16(case: Case, view: Input) -> bool:
    """Can bfloat16 represent every value of the input `view` exactly?"""
    values = view.on(case.buffers[view.buffer].array())
    return np.array_equal(values.astype(numpy_dtype("bfloat16")).astype(values.dtype), values, equal_nan=True)


def _may_lose_precision(case: Case) -> bool:
    """Could a transposed convolution of the Case get values that bfloat16 cannot represent exactly?

    torch_xla asks for the highest precision in an ordinary convolution, but not in a transposed one.
    """
    positions = [number for number, step in enumerate(case.steps) if step.op == "conv_transpose"]
    if not positions:
        return False
    # Only views are sure to hold nothing but the inputs' values.
    if any(step.operation.kind is not Kind.VIEW for step in case.steps[: positions[-1]]):
        return True
    return not all(_fits_bfloat16(case, view) for view in case.inputs if view.dtype in FLOATS)


def with_xla(model: Any, args: Args, kwargs: Keywords) -> Any:
    """Move a model to the XLA device, and return a function that moves its arguments there and calls it."""
    import torch_xla  # scripts get a copy of this function

    device = torch_xla.device()
    if isinstance(model, torch.nn.Module):
        model.to(device)

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), (args, kwargs))
        result = model(*args, **kwargs)
        torch_xla.sync()
        return result

    return call


class _LazyTensors(ModelCompiler):
    module, function = "xla.backend", "with_xla"
    has_gradients = True
    move = staticmethod(lambda tensor: tensor.to(torch_xla.device()))
    locate = staticmethod(stages.locate)


class XlaBackend(TorchSourceBackend):
    name = "xla"
    features = frozenset(
        {"gradients", "rewrites", "wide_sums", Feature.SAME_OBJECT, Feature.PROGRAM_GRADIENTS}
    )
    enforces = ("UNFOLD", "FOLD", "CONVT")
    variants = {"sync": (False, False, True)}  # noqa: RUF012
    examples = 300
    fills = 3
    imports = ("torch_xla",)
    setup = "\n".join(["import torch_xla.backends", IMPORTS["metrics"], ONE_THREAD, _HIGHEST_PRECISION])

    def __init__(self) -> None:
        self.device = os.environ.get("PJRT_DEVICE", "CPU").lower()
        self.transforms_convolutions = self.device != "cpu"

    def unsupported(self, case: Case) -> str | None:
        if self.device != "cpu" and _may_lose_precision(case):
            return "torch_xla lets the device round the operands of a transposed convolution to bfloat16"
        return missing_kernel(case)

    def model_compiler(self) -> ModelCompiler:
        return _LazyTensors()

    def preload(self) -> None:
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        super().preload()

    def start(self) -> Environment:
        try:
            exec(self.setup, self._namespace)
            torch.zeros(1).to(torch_xla.device()).cpu()
        except RuntimeError as error:
            device = os.environ["PJRT_DEVICE"]
            raise BackendUnavailable(f"XLA cannot start on PJRT_DEVICE={device}: {error}") from None
        versions = {"torch": str(torch.__version__), "torch_xla": torch_xla.__version__}
        return environment_of(self.device, versions)

    def build_key(self, case: Case) -> str:
        return case.structure

    def exact_settings(self, case: Case) -> list[str]:
        if self.device != "cpu" and case.has(Trait.CONVOLUTION, Trait.MATRIX_PRODUCT):
            return ["import torch_xla.backends", _HIGHEST_PRECISION]
        return []

    def statements(self, case: Case) -> TorchStatements:
        bases = flat_inputs(case, ".to(torch_xla.device())")
        names = source.flat_names(case)
        after_each_step = ["torch_xla.sync()"] if case.options.get("sync") else []
        results = tuple_items(["*outputs", *names])
        return TorchStatements(
            definitions=[source.program_source(case, after_each_step)],
            inputs=Inputs([*bases.lines, *source.views_of_flat_bases(case)], bases.buffers),
            calls_in_build=True,
            call=[
                "metrics.clear_counters()",
                *call_lines(case, "program"),
                "torch_xla.sync()",
                f"{results} = [tensor.detach().cpu() for tensor in ({results})]",
            ],
            only_for={"metrics.clear_counters()": "fallback"},
            fallbacks="metrics.executed_fallback_ops()",
            poisons_heap=False,
        )
