"""Runs torch code on torch_xla's lazy tensors, on the device that PJRT_DEVICE names."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import Trial
from stridewise.backends.protocol import BackendUnavailable, Environment
from stridewise.backends.reproducer import Draft, Result
from stridewise.backends.torch import script, source
from stridewise.backends.torch.base import TorchSourceBackend, missing_kernel
from stridewise.backends.xla import stages
from stridewise.case import Case, Input, numpy_dtype
from stridewise.case.dtypes import FLOATS
from stridewise.case.features import Feature
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import function_source, tuple_items

# Without a cap on the cache, memory grows with every compile.
_DEFAULTS = {"PJRT_DEVICE": "CPU", "XLA_COMPILATION_CACHE_SIZE": "16"}
# A TPU otherwise multiplies float32 in bfloat16.
_HIGHEST_PRECISION = 'torch_xla.backends.set_mat_mul_precision("highest")'


def environment_of(device: str, versions: dict[str, str]) -> Environment:
    """The limits of a PJRT device: a TPU has no float64, and the first process takes all of it."""
    if device == "tpu":
        return Environment(device, versions, missing_dtypes=("float64",), max_workers=1)
    return Environment(device, versions)


def _fits_bfloat16(case: Case, view: Input) -> bool:
    """Does rounding to bfloat16 leave the input as it is?"""
    values = view.on(case.buffers[view.buffer].array())
    return view.dtype not in FLOATS or np.array_equal(
        values.astype(numpy_dtype("bfloat16")).astype(values.dtype), values, equal_nan=True
    )


def _may_lose_precision(case: Case) -> bool:
    """Could a transposed convolution get an operand that bfloat16 does not hold?

    torch_xla asks for the highest precision in an ordinary convolution, but not in a transposed one.
    """
    positions = [number for number, step in enumerate(case.steps) if step.op == "conv_transpose"]
    if not positions:
        return False
    # Only views are sure to hold nothing but the inputs' values.
    if any(step.operation.kind is not Kind.VIEW for step in case.steps[: positions[-1]]):
        return True
    return not all(_fits_bfloat16(case, view) for view in case.inputs)


def _program_source(case: Case) -> str:
    return source.program_source(case, ["torch_xla.sync()"] if case.options.get("sync") else ())


def _input_lines(case: Case) -> list[str]:
    return [*script.flat_inputs(case, ".to(torch_xla.device())"), *source.views_of_flat_bases(case)]


def _to_device(tensor: Any) -> Any:
    return tensor.to(import_module("torch_xla").device())


class _LazyTensors(ModelCompiler):
    module, function = "xla.models", "with_xla"
    has_gradients = True
    move = staticmethod(_to_device)

    def locate(self, passes: Trial) -> str | None:
        return stages.locate(passes)


class XlaBackend(TorchSourceBackend):
    name = "xla"
    features = frozenset(
        {"gradients", "rewrites", "wide_sums", Feature.SAME_OBJECT, Feature.PROGRAM_GRADIENTS}
    )
    enforces = ("UNFOLD", "FOLD", "CONVT")
    variants = {"sync": (False, False, True)}  # noqa: RUF012
    examples = 300
    fills = 3
    setup = "\n".join(
        [
            "import os\n",
            *(f'os.environ.setdefault("{name}", "{value}")' for name, value in _DEFAULTS.items()),
            "import torch_xla",
            "import torch_xla.backends",
            "import torch_xla.debug.metrics\n",
            "torch.set_num_threads(1)",
            _HIGHEST_PRECISION,
        ]
    )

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
        import_module("torch_xla")

    def start(self) -> Environment:
        import torch
        import torch_xla

        try:
            exec(self.setup, self._namespace)
            torch.zeros(1).to(torch_xla.device()).cpu()
        except RuntimeError as error:
            raise BackendUnavailable(
                f"XLA cannot start on PJRT_DEVICE={os.environ['PJRT_DEVICE']}: {error}"
            ) from None
        versions = {"torch": str(torch.__version__), "torch_xla": torch_xla.__version__}
        return environment_of(self.device, versions)

    def build_key(self, case: Case) -> str:
        return case.structure

    def definitions(self, case: Case) -> list[str]:
        build = ["call(program, buffers)  # XLA compiles this graph, and keeps it", "return program"]
        call = [
            "bases, inputs = make_inputs(buffers)",
            "torch_xla.debug.metrics.clear_counters()",
            f"outputs = {source.call_source(case, 'built')}",
            "torch_xla.sync()",
            "observed = observe_values(outputs, bases)",
            'return {**observed, "fallbacks": torch_xla.debug.metrics.executed_fallback_ops()}',
        ]
        return [
            _program_source(case),
            source.flat_inputs_source(case, "torch_xla.device()", with_views=True),
            function_source("build", ["buffers"], build),
            function_source("call", ["built", "buffers"], call),
        ]

    def exact_settings(self, case: Case) -> list[str]:
        if self.device != "cpu" and case.has(Trait.CONVOLUTION):
            return ["import torch_xla.backends", _HIGHEST_PRECISION]
        return []

    def draft(self, case: Case, example: Case | None) -> Draft:
        bases = source.flat_names(case)
        call = [
            *script.call_lines(case, "program"),
            "torch_xla.sync()",
            f"results = [tensor.cpu() for tensor in ({tuple_items(['*outputs', *bases])})]",
        ]
        lines = [*self.exact_settings(case), *([*_input_lines(example), *call] if example else [])]
        lines += _input_lines(case)
        if case.options.get("rewrites"):
            lines += ["from torch_xla.debug import metrics", "metrics.clear_counters()"]
        count = len(case.output_names)
        outputs = [f"results[{position}]" for position in range(count)]
        buffers = [f"results[{count + number}].flatten()" for number in range(len(bases))]
        return Draft(
            imports={**script.IMPORTS, "torch_xla": "import torch_xla"},
            setup=[*script.with_helpers(_program_source(case)), "\n".join(lines)],
            call=call,
            results=[Result.of_torch(tensor) for tensor in (*outputs, *buffers)],
            fallbacks="metrics.executed_fallback_ops()",
            poisons_heap=False,
        )

    def locate(self, case: Case, passes: Trial) -> str | None:
        return stages.locate(passes)
