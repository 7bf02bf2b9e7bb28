"""The backend that runs Cases on eager PyTorch, on any device."""

from stridewise.backends.lazy import torch
from stridewise.backends.patches import Trial
from stridewise.backends.protocol import Environment
from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.source import program_source
from stridewise.backends.torch.stages import without_onednn
from stridewise.backends.torch.statements import TorchStatements, call_lines, strided_inputs
from stridewise.case import Case, Step
from stridewise.case.features import Feature
from stridewise.case.operations import Trait


def _may_bypass_channels_last(step: Step, case: Case) -> bool:
    """Might CUDA run this convolution with a kernel that does not keep the channels_last format?"""
    if step.has(Trait.SPREADS):
        extras = zip(step.per_axis("output_padding"), step.per_axis("stride"), strict=False)
        if any(extra >= stride for extra, stride in extras):
            return True
    return any(view.dtype == "float64" for view in case.inputs)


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
        on_nvidia = self.device.startswith("cuda") and not torch.version.hip
        self.has_cudnn = on_nvidia and torch.backends.cudnn.is_available()
        return super().start()

    def observed_aspects(self, case: Case) -> tuple[str, ...]:
        # Only the CPU and cuDNN promise to keep a convolution's memory format.
        convolutions = [step for step in case.steps if step.has(Trait.CONVOLUTION) and self.device != "cpu"]
        if any(not self.has_cudnn or _may_bypass_channels_last(step, case) for step in convolutions):
            return ("storages",)
        return ("strides", "storages")

    def statements(self, case: Case) -> TorchStatements:
        return TorchStatements(
            definitions=[program_source(case)],
            inputs=strided_inputs(case, case.inputs, self.device),
            call=[*call_lines(case, "program"), *self.wait_for_device()],
        )

    def locate(self, case: Case, passes: Trial) -> str | None:
        return "oneDNN" if case.has(Trait.CONVOLUTION) and passes(without_onednn) else None
