"""Index expressions that TVM's iterator analysis rewrites wrongly, or fails on."""

import math

from stridewise.backends.known import Symptom
from stridewise.backends.predicates import some_step
from stridewise.backends.tvm.defects.convolutions import folds_onto_one_position
from stridewise.backends.tvm.defects.entry import producers, relax_defect, relax_graph, some_node
from stridewise.backends.tvm.lowering.graph import Ints, Node
from stridewise.case import Case

_MISREAD = (Symptom("out-of-bounds read"), Symptom("values"), Symptom("input contents"))


def _scatters_across_rows(node: Node) -> bool:
    """Its source index is (i - start + step - 1) // step, in rows that hold whole steps."""
    if node.op != "slice_scatter":
        return False
    start, step, axis = (node.arguments[key] for key in (2, 4, "axis"))
    extent, rows = node.result.shape[axis], math.prod(node.result.shape[:axis])
    return bool(step > 1 and start != step - 1 and extent % step == 0 and rows > 1)


def _row_sizes(shape: Ints) -> set[int]:
    return {math.prod(shape[axis:]) for axis in range(len(shape))} - {1}


def _divides_its_index(node: Node) -> bool:
    if node.op == "reshape":
        return not _row_sizes(node.arguments[0].shape) <= _row_sizes(node.result.shape)  # it merges axes
    return node.op in ("bitcast", "unfold")


def _flips_a_quotient(case: Case) -> bool:
    flips = (node for node in relax_graph(case).values() if node.op == "flip")
    return any(_divides_its_index(earlier) for flip in flips for earlier in producers(case, flip))


_counts_taps_down = folds_onto_one_position(lambda padding, stride: padding > stride and padding % stride)
_divides_by_a_stride = some_step("conv_transpose fold", lambda event: max(event.step.per_axis("stride")) > 1)

DEFECTS = (
    relax_defect(
        id="A7",
        cause="iter_map_simplify rewrites x//4*2 + (x%4+1)//2 to (x+1)//2 - 2, so a slice_scatter with a "
        "step reads the wrong elements of its source, or before it.",
        applies=some_node(_scatters_across_rows),
        symptoms=_MISREAD,
    ),
    relax_defect(
        id="A50",
        cause="iter_map_simplify rewrites (15-x)//4 to x//-4 + 3, so a flip fused with an operator that "
        "repeats elements, or a fold onto one position, reads the wrong ones, or before its source.",
        applies=lambda case: _flips_a_quotient(case) or _counts_taps_down(case),
        symptoms=_MISREAD,
    ),
    relax_defect(
        id="C58",
        kind="crash",
        cause="The iterator analysis fails an internal check when a thread's position in a row of symbolic "
        "length is divided by the stride.",
        applies=lambda case: bool(case.options.get("symbolic")) and _divides_by_a_stride(case),
        symptoms=[Symptom("InternalError", r"Check failed: \(CanProveDivisible\(info\.padding_factor")],
    ),
)
