"""Tables that map an operation's name to the functions that draw it and that resize its arguments.

An operation's file fills them with decorators, such as `@draws("flip")` and `@scales("narrow")`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from stridewise.case import Case, Ref, Step
from stridewise.case.arguments import replaced
from stridewise.case.operations import CONVOLUTIONS, LOWEST, OPERATIONS, Operation
from stridewise.case.pruning import pruned
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.strategies.draw.call_builder import CallBuilder
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.retrying import has_an_answer
from stridewise.strategies.ops.scale import Resizing

F = TypeVar("F", bound=Callable[..., object])
CallDrawer = Callable[[CallBuilder], object]


class Table(dict[str, F]):
    """A dict from operation names to functions. Decorating a function with `@table("flip")` adds it."""

    def __call__(self, *names: str) -> Callable[[F], F]:
        def enter(function: F) -> F:
            self.update(dict.fromkeys(names, function))
            return function

        return enter


# Each draws a whole Case of one call from a Drawing. One with a window also takes `rank`.
MAKERS: dict[str, Callable[..., Case]] = {}
# The arguments whose numbers the shrinker lowers, by name, and the lowest value that it tries for each.
AMOUNTS = dict(LOWEST)
# Each returns the arguments of a step that must change when its tensors are made smaller.
scales = Table[Callable[[Step, Resizing], dict[str, Any]]]()


@scales("new_full", "arange", "eye", "fold", "repeat_interleave", *CONVOLUTIONS)
def _scale_stated_extents(step: Step, resizing: Resizing) -> dict[str, Any]:
    """Shrink the step's size arguments, such as `shape`, `output_size` and `groups`, to match its tensors."""
    names = step.arguments.keys() & {"shape", "end", "n", "m", "output_size", "groups"}
    return {name: replaced(step[name], int, resizing.scale) for name in names}


def _one_call(draw: Drawing, operation: Operation, drawer: CallDrawer) -> Case:
    build = CallBuilder(draw, operation)
    with suppress(InvalidArgument, UndefinedBehavior):
        drawer(build)
        (step,) = build.steps
        case = pruned(build.case(*map(Ref, step.results)))
        if has_an_answer(case):
            return case
    return reject()  # the domain's arguments do not fit the drawn shape


def draws_call(*names: str) -> Callable[[CallDrawer], CallDrawer]:
    """Register a function that draws the inputs and the step of a `check` Case for these operations.

    It also serves their in-place forms, such as `add_` for "add".
    """

    def enter(drawer: CallDrawer) -> CallDrawer:
        for operation in OPERATIONS.values():
            if operation.name in names or operation.out_of_place in names:
                MAKERS[operation.name] = partial(_one_call, operation=operation, drawer=drawer)
        return drawer

    return enter


def draws(*names: str, **input_shape: Any) -> Callable[[F], F]:
    """Return a decorator that registers a function as the one that draws these operations for `check`.

    The function gets a builder and a new input, whose shape `CallBuilder.draw_shape` draws from the keywords.
    """

    def enter(drawer: F) -> F:
        def on_first_input(build: CallBuilder) -> None:
            drawer(build, build.add_source(build.draw_shape(**input_shape)))

        draws_call(*names)(on_first_input)
        return drawer

    return enter
