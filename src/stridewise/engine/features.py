"""Names what a Case exercises, such as "dilation" or "channels_last", for reports and for picking Cases."""

from collections.abc import Iterator

from stridewise.case import Case, Input, Ref, Step
from stridewise.case.arguments import Role
from stridewise.case.features import needed_features
from stridewise.case.operations import Trait
from stridewise.case.strides import is_contiguous, is_dense, is_expanded


def _of_input(view: Input) -> Iterator[str]:
    geometry = view.geometry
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
    elif is_expanded(*geometry):
        yield "broadcast"
    else:
        yield "permuted" if is_dense(*geometry) else "gapped"


def _of_step(step: Step) -> Iterator[str]:
    yield step.op
    if not step.has(Trait.WINDOWED):
        layouts = step.operation.arguments_with(Role.LAYOUT)
        yield from (f"blocked {name}" for name in layouts if not step[name].isalpha())
        return
    yield f"{step.rank}-D"
    for name, default in step.operation.defaults.items():
        if any(value != default for value in step.per_axis(name)):
            yield name
    if any(isinstance(pad, tuple) for pad in step.per_axis("padding")):
        yield "asymmetric padding"
    if "output_padding" in step.operation.signature:
        pairs = zip(step.per_axis("output_padding"), step["stride"], strict=False)
        if any(extra >= stride for extra, stride in pairs):
            yield "output_padding >= stride"


def features(case: Case) -> list[str]:
    found = {name for view in case.inputs for name in _of_input(view)}
    found.update(name for step in case.steps for name in _of_step(step))
    found.update(name for name, value in case.options.items() if value)
    found.update(map(str, needed_features(case)))
    flags = {
        "shared storage": case.shares_storage,
        "second call": case.first_call is not None,
        "backward": case.upstream is not None,
    }
    return sorted(found | {name for name, present in flags.items() if present})


def links(case: Case) -> set[tuple[str, str]]:
    """Return the pairs of operations of which the second reads what the first made or wrote."""
    last_op: dict[str, str] = {}
    found: set[tuple[str, str]] = set()
    for step in case.steps:
        found.update((last_op[name], step.op) for name in step.operands if name in last_op)
        last_op.update(dict.fromkeys(step.results or (step["input"].name,), step.op))
    return found


def _sorts_of(value: object) -> Iterator[str]:
    if isinstance(value, tuple):
        yield from (sort for item in value for sort in _sorts_of(item))
        if len(value) > 1:
            yield "uneven" if any(item != value[0] for item in value) else "even"
    elif isinstance(value, slice):
        yield ":".join(next(_sorts_of(end)) for end in (value.start, value.stop, value.step))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield "negative" if value < 0 else f"{min(value, 2):g}"
    else:
        yield "tensor" if isinstance(value, Ref) else str(value)


def argument_sorts(case: Case) -> set[tuple[str, str, str]]:
    """Classify each step's arguments coarsely, as triples such as ("roll", "shifts", "negative")."""
    return {
        (step.op, name, sort)
        for step in case.steps
        for name, value in step.arguments.items()
        for sort in _sorts_of(value)
    }
