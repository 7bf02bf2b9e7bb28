"""Tables that map an operation's name to the functions that draw it, simplify it and resize its arguments.

An operation's file fills them with decorators, such as `@draws("flip")` and `@scales("narrow")`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from stridewise.case import Case, Step
from stridewise.case.operations import OPERATIONS, Operation
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.call_builder import CallBuilder
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.ops.scale import Resizing

F = TypeVar("F", bound=Callable[..., object])
CallDrawer = Callable[[CallBuilder], object]


class Table(dict[str, F]):
    """Maps names of operations to functions. `@table("name")` enters the function that it decorates."""

    def __call__(self, *names: str) -> Callable[[F], F]:
        def enter(function: F) -> F:
            self.update(dict.fromkeys(names, function))
            return function

        return enter


# Each draws a whole Case of one call from `(choices, domain)`. One with a window also takes `rank`.
MAKERS: dict[str, Callable[..., Case]] = {}
# Each yields versions of a step that have simpler arguments.
simplifies = Table[Callable[[Step], Iterator[Step]]]()
# Each yields versions of a one-step Case with fewer channels, and a phrase for the report or "".
drops_channels = Table[Callable[[Case], Iterator[tuple[str, Case]]]]()
# Each returns the arguments of a step that must change when its tensors are made smaller.
scales = Table[Callable[[Step, Resizing], dict[str, Any]]]()


def _one_call(choices: Choices, domain: Domain, operation: Operation, drawer: CallDrawer) -> Case:
    build = CallBuilder(choices, domain, operation)
    try:
        drawer(build)
    except (InvalidArgument, UndefinedBehavior):  # the domain's arguments do not fit the drawn shape
        reject()
    return build.finished()


def draws_call(*names: str) -> Callable[[CallDrawer], CallDrawer]:
    """Register a function with which `check` draws inputs and a step of these ops, in place or not."""

    def enter(drawer: CallDrawer) -> CallDrawer:
        for operation in OPERATIONS.values():
            if operation.name in names or operation.out_of_place in names:
                MAKERS[operation.name] = partial(_one_call, operation=operation, drawer=drawer)
        return drawer

    return enter


def draws(*names: str, **input_shape: Any) -> Callable[[F], F]:
    """Register a function `(build, source)` with which `check` draws these operations on a new input.

    The keywords go to `CallBuilder.draw_shape`, which draws the shape of that input.
    """

    def enter(drawer: F) -> F:
        def on_first_input(build: CallBuilder) -> None:
            drawer(build, build.add_source(build.draw_shape(**input_shape)))

        draws_call(*names)(on_first_input)
        return drawer

    return enter


def with_smaller_amounts(step: Step, argument: str, neutral: int) -> Iterator[Step]:
    """Yield copies of the step with one number in `argument` moved towards `neutral`, its no-op value."""

    def closer(amount: int) -> list[int]:
        neighbour = neutral + 1 if amount > neutral else neutral - 1
        return [value for value in (neutral, neighbour) if abs(value - neutral) < abs(amount - neutral)]

    amounts = step[argument]
    if isinstance(amounts, int):
        yield from (step.with_arguments(**{argument: amount}) for amount in closer(amounts))
    elif isinstance(amounts, tuple):
        for axis, old in enumerate(amounts):
            for amount in closer(old):
                yield step.with_arguments(**{argument: (*amounts[:axis], amount, *amounts[axis + 1 :])})
