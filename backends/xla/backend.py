"""torch_xla's lazy tensors, on PJRT_DEVICE."""

import os
from importlib import import_module

from stridewise.backends.protocol import BackendUnavailable, Environment
from stridewise.backends.torch import source
from stridewise.backends.torch.base import TorchSourceBackend, missing_kernel
from stridewise.case import Case
from stridewise.case.printing import function_source

# Without a cap on the cache, memory grows with every compile.
_DEFAULTS = {"PJRT_DEVICE": "CPU", "XLA_COMPILATION_CACHE_SIZE": "16"}


class XlaBackend(TorchSourceBackend):
    name = "xla"
    features = frozenset({"gradients", "rewrites"})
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
            "# A TPU otherwise multiplies float32 in bfloat16.",
            'torch_xla.backends.set_mat_mul_precision("highest")',
        ]
    )

    def __init__(self) -> None:
        self.transforms_convolutions = os.environ.get("PJRT_DEVICE", "CPU") != "CPU"

    def unsupported(self, case: Case) -> str | None:
        return missing_kernel(case)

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
        return Environment(os.environ["PJRT_DEVICE"].lower(), versions)

    def definitions(self, case: Case) -> list[str]:
        call = [
            "bases, inputs = make_inputs(buffers)",
            "torch_xla.debug.metrics.clear_counters()",
            f"outputs = {source.call_source(case, 'built')}",
            "torch_xla.sync()",
            "observed = observe_values(outputs, bases)",
            'return {**observed, "fallbacks": torch_xla.debug.metrics.executed_fallback_ops()}',
        ]
        return [
            source.program_source(case, ["torch_xla.sync()"] if case.options.get("sync") else ()),
            source.flat_inputs_source(case, "torch_xla.device()", with_views=True),
            function_source("build", ["buffers"], ["return program"]),
            function_source("call", ["built", "buffers"], call),
        ]
