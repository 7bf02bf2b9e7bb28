"""The known defects of PyTorch. Each TOML file lists some, and the module beside it has their cures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from stridewise.backends.entries import read_topics
from stridewise.backends.known import KnownDefect
from stridewise.backends.predicates import steps_of
from stridewise.backends.torch.defects import conditions, detours

_FRONT_END = ("tracing", "reuse", "functionalization", "aot_autograd")
_INDUCTOR = ("inductor", "inductor_lowering", "inductor_neighbours", "inductor_cuda")
DEFECTS = read_topics(__name__, "eager", *_FRONT_END, *_INDUCTOR, "limits", shared=(conditions, detours))
# The other defects of torch.export need gradients, strided arguments, a call of the exported module, or an
# operator that neither ONNX nor TVM takes.
_REACH_CONSUMERS = ("A1", "A10", "A11", "A12", "A13", "A84", "A85", "A92", "L94")


def inherited_from_export(*further_ids: str, **changes: Any) -> list[KnownDefect]:
    """Return the defects of torch.export that also affect tools which take an exported program.

    `further_ids` names more defects to include, and `changes` replaces fields in each defect's entry.
    """
    inherited = []
    for defect in DEFECTS:
        if "torch-export" not in defect.backends or defect.id not in (*_REACH_CONSUMERS, *further_ids):
            continue
        if defect.id == "A11":  # its usual pinned Case needs an input with an offset
            defect = replace(defect, pinned=Path(__file__).parent / "cases" / "A11-resize.json")
        if defect.id == "A85":  # a cured Case is often refused again, and then only a signature can excuse it
            defect = replace(defect, applies=defect.worth_trying)
        # No cure gets a dtype view into ONNX or TVM.
        sources = zip(defect.pinned_sources, defect.pinned_cases(), strict=True)
        pinned = [source for source, case in sources if not steps_of(case, "view_dtype")]
        inherited.append(replace(defect, pinned=pinned, **changes))
    return inherited
