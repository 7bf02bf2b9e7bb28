"""The conditions that kernels.toml names."""

from stridewise.backends.predicates import broken_rules
from stridewise.case import Case


def has_stride_2(case: Case) -> bool:
    return any(step.op == "conv_transpose" and 2 in step["stride"] for step in case.steps)


def only_output_padding_is_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-12",)


def only_dtypes_are_invalid(case: Case) -> bool:
    return broken_rules(case) == ("CONVT-11",)
