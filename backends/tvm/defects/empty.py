"""What TVM gets wrong for tensors without elements."""

from stridewise.backends.known import Symptom
from stridewise.backends.tvm.defects.entry import (
    BOTH_TARGETS,
    DIVIDE_BY_ZERO,
    relax_defect,
    schedule_error,
    some_node,
)

_computes_nothing = some_node(lambda node: not node.result.size)
_ONLY_THREAD = r".*(thread \(0,0,0\) of block \(0,0,0\)|\(0 bytes\))"
_SUMS = ("nn.conv", "nn.avg_pool", "nn.max_pool", "fold")

DEFECTS = (
    relax_defect(
        id="L1",
        kind="crash",
        backends=BOTH_TARGETS,
        cause="RewriteDataflowReshape turns an operator on an empty tensor into a reshape, which reads an "
        'extent of 0 as "keep the extent of the input".',
        applies=_computes_nothing,
        symptoms=[
            Symptom("ValueError", "Reshape expects the new shape to be convertible from the old shape"),
            Symptom("IndexError", r"Index \d+ out of bounds \d+"),
        ],
        upstream="https://github.com/apache/tvm/issues/17745",
    ),
    relax_defect(
        id="L50",
        cause="An empty result still gets a kernel, with no guard, and TVM's runtime launches its extent of "
        "0 as 1, so one thread reads and writes elements that do not exist.",
        applies=_computes_nothing,
        symptoms=[Symptom(f"out-of-bounds {access}", _ONLY_THREAD) for access in ("read", "write")],
    ),
    relax_defect(
        id="L51",
        kind="crash",
        cause="The index arithmetic of an empty tensor takes a remainder by its extent of 0, which constant "
        "folding refuses.",
        applies=_computes_nothing,
        symptoms=[DIVIDE_BY_ZERO],
        upstream="https://github.com/apache/tvm/issues/19922",
    ),
    relax_defect(
        id="L52",
        kind="crash",
        cause="dlight's rules for reductions do not check for an empty batch, on which reindex and "
        "reverse_compute_at fail.",
        applies=some_node(lambda node: node.op.startswith(_SUMS) and not node.result.size),
        symptoms=[
            schedule_error("reindex"),
            Symptom("InternalError", r"Check failed: \(!info\.dom\.IsNothing\(\)\)"),
        ],
    ),
    relax_defect(
        id="L53",
        kind="crash",
        cause="Tensor::Load takes a tensor for empty only if its first extent is 0, so a module with any "
        "other empty constant cannot be loaded.",
        applies=some_node(lambda node: not node.result.size and node.result.shape[0]),
        symptoms=[Symptom("InternalError", r"Check failed: \(read_ret\) is false: Invalid DLTensor file")],
    ),
)
