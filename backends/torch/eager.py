"""Eager PyTorch, on any device."""

from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.source import call_source, program_source, strided_inputs_source
from stridewise.case import Case
from stridewise.case.printing import function_source, literal


class EagerBackend(TorchSourceBackend):
    features = frozenset({"gradients", "rewrites"})
    enforces = ("",)
    examples = 2000

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.name = {"cpu": "torch", "cuda": "torch-cuda"}.get(device, f"torch:{device}")
        self.transforms_convolutions = device != "cpu"

    def definitions(self, case: Case) -> list[str]:
        call = [
            "bases, inputs = make_inputs(buffers)",
            f"outputs = with_poisoned_heap(lambda: {call_source(case, 'built')})",
            'return observe(outputs, bases, "strides", "storages")',
        ]
        return [
            program_source(case),
            strided_inputs_source(case, literal(self.device)),
            function_source("build", ["buffers"], ["return program"]),
            function_source("call", ["built", "buffers"], call),
        ]
