"""Defects of torch.compile with inputs that share storage, which it merges into one synthetic base."""

from itertools import permutations

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import COMPILE, ISSUES, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import as_compiled, flow
from stridewise.backends.torch.source import shares_storage
from stridewise.case import Case, Input
from stridewise.oracle.strided.geometry import is_contiguous

# An output's view steps are replayed on the wrong base, and whichever does not fit it raises or crashes.
_REPLAY_ERRORS = [
    Symptom(name, origin="gen_alias_from_base")
    for name in ("AssertionError", "IndexError", "RuntimeError", "SIGSEGV")
]


def _last_address(view: Input) -> int:
    return view.offset + sum((n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True))


def _may_overlap(first: Input, second: Input) -> bool:
    """As AOTAutograd decides it, but for its special case of matrices."""
    if first.buffer != second.buffer or 0 in (*first.shape, *second.shape):
        return False
    apart = _last_address(first) < second.offset or _last_address(second) < first.offset
    return not (apart and all(is_contiguous(view.shape, view.strides) for view in (first, second)))


def merged_inputs(case: Case) -> set[str]:
    """The inputs that a compile for this call replaces by views of one base."""
    if not shares_storage(case):
        return set()
    used = {name for step in case.steps for name in step.operands}
    traced = [view for view in case.inputs if view.name in used]
    written = {case.input(write.target.root).buffer for write in flow(case).writes if write.event.on_input}
    merged = written & {a.buffer for a, b in permutations(traced, 2) if _may_overlap(a, b)}
    return {view.name for view in traced if view.buffer in merged}


def _returns_view_of_merged_input(case: Case) -> bool:
    compiled = as_compiled(case)
    views = {name for name in merged_inputs(compiled) if not compiled.input(name).owns_storage}
    return bool(views) and any(output.views and output.root in views for output in flow(compiled).outputs)


def _aliasing_changes_between_calls(case: Case) -> bool:
    def offsets(call: Case) -> dict[str, int]:
        return {name: call.input(name).offset for name in merged_inputs(call)}

    return case.first_call is not None and offsets(case) != offsets(as_compiled(case))


DEFECTS = seen_on(
    COMPILE,
    KnownDefect(
        id="A3",
        cause="When overlapping inputs are merged, an output that is a view of one of them is rebuilt by "
        "replaying its view steps on the common base instead of on that input.",
        applies=_returns_view_of_merged_input,
        symptoms=[
            Symptom("values"),
            *_REPLAY_ERRORS,
        ],
        upstream=f"{ISSUES}/198095",
    ),
    KnownDefect(
        id="A4",
        cause="No guard records which inputs overlap or at what offsets, so a graph that writes to an input "
        "is reused for a call with other aliasing.",
        applies=_aliasing_changes_between_calls,
        symptoms=[
            *WRONG_ELEMENTS,
            Symptom("aliasing"),
            *_REPLAY_ERRORS,
            Symptom("RuntimeError", "setStorage: sizes .* are out of bounds for storage"),
            # Inductor's checks of the base that it was compiled for.
            Symptom("AssertionError", "wrong number of dimensions|expected size", "call"),
        ],
        upstream=f"{ISSUES}/139789",
    ),
)
