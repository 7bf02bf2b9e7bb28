"""The backend that runs Cases on eager PyTorch, on any device."""

from stridewise.backends.protocol import Environment
from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.source import program_source
from stridewise.backends.torch.statements import TorchStatements, call_lines, strided_inputs
from stridewise.case import Case, Step
from stridewise.case.features import Feature
from stridewise.case.operations import Trait


def _may_bypass_channels_last(step: Step, dtypes: set[str]) -> bool:
    """Might CUDA run this convolution with a kernel that does not keep the channels_last format?"""
    if step.has(Trait.SPREADS):
        extras = zip(step.per_axis("output_padding"), step.per_axis("stride"), strict=False)
        if any(extra >= stride for extra, stride in extras):
            return True
    return "float64" in dtypes


class EagerBackend(TorchSourceBackend):
    features = frozenset(
        {"gradients", "rewrites", "wide_sums"}
        | {Feature.MIXED_DTYPES, Feature.SAME_OBJECT, Feature.PROGRAM_GRADIENTS, Feature.CUSTOM_OPERATORS}
    )
    enforces = ("",)
    example_data = False
    examples = 2000

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.name = {"cpu": "torch", "cuda": "torch-cuda"}.get(device, f"torch:{device}")
        if device.startswith("cuda:"):
            self.inherits_from = ("torch-cuda",)
        self.transforms_convolutions = device != "cpu"
        self.has_cudnn = False

    def start(self) -> Environment:
        import torch

        on_nvidia = self.device.startswith("cuda") and not torch.version.hip
        self.has_cudnn = on_nvidia and torch.backends.cudnn.is_available()
        return super().start()

    def promises_strides(self, case: Case) -> bool:
        """Can the outputs' strides be judged? Only the CPU and cuDNN keep a convolution's memory format."""
        dtypes = {view.dtype for view in case.inputs}
        return self.device == "cpu" or all(
            self.has_cudnn and not _may_bypass_channels_last(step, dtypes)
            for step in case.steps
            if step.has(Trait.CONVOLUTION)
        )

    def observed_aspects(self, case: Case) -> tuple[str, ...]:
        return ("strides", "storages") if self.promises_strides(case) else ("storages",)

    def statements(self, case: Case) -> TorchStatements:
        return TorchStatements(
            definitions=[program_source(case)],
            inputs=strided_inputs(case, case.inputs, self.device),
            call=[*call_lines(case, "program"), *self.wait_for_device()],
        )
