"""Resizes the inputs whose shapes no longer fit after a Case was changed."""

from contextlib import suppress
from dataclasses import replace

from stridewise.case import Case
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.ops.windows import with_matching_columns
from stridewise.strategies.storage import with_shape


def refitted(before: Case, case: Case) -> Case:
    """Resize a fold's input and any upstream gradient to fit `case`, a changed copy of `before`."""
    return with_matching_upstream(with_matching_columns(before, case))


def with_matching_upstream(case: Case) -> Case:
    """Resize the upstream gradient, if the Case has one, to the shape of the first output."""
    if case.upstream:
        with suppress(InvalidArgument, UndefinedBehavior):
            output, *_ = evaluate(replace(case, upstream=None)).outputs
            case = with_shape(case, case.upstream, output.shape)
    return case
