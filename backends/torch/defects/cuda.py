"""Defects of eager CUDA kernels, as seen on an H100."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import broken_rules
from stridewise.backends.torch.defects.entries import CASES
from stridewise.case import Case


def _has_an_empty_kernel(case: Case) -> bool:
    weights = [step["weight"].name for step in case.steps if step.op == "conv_transpose"]
    is_empty = any(view.name in weights and 0 in view.shape[2:] for view in case.inputs)
    return is_empty and broken_rules(case) == ("CONVT-4",)


DEFECTS = (
    KnownDefect(
        id="C40",
        cause="On CUDA, conv_transpose accepts a kernel with an axis of size 0, which the CPU refuses.",
        kind="accepts invalid",
        backends=("torch-cuda",),
        versions={"torch": ("2.11.0",)},
        applies=_has_an_empty_kernel,
        symptoms=(Symptom("accepted"),),
        pinned=CASES / "C40.json",
        hardware_dependent=True,
    ),
)
