"""What dlight's schedules for convolutions and other sums get wrong on CUDA."""

import math
from collections.abc import Iterator

from stridewise.backends.known import Symptom
from stridewise.backends.predicates import history, some_step
from stridewise.backends.tvm.defects.convolutions import (
    Convolution,
    folds_onto_one_position,
    some_convolution,
)
from stridewise.backends.tvm.defects.entry import relax_defect, schedule_error
from stridewise.case import Case
from stridewise.case.operations import CONVOLUTIONS, POOLS
from stridewise.oracle.interpreter import Event

_SUMS = "conv conv_transpose fold"


def _is_a_split_fold(event: Event) -> bool:
    """Its index divides a position by the stride, with no tap in the quotient and no constant beside it."""
    step = event.step
    if step.op != "fold" or math.prod(step["kernel_size"]) == 1 or max(step.per_axis("stride")) == 1:
        return False
    window = (step["kernel_size"], step.per_axis("stride"), step.per_axis("dilation"), step.padding_pairs())
    return all(
        extent == 1 or (before < stride and (taps == 1 or dilation % stride == 0))
        for extent, taps, stride, dilation, (before, _) in zip(step["output_size"], *window, strict=True)
    )


def _has_ragged_tile(event: Event) -> bool:
    if event.step.op not in CONVOLUTIONS:
        return _is_a_split_fold(event)
    conv = Convolution.of(event)
    gemv_rule = conv.is_gemv and conv.spatial_loops > 0 and not conv.splits_a_loop
    reduction_rule = not conv.is_matmul and conv.reads_from_origin and conv.divides_positions
    return conv.terms > 1 and (gemv_rule or reduction_rule)


def _splits_a_spatial_loop(event: Event) -> bool:
    if event.step.op not in CONVOLUTIONS:
        return _is_a_split_fold(event)
    conv = Convolution.of(event)
    reduction_rule = conv.terms > 1 and not conv.is_matmul and conv.reads_from_origin
    return reduction_rule and (conv.divides_channels or conv.divides_positions)


def _is_a_gemv_of_two_axes(conv: Convolution) -> bool:
    return conv.is_gemv and conv.terms > 1 and conv.spatial_loops == 2 and not conv.splits_a_loop


def _is_a_gemv_without_rows_or_sum(conv: Convolution) -> bool:
    """One of two spatial loops is always a loop over rows."""
    if conv.terms > 1:
        return conv.is_gemv and conv.spatial_loops == 1
    return conv.is_gemv and conv.spatial_loops > 1 and not conv.splits_a_loop


def _with_an_epilogue(case: Case) -> Iterator[Event]:
    """The steps with a bias or padding, or whose result a later step takes: TVM may fuse that into them."""
    events = history(case)
    for number, event in enumerate(events):
        later = {tensor.storage for after in events[number + 1 :] for tensor in after.operands.values()}
        padded = event.step.op in CONVOLUTIONS and Convolution.of(event).appends_zeros
        if (
            padded
            or event.step.arguments.get("bias")
            or any(result.storage in later for result in event.results)
        ):
            yield event


def _crops_from_the_origin(event: Event) -> bool:
    """Its indices are those of an element-wise operator."""
    if event.step.op not in ("getitem", "narrow"):
        return False
    whole, (part,) = event.input, event.results
    return (part.offset, part.strides) == (whole.offset, whole.strides) and part.count < whole.count


def _changes_the_shape_in_an_epilogue(case: Case) -> bool:
    events = history(case)
    return any(
        (conv := Convolution.of(event)).terms > 1
        and (conv.appends_zeros or any(map(_crops_from_the_origin, events[number:])))
        for number, event in enumerate(events)
        if event.step.op in CONVOLUTIONS
    )


def _sums_one_term(event: Event) -> bool:
    if event.step.op in CONVOLUTIONS:
        return Convolution.of(event).terms == 1
    return event.step.op in ("fold", *POOLS) and math.prod(event.step["kernel_size"]) == 1


_reduces_before_an_epilogue = some_convolution(
    lambda conv: (
        conv.terms > 1
        and (conv.step["groups"] > 1 or conv.outputs == 1)
        and (conv.step["bias"] or conv.appends_zeros)
    )
)
_is_a_3d_matmul = some_convolution(
    lambda conv: conv.step.rank == 3 and conv.step["groups"] == 1 and 1 not in (conv.outputs, conv.terms)
)

DEFECTS = (
    relax_defect(
        id="C1",
        cause="LowerCrossThreadReduction drops a block's guard from the final store unless the guard is a "
        "conjunction, so a convolution whose output does not fill dlight's last tile writes past it.",
        applies=some_step(_SUMS, _has_ragged_tile),
        symptoms=[
            Symptom(
                "out-of-bounds write", r"out-of-bounds write in \w*(conv\dd|fold)\w*: .* of global array"
            ),
            Symptom(
                "data race", r"data race in \w*(conv\dd|fold)\w*: .* writes .* of global array .* writes with"
            ),
        ],
    ),
    relax_defect(
        id="C2",
        kind="crash",
        cause="dlight's GEMV rule takes a convolution with two or three loops for a matrix-vector product, "
        "then asserts that it has a loop over rows and a reduction loop.",
        applies=some_convolution(_is_a_gemv_without_rows_or_sum),
        symptoms=[Symptom("AssertionError", "$", "normalize")],
    ),
    relax_defect(
        id="C50",
        cause="A reduction of one term loses its reduction loops, and dlight then inlines the next operator "
        "into both its initial value and its update: a 1x1 depthwise convolution gets its bias twice.",
        applies=lambda case: any(map(_sums_one_term, _with_an_epilogue(case))),
        symptoms=[Symptom("values"), Symptom("input contents")],
    ),
    relax_defect(
        id="C51",
        kind="crash",
        cause="Where the input's index divides an output index, as it does for groups, dlight's Reduction "
        "rule puts a spatial loop inside the reducing threads, which LowerCrossThreadReduction refuses.",
        applies=some_step(_SUMS, _splits_a_spatial_loop),
        symptoms=[Symptom("ValueError", r"Check failed: n_deepest_reduction_loops == reduction_loops\.size")],
    ),
    relax_defect(
        id="C52",
        cause="nn.pad, or a slice such as y[..., :2], is fused into the convolution before it, but dlight "
        "assumes that an epilogue keeps the shape: it leaves the padding unwritten, lets threads race, or "
        "fails an assertion.",
        applies=_changes_the_shape_in_an_epilogue,
        symptoms=[
            Symptom("values"),
            Symptom("data race", r"data race in fused_conv\w*_(strided_slice|pad)"),
            Symptom(
                "AssertionError",
                "There are some consumers of the cache-write stage that are not properly inlined",
                "auto_inline_consumer_chain",
            ),
            Symptom("InternalError", r"Check failed: \(required\.CanProveSinglePoint"),
        ],
    ),
    relax_defect(
        id="C53",
        kind="crash",
        cause="dlight cannot schedule a convolution of symbolic extents together with its bias or padding: "
        "it fails to bind a loop, or leaves a buffer of symbolic size that the CUDA code generator refuses.",
        applies=lambda case: bool(case.options.get("symbolic")) and _reduces_before_an_epilogue(case),
        symptoms=[
            Symptom("InternalError", r"Check failed: \(dim_imm\) is false: Can only handle constant"),
            schedule_error("bind"),
        ],
    ),
    relax_defect(
        id="C55",
        kind="crash",
        cause="dlight's Matmul rule fuses the batch and spatial axes into one, and TVM cannot invert that "
        "index map for a 3-D convolution with symbolic extents.",
        applies=lambda case: bool(case.options.get("symbolic")) and _is_a_3d_matmul(case),
        symptoms=[Symptom("InternalError", r"Check failed: \(analyzer_->CanProveEqual\(sum_expr->args")],
    ),
    relax_defect(
        id="C56",
        cause="dlight's Reduction rule keeps sums in thread-local memory but deals them out to the threads "
        "differently for the epilogue, so a grouped 1x1 convolution adds its bias to values never written.",
        applies=lambda case: any(map(_splits_a_spatial_loop, _with_an_epilogue(case))),
        symptoms=[
            Symptom(fault, rf"{fault} in fused_(conv|fold).* array \w+_local(_ptr|\b)")
            for fault in ("uninitialised read", "out-of-bounds read", "out-of-bounds write")
        ],
    ),
    relax_defect(
        id="C57",
        cause="dlight's GEMV rule deals the batch and the groups out to its threads in one order for the "
        "partial sums and in another for the final sum, so a thread adds up memory that it never wrote.",
        applies=some_convolution(lambda conv: _is_a_gemv_of_two_axes(conv) and conv.step["groups"] > 1),
        symptoms=[Symptom("uninitialised read", r"uninitialised read in \w*conv.* array \w+_rf_local_ptr")],
    ),
    relax_defect(
        id="C59",
        kind="crash",
        cause="dlight's GEMV rule fuses two output axes and cuts them into tiles, then asserts that the "
        "region which it infers for one tile has a constant size that fits the threads.",
        applies=some_convolution(_is_a_gemv_of_two_axes),
        symptoms=[
            Symptom("AssertionError", "$", "apply"),
            Symptom("AttributeError", r"'\w+' object has no attribute 'value'", "apply"),
        ],
    ),
    relax_defect(
        id="C60",
        kind="crash",
        cause="dlight's Reduction rule assumes that each loop occurs once in the index of a sum's operand, "
        "where a fold has its tap in both the row and the column.",
        applies=folds_onto_one_position(lambda padding, stride: padding < stride),
        symptoms=[Symptom("KeyError", r"'v\w*'", "_normalize")],
    ),
)
