"""The parts of a model that can be checked alone: its submodules, and the first statements of a function."""

import ast
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from stridewise.models.events import Place
from stridewise.models.whole.inputs import Arguments, Data, copied
from stridewise.models.whole.reference import eager_run
from stridewise.models.whole.rewriting import Rewrite, parsed
from stridewise.models.whole.runs import Plan, Recording, Subject


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _calling_line() -> tuple[str, int] | None:
    """Return the innermost running line of the model's own code, or None if all of it is torch's."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    within_the_call = takewhile(lambda frame: frame.f_code is not Recording.make_calls.__code__, frames)
    own = (frame for frame in within_the_call if _package_of(frame) not in ("torch", "stridewise"))
    return next(((frame.f_code.co_filename, frame.f_lineno) for frame in own), None)


def name_of(path: str, model: Any) -> str:
    """Name a submodule as a trace does, such as "blocks.0 (Block)"."""
    owner = getattr(model, "__self__", model)
    kind = (
        type(owner).__name__
        if isinstance(owner, torch.nn.Module)
        else getattr(model, "__name__", "the model")
    )
    return kind if path == "model" else f"{path.removeprefix('model.')} ({kind})"


class Part(NamedTuple):
    """A submodule, as the model first calls it."""

    path: str
    module: Any
    example: Arguments
    caller: str  # the path of the module that calls it
    called_at: tuple[str, int] | None  # the file and line of the model's own code


def _first_call_only(plan: Plan) -> Plan:
    return Plan(plan.data[:1], plan.gradients, backward=False)


def parts_of(subject: Subject, plan: Plan) -> dict[str, Part]:
    """Run the first call eagerly, and return the submodules that it runs, by path and in order."""
    parts: dict[str, Part] = {}
    running = ["model"]

    def enter(path: str, module: Any, args: Any, kwargs: Any) -> None:
        if path not in parts:
            example = copied(Arguments(args, kwargs), Data.EXAMPLE, 0, set(map(id, subject.tensors.values())))
            parts[path] = Part(
                path, module, Arguments.of_example(example.args, example.kwargs), running[-1], _calling_line()
            )
        running.append(path)

    def leave(module: Any, args: Any, result: Any) -> None:
        running.pop()

    @contextmanager
    def watching() -> Iterator[None]:
        with ExitStack() as hooks:
            for path, module in subject.modules.items():
                if module is not subject.model and not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(
                        module.register_forward_pre_hook(partial(enter, path), with_kwargs=True)
                    )
                    hooks.enter_context(module.register_forward_hook(leave, always_call=True))
            yield

    eager_run(subject, _first_call_only(plan), watching)
    subject.reset(plan)
    return parts


def code_of(model: Any) -> CodeType | None:
    """Return the code of the model's own function, or None if torch supplies that function."""
    while isinstance(model, partial):
        model = model.func
    function: Callable[..., Any] = model.forward if isinstance(model, torch.nn.Module) else model
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    is_torchs = str(getattr(function, "__module__", "")).partition(".")[0] == "torch"
    return None if is_torchs else getattr(function, "__code__", None)


class Cut(NamedTuple):
    """A statement, and the rewrite that ends its function straight after it. The last one needs none."""

    place: Place
    rewrite: Rewrite | None


def cuts_of(subject: Subject, plan: Plan, name: str) -> list[Cut]:
    """Return a Cut for each line of the model's own function that runs, in the order of running."""
    code = code_of(subject.model)
    if code is None:
        return []
    tensors_before: dict[int, list[str]] = {}  # the local variables that hold tensors, by line

    def on_line(frame: FrameType, event: str, value: Any) -> Any:
        if event == "line" and frame.f_lineno not in tensors_before:
            variables = frame.f_locals.items()
            tensors_before[frame.f_lineno] = [
                key for key, item in variables if isinstance(item, torch.Tensor)
            ]
        return on_line

    @contextmanager
    def watching() -> Iterator[None]:
        sys.settrace(lambda frame, event, value: on_line if frame.f_code is code else None)
        try:
            yield
        finally:
            sys.settrace(None)

    eager_run(subject, _first_call_only(plan), watching)
    nodes = list(ast.walk(parsed(code.co_filename)))
    # Of several statements on one line, the walk meets the outermost and first one first.
    starts = {node.lineno: node for node in reversed(nodes) if isinstance(node, ast.stmt)}
    lines = [line for line in tensors_before if line in starts and line != code.co_firstlineno]
    last = max(tensors_before, default=0)
    reads = [(node.lineno, node.id) for node in nodes if isinstance(node, ast.Name) and node.lineno <= last]
    cuts = []
    for line, following in zip(lines, lines[1:], strict=False):  # noqa: RUF007
        read_later = {variable for at, variable in reads if at >= following}
        held = tensors_before[following]
        # An exporter refuses a function without results.
        live = "".join(
            f"{variable}, " for variable in [each for each in held if each in read_later] or held[:1]
        )
        rewrite = Rewrite(code.co_filename, following, starts[following].col_offset, f"return ({live})")
        cuts.append(Cut(Place(name, code.co_filename, line), rewrite))
    return [*cuts, Cut(Place(name, code.co_filename, lines[-1] if lines else code.co_firstlineno), None)]
