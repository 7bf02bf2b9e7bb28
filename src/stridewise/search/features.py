"""Names for what a Case exercises, so that a report can say what a run reached."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from stridewise.case import Case, Input, Step
from stridewise.case.operations import Kind
from stridewise.oracle.strided.geometry import is_contiguous, is_dense, is_expanded


def _of_input(view: Input) -> Iterator[str]:
    geometry = (view.shape, view.strides)
    yield view.dtype
    if view.offset:
        yield "offset"
    if 0 in view.shape:
        yield "empty"
    yield from (f"extent > {width}" for width in (16, 64) if max(view.shape, default=0) > width)
    if is_contiguous(*geometry):
        return
    if is_contiguous(*geometry, "channels_last") or is_contiguous(*geometry, "channels_last_3d"):
        yield "channels_last"
    else:
        yield "broadcast" if is_expanded(*geometry) else "permuted" if is_dense(*geometry) else "gapped"


def _of_step(step: Step) -> Iterator[str]:
    yield step.op
    if step.operation.kind is not Kind.FUNCTION:
        return
    if step.op == "layout_transform":
        yield from (f"blocked {side}" for side in ("src", "dst") if not step[side].isalpha())
        return
    yield f"{step.rank}-D"
    for name, default in step.operation.defaults.items():
        if any(value != default for value in step.per_axis(name)):
            yield name
    if any(isinstance(pad, tuple) for pad in step.per_axis("padding")):
        yield "asymmetric padding"
    pairs = (
        zip(step.per_axis("output_padding"), step["stride"], strict=False)
        if step.op == "conv_transpose"
        else ()
    )
    if any(extra >= stride for extra, stride in pairs):
        yield "output_padding >= stride"


def features(case: Case) -> list[str]:
    found = {name for view in case.inputs for name in _of_input(view)}
    found.update(name for step in case.steps for name in _of_step(step))
    found.update(case.options)
    flags = {
        "shared storage": len({view.buffer for view in case.inputs}) < len(case.inputs),
        "second call": case.first_call is not None,
        "backward": case.upstream is not None,
    }
    return sorted(found | {name for name, present in flags.items() if present})


@dataclass
class Coverage:
    singles: Counter[str] = field(default_factory=Counter)
    pairs: set[tuple[str, str]] = field(default_factory=set)

    def add(self, case: Case) -> None:
        names = features(case)
        self.singles.update(names)
        self.pairs.update(combinations(names, 2))
