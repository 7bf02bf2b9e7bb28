"""Lists the parts of a model that can be checked alone: submodules, and a function's first statements."""

import ast
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from stridewise.case.printing import tuple_items
from stridewise.models.events import Place
from stridewise.models.recording.places import name_of
from stridewise.models.whole.inputs import Data, ModelInputs, copied
from stridewise.models.whole.rewriting import Rewrite, parsed
from stridewise.models.whole.runs import CallPlan, ModelRun


class Part(NamedTuple):
    """A submodule of a model, with the arguments and the source line of its first call."""

    module: Any
    example: ModelInputs
    caller: str  # the path of the module that calls it
    called_at: tuple[Any, ...]  # the file and line of the model's own code; empty if all of it is torch's

    @property
    def kind(self) -> str:
        """A text that is equal for submodules with equal structure, settings and input shapes."""
        settings = (value for each in self.module.modules() for value in vars(each).values())
        plain = [value for value in settings if isinstance(value, bool | str | tuple)]
        return repr((self.module, plain, [tensor.shape for _, tensor in self.example.tensors()]))


def _calling_line() -> tuple[Any, ...]:
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is ModelRun.make_calls.__code__:
            break
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "stridewise"):
            return frame.f_code.co_filename, line
    return ()


def _first_call_of(run: ModelRun) -> ModelRun:
    return ModelRun(run.subject, CallPlan(run.plan.data[:1], run.plan.gradients, backward=False))


def parts_of(eager: ModelRun) -> dict[str, Part]:
    """Repeat the first call of an eager run, and return the submodules that it runs, by path and in order."""
    parts: dict[str, Part] = {}
    subject, running = eager.subject, ["model"]

    def enter(path: str, module: Any, args: Any, kwargs: Any) -> None:
        if path not in parts:
            example = copied(ModelInputs(args, kwargs), Data.EXAMPLE, 0, subject.tensors.values())
            parts[path] = Part(module, example, running[-1], _calling_line())
        running.append(path)

    def leave(module: Any, args: Any, result: Any) -> None:
        running.pop()

    @contextmanager
    def watching() -> Iterator[None]:
        with ExitStack() as hooks:
            for path, module in subject.modules.items():
                if module is not subject.model and not isinstance(module, torch.jit.ScriptModule):
                    on_entry = partial(enter, path)
                    hooks.enter_context(module.register_forward_pre_hook(on_entry, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(leave, always_call=True))
            yield

    _first_call_of(eager).eagerly(watching).reset()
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
    """A model's statement, with a patch that returns right after it (None for the function's last one)."""

    place: Place
    rewrite: Rewrite | None


def cuts_of(eager: ModelRun, path: str, called_at: tuple[Any, ...]) -> list[Cut]:
    """List the lines that a model's function runs, in order, each with a patch that returns after that line.

    If the model is a submodule, `path` names it and `called_at` is the file and line that call it. For a
    built-in layer of torch, the list holds only that calling line.
    """
    model = eager.subject.model
    name = name_of(model) if path == "model" else f"{path.removeprefix('model.')} ({name_of(model)})"
    if (code := code_of(model)) is None:
        return [Cut(Place(name, *called_at), None)]
    tensors_before: dict[int, list[str]] = {}  # the local variables that hold tensors, by line

    def on_line(frame: FrameType, event: str, value: Any) -> Any:
        if event == "line" and frame.f_lineno not in tensors_before:
            variables = frame.f_locals.items()
            tensors_before[frame.f_lineno] = [key for key, item in variables if torch.is_tensor(item)]
        return on_line

    @contextmanager
    def watching() -> Iterator[None]:
        sys.settrace(lambda frame, event, value: on_line if frame.f_code is code else None)
        try:
            yield
        finally:
            sys.settrace(None)

    _first_call_of(eager).eagerly(watching)
    nodes = list(ast.walk(parsed(code.co_filename)))
    # Of several statements on one line, the walk meets the outermost and first one first.
    starts = {node.lineno: node for node in reversed(nodes) if isinstance(node, ast.stmt)}
    lines = [line for line in tensors_before if line in starts and line != code.co_firstlineno]
    last = max(tensors_before, default=0)
    reads = [(node.lineno, node.id) for node in nodes if isinstance(node, ast.Name) and node.lineno <= last]
    cuts = []
    for line, following in pairwise(lines):
        read_later = {variable for at, variable in reads if at >= following}
        held = tensors_before[following]
        # An exporter refuses a function without results.
        live = [each for each in held if each in read_later] or held[:1]
        source = f"return ({tuple_items(live)})"
        rewrite = Rewrite(code.co_filename, following, starts[following].col_offset, source)
        cuts.append(Cut(Place(name, code.co_filename, line), rewrite))
    return [*cuts, Cut(Place(name, code.co_filename, lines[-1] if lines else code.co_firstlineno), None)]
