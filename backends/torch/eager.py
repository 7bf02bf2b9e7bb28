"""Eager PyTorch, on any device."""

from stridewise.backends.protocol import Environment
from stridewise.backends.reproducer import Draft
from stridewise.backends.torch import script
from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.source import observed_call_source, program_source, strided_inputs_source
from stridewise.case import Case, Step
from stridewise.case.features import Feature
from stridewise.case.operations import Trait
from stridewise.case.printing import function_source, literal


def _may_bypass_channels_last(step: Step, dtypes: set[str]) -> bool:
    """Might CUDA run the convolution outside cuDNN's kernels for channels_last, which alone keep it?"""
    if step.has(Trait.SPREADS):
        extras = zip(step.per_axis("output_padding"), step.per_axis("stride"), strict=False)
        if any(extra >= stride for extra, stride in extras):
            return True
    return "float64" in dtypes


class EagerBackend(TorchSourceBackend):
    features = frozenset(
        {"gradients", "rewrites", "wide_sums"}
        | {Feature.MIXED_DTYPES, Feature.SAME_OBJECT, Feature.PROGRAM_GRADIENTS}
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

    def definitions(self, case: Case) -> list[str]:
        aspects = ("strides", "storages") if self.promises_strides(case) else ("storages",)
        return [
            program_source(case),
            strided_inputs_source(case, literal(self.device)),
            function_source("build", ["buffers"], ["return program"]),
            observed_call_source(case, *aspects),
        ]

    def draft(self, case: Case, example: Case | None) -> Draft:
        inputs, buffers = script.strided_inputs(case, case.inputs, self.device)
        setup = [*script.with_helpers(program_source(case)), "\n".join([*self.exact_settings(case), *inputs])]
        return script.torch_draft(
            case, setup, [*script.call_lines(case, "program"), *self.wait_for_device()], buffers
        )
