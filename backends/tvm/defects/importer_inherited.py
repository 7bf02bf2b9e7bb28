"""Defects of torch.export and of Relax that also show on the way through TVM's PyTorch importer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.known import KnownDefect
from stridewise.backends.predicates import history, some_step
from stridewise.backends.torch.defects import functionalization, tracing
from stridewise.backends.torch.source import has_padding_pairs
from stridewise.backends.tvm.defects import codegen, empty, indices, operators, schedules
from stridewise.backends.tvm.defects.convolutions import some_convolution
from stridewise.backends.tvm.defects.importer_entry import BACKENDS, CASES, CUDA, VERSIONS
from stridewise.backends.tvm.defects.importer_program import as_imported, once_imported, slice_scatters
from stridewise.case import Case
from stridewise.oracle.interpreter import Event

_ORIGINALS: dict[str, KnownDefect] = {
    defect.id: defect
    for module in (functionalization, tracing, codegen, empty, indices, operators, schedules)
    for defect in module.DEFECTS
}


def _inherit(id: str, backends: Sequence[str], **changes: Any) -> KnownDefect:
    return replace(_ORIGINALS[id], backends=backends, versions=VERSIONS, **changes)


def _has_empty_tensor(case: Case) -> bool:
    tensors = (t for event in history(as_imported(case)) for t in (*event.operands.values(), *event.results))
    cuts = (range(cut.extent)[cut.bounds] for cut in slice_scatters(case))
    return not all(tensor.count for tensor in tensors) or not all(cuts)


def _scatters_across_rows(case: Case) -> bool:
    return any(
        step > 1 and start != step - 1 and cut.extent % step == 0 and cut.elements > cut.extent
        for cut in slice_scatters(case)
        for start, _, step in [cut.bounds.indices(cut.extent)]
    )


def _clamps_bfloat16_on_one_side(event: Event) -> bool:
    """The importer fills in the missing bound with an infinite constant."""
    return event.input.dtype == "bfloat16" and None in (event.step["min"], event.step["max"])


def _crops_a_convolution(case: Case) -> bool:
    """PyTorch pads evenly, so the rest of an uneven padding is a slice after the convolution."""
    uneven = some_convolution(lambda conv: conv.terms > 1 and has_padding_pairs(conv.step), "conv_transpose")
    return uneven(case) or _ORIGINALS["C52"].applies(case)


DEFECTS: tuple[KnownDefect, ...] = (
    *(_inherit(id, BACKENDS, applies=once_imported(_ORIGINALS[id].applies)) for id in ("A10", "A12", "A13")),
    *(_inherit(id, BACKENDS) for id in ("A51", "A84")),
    _inherit("L1", BACKENDS, applies=_has_empty_tensor),
    _inherit("L50", CUDA, applies=_has_empty_tensor),
    _inherit("L51", BACKENDS, applies=_has_empty_tensor, pinned=CASES / "L51-importer.json"),
    _inherit("L53", CUDA, applies=_has_empty_tensor, pinned=CASES / "L53-importer.json"),
    _inherit(
        "L57",
        CUDA,
        applies=some_step("clamp clamp_", _clamps_bfloat16_on_one_side),
        pinned=CASES / "L57-importer.json",
    ),
    _inherit("C52", CUDA, applies=_crops_a_convolution, pinned=CASES / "C52-importer.json"),
    _inherit("A7", CUDA, applies=_scatters_across_rows),
    *(_inherit(id, CUDA) for id in ("L52", "A50", "C1", "C2", "C50", "C51", "C56", "C57")),
)
