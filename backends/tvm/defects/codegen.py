"""CUDA source that TVM generates and NVIDIA's compilers reject."""

import re

from stridewise.backends.known import Symptom
from stridewise.backends.tvm.defects.entry import relax_defect, some_node
from stridewise.backends.tvm.lowering.graph import Node


def _has_a_non_finite_bfloat16(node: Node) -> bool:
    is_bfloat16 = node.result.dtype == "bfloat16" or "bfloat16" in node.expression
    return is_bfloat16 and bool(re.search(r'float\("-?(inf|nan)"\)', node.expression))


DEFECTS = (
    relax_defect(
        id="L57",
        kind="crash",
        cause="The CUDA code generator prints an infinite or NaN bfloat16 constant as inff or nanf, which "
        "does not compile.",
        applies=some_node(_has_a_non_finite_bfloat16),
        symptoms=[
            Symptom("InvalidCuda", r'.* rejects the generated CUDA: .*("inff"|"nanf"|\(const char \*\))'),
            # Where no CUDA compiler is installed, only g++ can object.
            Symptom("limit of stridewise", r".*no CUDA compiler could check it.*\b(inff|nanf)\b"),
        ],
    ),
)
