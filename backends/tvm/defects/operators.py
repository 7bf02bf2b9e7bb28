"""What Relax's operators, their legalization and ConvertLayout get wrong, on every target."""

from stridewise.backends.known import Symptom
from stridewise.backends.predicates import broken_rules, some_step
from stridewise.backends.tvm.defects.convolutions import some_convolution
from stridewise.backends.tvm.defects.entry import BOTH_TARGETS, DIVIDE_BY_ZERO, relax_defect, schedule_error
from stridewise.backends.tvm.lowering.functions import data_layout, kernel_layout, relax_name
from stridewise.backends.tvm.lowering.program import desired_layouts
from stridewise.case import Case, Step
from stridewise.case.layouts import parse_layout

_FAULTS = ("out-of-bounds read", "out-of-bounds write", "uninitialised read", "data race")


def _final_layouts(case: Case, step: Step) -> list[str]:
    """Of a convolution's data and kernel, after ConvertLayout."""
    written = [data_layout(step), kernel_layout(step)]
    return desired_layouts(case).get(f"relax.{relax_name(step.op, step.rank)}", written)


def _block(layout: str) -> int:
    return max(axis.factor or 1 for axis in parse_layout(layout))


def _transposes_in_another_layout(case: Case) -> bool:
    return some_convolution(
        lambda conv: [layout[:2] for layout in _final_layouts(case, conv.step)] != ["NC", "IO"],
        "conv_transpose",
    )(case)


def _is_below_a_lower_bound(case: Case) -> bool:
    steps = (step for step in case.steps if step.op == "conv_transpose")
    below = any(
        min(step.per_axis("output_padding")) < 0 or min(step.per_axis("dilation")) < 1 for step in steps
    )
    return below and bool(broken_rules(case))


def _converts_a_blocked_graph(case: Case) -> bool:
    layouts = (step.arguments.get(name) for step in case.steps for name in ("layout", "src", "dst"))
    return bool(desired_layouts(case)) and any(isinstance(x, str) and not x.isalpha() for x in layouts)


def _blocks_across_groups(case: Case) -> bool:
    def splits_a_block(groups: int, channels: tuple[int, int], block: int) -> bool:
        return all(groups * n % block == 0 for n in channels) and any(n % block for n in channels)

    return some_convolution(
        lambda conv: splits_a_block(
            conv.step["groups"], (conv.inputs, conv.outputs), _block(_final_layouts(case, conv.step)[0])
        ),
        "conv",
    )(case)


DEFECTS = (
    relax_defect(
        id="C3",
        kind="refusal",
        backends=BOTH_TARGETS,
        cause="A transposed convolution is legalized only in PyTorch's layouts; in any other, even one that "
        "ConvertLayout chose, it reaches the VM's code generator as it is.",
        applies=_transposes_in_another_layout,
        symptoms=[
            Symptom(
                "InternalError",
                r"CodeGenVM cannot emit this Relax operator directly\..* R\.nn\.conv\dd_transpose\(",
            )
        ],
        upstream="https://github.com/apache/tvm/issues/19694",
    ),
    relax_defect(
        id="C54",
        kind="accepts invalid",
        backends=BOTH_TARGETS,
        cause="Relax checks no lower bound on a transposed convolution's dilation or output_padding.",
        applies=_is_below_a_lower_bound,
        # What is accepted goes on to run, with the faults of any other kernel.
        symptoms=[Symptom(name) for name in ("accepted", *_FAULTS)],
    ),
    relax_defect(
        id="A51",
        kind="crash",
        backends=BOTH_TARGETS,
        cause="negative multiplies by the constant -1, which TVM cannot make for an unsigned dtype.",
        applies=some_step("neg", lambda event: event.input.dtype == "uint8"),
        symptoms=[Symptom("InternalError", "Check failed: .* cannot make uint from negative value -1")],
    ),
    relax_defect(
        id="L54",
        kind="crash",
        backends=BOTH_TARGETS,
        cause="The legalization of layout_transform passes its pad value as a number that is not of type "
        "bool, so no bool tensor can be transformed, padded or not.",
        applies=some_step("layout_transform", lambda event: event.input.dtype == "bool"),
        symptoms=[schedule_error("transform_layout")],
    ),
    relax_defect(
        id="L55",
        kind="crash",
        backends=BOTH_TARGETS,
        cause="ConvertLayout can produce blocked layouts, but fails internal checks on a graph that already "
        "has one.",
        applies=_converts_a_blocked_graph,
        symptoms=[
            Symptom(
                "InternalError", r"Check failed: tensor_ty->ndim == 4 \(5 vs\. 4\) : Unsupported initial"
            ),
            Symptom(
                "InternalError", r"Check failed: \(src\.ndim\(\) == dst\.ndim\(\) .* must have the same size"
            ),
            Symptom("InternalError", r"Check failed: \(GetStoreRule\(&n->index_backward_rule"),
        ],
    ),
    relax_defect(
        id="L56",
        backends=BOTH_TARGETS,
        cause="ConvertLayout blocks a grouped convolution whose groups split a block, but TOPI's "
        "conv2d_NCHWc_OIHWo assumes whole blocks in each group: it sums the wrong channels or divides by 0.",
        applies=_blocks_across_groups,
        symptoms=[Symptom("values"), Symptom("out-of-bounds read"), DIVIDE_BY_ZERO],
    ),
)
