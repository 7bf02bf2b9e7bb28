"""The ops that `check` and `strategies.cases` take, and the domains that each can be drawn in.

An op is one of `OPERATIONS`, with a fixed number of spatial axes if it has a sliding window, as in conv2d.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from stridewise.case import Case, Ref
from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS
from stridewise.case.layouts import plain_layout
from stridewise.case.operations import OPERATIONS, Kind, Operation, Trait, names_with
from stridewise.strategies.domain import SHUFFLES, Domain, kernel_axes
from stridewise.strategies.draw.call_builder import dtypes_of
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.kernels import fitting
from stridewise.strategies.ops import layouts
from stridewise.strategies.ops.tables import MAKERS


class Op(NamedTuple):
    operation: Operation
    rank: int | None = None  # the number of spatial axes of its window

    def is_op_of(self, case: Case) -> bool:
        """Tell whether the Case consists of one step of this op."""
        is_one_call = [step.operation for step in case.steps] == [self.operation]
        return is_one_call and (self.rank is None or case.steps[0].rank == self.rank)


def why_no_op(operation: Operation) -> str | None:
    """Return the reason why `check` cannot test a function against this operation, or None if it can."""
    if operation.kind is Kind.METADATA:
        return "it changes no element"
    if operation.has(Trait.SEES_STORAGE):
        return "it depends on the storage around its input"
    if operation.has(Trait.CREATES):
        return "it reads no tensor"
    if operation.has(Trait.NEIGHBOUR):
        return "the suite only draws it beside other operations"
    if operation.has(Trait.OUT):
        return f"it is {operation.built_on} with out=True"
    if operation.has(Trait.FOR_EACH):
        return f"it is one {operation.built_on} for each of several tensors"
    return None


def _ops() -> dict[str, Op]:
    # As in PyTorch, unfold and fold without a number have two spatial axes.
    ops = {name: Op(OPERATIONS[name], 2) for name in ("unfold", "fold")}
    for name in names_with(Trait.WINDOWED):
        ranks = (1, 3) if name in ops else (1, 2, 3)
        ops |= {f"{name}{rank}d": Op(OPERATIONS[name], rank) for rank in ranks}
    for name, operation in sorted(OPERATIONS.items()):
        if not operation.has(Trait.WINDOWED) and why_no_op(operation) is None:
            ops[name] = Op(operation)
    return ops


CHECKED_OPS = _ops()


def op_named(name: str) -> Op:
    if isinstance(name, str) and name in CHECKED_OPS:
        return CHECKED_OPS[name]
    reason = isinstance(name, str) and name in OPERATIONS and why_no_op(OPERATIONS[name])
    if reason:
        raise ValueError(f"{name} is no op for a kernel: {reason}")
    raise ValueError(f"unknown op {name!r}; the ops are {', '.join(CHECKED_OPS)}")


def _check_layouts(name: str, op: Op, domain: Domain, gradients: bool) -> None:
    operation = op.operation
    for argument, leading in (("layout", "NC"), ("kernel_layout", kernel_axes(operation))):
        layout = getattr(domain, argument)
        if layout is None:
            continue
        if argument not in operation.signature or op.rank is None:
            raise ValueError(f"{name} has no {argument}")
        plain = plain_layout(leading, op.rank)
        if sorted(layout) != sorted(plain):
            raise ValueError(f"the {argument} of {name} must be an order of {plain}; got {layout!r}")
        if gradients:
            raise ValueError('gradients need the default order of axes; try memory_format="channels_last"')
    if domain.memory_format and "layout" not in operation.signature:
        raise ValueError(f"memory_format is for convolutions and pools, not for {name}")
    if (domain.src or domain.dst) and operation.name != "layout_transform":
        raise ValueError(f"src and dst are the layouts of layout_transform, not of {name}")
    if domain.src and domain.dst and not layouts.matching_pairs(domain):
        raise ValueError(f"src and dst need the same capital letters; got {domain.src} and {domain.dst}")


def _check_arguments(name: str, operation: Operation, domain: Domain) -> None:
    for argument in domain.arguments:
        if argument not in operation.signature:
            raise ValueError(f"{name} has no argument {argument}")
        kind = operation.signature[argument]
        is_option = isinstance(kind.default, bool) or kind.role is Role.EXTRA
        if argument == "input" or (operation.kind is Kind.FUNCTION and not is_option):
            raise ValueError(f"limit the {argument} of {name} by the domain's own fields, or by `where`")
        for value in domain.allowed(argument):
            if isinstance(value, Ref) or not kind.accepts(value):
                raise ValueError(f"{value!r} cannot be the {argument} of {name}: it takes {kind.description}")


def _check_domain(name: str, op: Op, domain: Domain, gradients: bool) -> None:
    """Raise ValueError if the domain's settings do not suit `op`, such as `padding="same"` for a flip."""
    operation = op.operation
    if gradients:
        if not (operation.has(Trait.DIFFERENTIABLE) and op.rank):
            raise ValueError(f"{name} has no gradient in the oracle")
        domain.require_dtype("gradients", FLOATS)
    elif operation.name != "fold":  # a fold of bools is drawn if nothing else is asked for
        what = "convolutions" if operation.has(Trait.CONVOLUTION) else f"cases of {name}"
        domain.require_dtype(what, dtypes_of(operation))
    has_image = op.rank is not None or operation.name in SHUFFLES
    if not has_image:
        domain.require_unset(name, ["batch", "channels"])
    if has_image or operation.name == "layout_transform":
        domain.require_unset(name, ["ndim"])
    if domain.padding == "same" and op.rank is None:
        raise ValueError(f'padding="same" needs a window, which {name} has not')
    if domain.padding == "same" and operation.has(Trait.MAXIMUM) and not domain.holds("dilation", 1):
        raise ValueError(f'padding="same" needs dilation=1, since {name} pads by at most half its kernel')
    _check_layouts(name, op, domain, gradients)
    _check_arguments(name, operation, domain)


def maker(name: str, domain: Domain, *, gradients: bool = False) -> Callable[[Choices], Case]:
    """Return a function that draws Cases of the op `name` in the domain. Raise ValueError if none fit."""
    op = op_named(name)
    _check_domain(name, op, domain, gradients)
    make = MAKERS[op.operation.name]
    if op.rank is None:
        return lambda choices: make(Drawing(choices, domain))
    # A window is drawn in PyTorch's order of axes and with any padding, and is then fitted to the domain.
    drawn_in = replace(domain, unbatched=domain.unbatched and not domain.fixes_order)
    if domain.memory_format:
        drawn_in = replace(drawn_in, memory_format=None, contiguous=True)

    def fitted_case(choices: Choices) -> Case:
        draw = Drawing(choices, drawn_in)
        case = make(draw, op.rank, gradients=gradients)
        if domain.padding == "same":
            case = fitting.ready_for_same_padding(case)
        elif domain.tiles and "output_padding" in op.operation.signature and draw.chance(50):
            case = fitting.with_tiled_output(draw, case)
        return fitting.fitted(case, domain)

    return fitted_case
