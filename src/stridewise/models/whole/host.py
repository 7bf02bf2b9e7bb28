"""The worker's side of a whole-model check: it builds the model, and runs it eagerly and compiled."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from stridewise.backends import Backend, Environment
from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import Patch
from stridewise.backends.protocol import Unsupported
from stridewise.backends.torch.models import tensors_of_call
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.executor import applied
from stridewise.engine.worker.failures import verdict_of_exception
from stridewise.models.building import Build, built
from stridewise.models.events import Place
from stridewise.models.sizes import Drawn
from stridewise.models.whole.comparing import RANDOM, Comparison, compare
from stridewise.models.whole.inputs import Arguments, Data, moved
from stridewise.models.whole.parts import Cut, Part, cuts_of, name_of, parts_of
from stridewise.models.whole.randomness import Draws
from stridewise.models.whole.reference import Reference, filled_reference, own_reference
from stridewise.models.whole.runs import Plan, Recording, Run, Subject
from stridewise.models.whole.script import write_script

_FRAME_OF_USER_CODE = re.compile(r'from user code:\n(?:\s+File "(.+)", line (\d+).*\n(?:\s{4}.*\n)*)+')


@dataclass(frozen=True)
class Target:
    """What is checked: the model at some sizes, or one of its submodules."""

    sizes: Drawn
    path: str = "model"
    patches: tuple[Patch, ...] = ()  # these are on for the eager runs too


class Round(NamedTuple):
    """One compiled run, and the eager one that it must match."""

    reference: Reference
    patches: tuple[Patch, ...] = ()


@dataclass(frozen=True)
class Settings:
    """The settings of PyTorch that belong to the caller's thread, which a worker does not inherit."""

    threads: int = field(default_factory=torch.get_num_threads)
    autograd: bool = field(default_factory=torch.is_grad_enabled)
    autocasts: tuple[tuple[str, Any], ...] = field(
        default_factory=lambda: tuple(
            (device, torch.get_autocast_dtype(device))
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        )
    )


def _needs_gradients(subject: Subject) -> bool:
    """Is a module with trainable parameters in training mode, or does another tensor ask for a gradient?"""
    modules = subject.modules.values()
    owners = {id(each): module for module in modules for each in module.parameters(recurse=False)}
    held = (tensor for tensor in subject.tensors.values() if tensor.requires_grad and tensor.is_leaf)
    given = (tensor for _, tensor in subject.example.tensors())
    trains = any(id(tensor) not in owners or owners[id(tensor)].training for tensor in held)
    return trains or any(tensor.requires_grad for tensor in given)


def _where_in_the_model(error: BaseException) -> tuple[str, int] | None:
    """Return the file and line of the model at which a compiler stopped, if its error names them."""
    if found := _FRAME_OF_USER_CODE.search(str(error)):
        return found[1], int(found[2])
    return None


class ModelHost(Backend):
    """Lives in a worker, where the methods that `Trials` calls keep their results between requests."""

    def __init__(
        self,
        backend: Backend,
        compiler: ModelCompiler,
        build: Build,
        seed: int,
        calls: int,
        options: Mapping[str, Any],
    ) -> None:
        self.name, self.timeout = backend.name, backend.timeout
        self.backend, self.compiler, self.options = backend, compiler, options
        self._build, self._seed, self._calls = build, seed, calls
        self._settings = Settings()
        self._target: Target | None = None
        self._whole: tuple[Drawn, Subject] | None = None
        self._rounds: list[Round] = []
        self._not_compared: list[str] = []
        self._parts: dict[str, Part] | None = None
        self._run: Run | None = None

    def preload(self) -> None:
        warnings.simplefilter("ignore")  # a fork inherits pytest's filters, which may turn them into errors
        self.backend.preload()

    def start(self) -> Environment:
        environment = self.backend.start()
        torch.set_num_threads(self._settings.threads)
        for device, dtype in self._settings.autocasts:
            torch.set_autocast_enabled(device, True)
            torch.set_autocast_dtype(device, dtype)
            torch.set_autocast_cache_enabled(False)  # nothing would empty it when a weight changes
        return environment

    def run(self, program: Any, case: Any) -> Any:
        raise TypeError("a ModelHost runs models, and no Cases")

    def _whole_model(self, sizes: Drawn) -> Subject:
        if self._rounds:
            self._rounds[0].reference.subject.reset(self._rounds[0].reference.plan)
        if self._whole is None or self._whole[0] != sizes:
            model, args, kwargs = built(self._build, sizes, self._seed)
            self._whole = sizes, Subject(model, Arguments.of_example(args, kwargs), self._seed)
            self._parts = None
        return self._whole[1]

    def _own_reference(self, subject: Subject) -> tuple[Reference, list[str]]:
        wanted = self._settings.autograd and _needs_gradients(subject)
        gradients = wanted and self.compiler.has_gradients
        plan = Plan((Data.EXAMPLE, *[Data.SHUFFLED] * (self._calls - 1)), gradients, backward=gradients)
        try:
            reference, not_compared = own_reference(subject, plan)
        except Exception:
            if gradients or not self._settings.autograd:
                raise
            # The model may use autograd itself.
            reference, not_compared = own_reference(subject, replace(plan, gradients=True))
        if wanted and not gradients:
            not_compared.append(f"the gradients: {self.name} gives none")
        return reference, not_compared

    def _parts_of_the_model(self, sizes: Drawn) -> dict[str, Part]:
        whole = self._whole_model(sizes)
        if self._parts is None:
            self._parts = parts_of(whole, self._own_reference(whole)[0].plan)
        return self._parts

    def prepare(self, target: Target) -> tuple[int, list[str]] | Verdict:
        """Make the eager runs. Returns the number of rounds and what they leave out, or eager's error."""
        if target != self._target:
            self._target = None
            try:
                subject = self._whole_model(target.sizes)
                if target.path != "model":
                    part = self._parts_of_the_model(target.sizes)[target.path]
                    subject = Subject(part.module, part.example, self._seed)
                with applied(target.patches):
                    own, not_compared = self._own_reference(subject)
                    filled, more_not_compared = filled_reference(
                        own, self.compiler.reads_state_anew(self.options)
                    )
            except Exception as error:
                return verdict_of_exception(error, "eager")
            self._rounds = [Round(reference) for reference in (own, filled) if reference]
            if own.run.draws.log and (patch := self.compiler.eager_random_numbers):
                self._rounds += [Round(reference, (patch,)) for reference, _ in self._rounds]
            self._target, self._not_compared = target, [*not_compared, *more_not_compared]
        return len(self._rounds), self._not_compared

    def _state(self, subject: Subject, model: Any, compiled: Any) -> dict[str, Any]:
        """Read the model's state, from the exported module where that holds its own copy."""
        state = subject.state(model)
        if isinstance(compiled, torch.nn.Module) and not self.compiler.reads_state_anew(self.options):
            for path, value in state.items():
                with suppress(AttributeError, RuntimeError):
                    own = attrgetter(path.removeprefix("model."))(compiled)
                    state[path] = own if torch.is_tensor(own) == torch.is_tensor(value) else value
        return state

    @contextmanager
    def _conditions(self, number: int, patches: Sequence[Patch]) -> Iterator[None]:
        assert self._target
        reference, own_patches = self._rounds[number]
        is_first = number == 0 or own_patches != self._rounds[number - 1].patches
        if is_first or not self.compiler.reads_state_anew(self.options):
            self.compiler.forget()
        with ExitStack() as stack:
            if patches or self._target.patches:
                stack.enter_context(self.compiler.without_caches())
            stack.enter_context(applied([*self._target.patches, *patches, *own_patches]))
            stack.enter_context(torch.set_grad_enabled(reference.plan.gradients))
            stack.enter_context(self.compiler.conditions())
            yield

    def run_compiled(
        self, number: int, patches: Sequence[Patch]
    ) -> tuple[Verdict, tuple[str, int] | None] | None:
        """Compile and call the model for one round. Returns any error, with its line in the model."""
        reference, compiler = self._rounds[number].reference, self.compiler
        subject, plan = reference.subject, reference.plan
        self._run = run = Run(Draws(self._seed))
        place = partial(moved, move=compiler.move) if compiler.move else lambda arguments: arguments
        try:
            with self._conditions(number, patches):
                subject.reset(plan)
                model = subject.moved(compiler.move) if compiler.move else subject.model
                example = place(subject.arguments(plan, 1))
                flattened = set(map(id, tensors_of_call(example.args, example.kwargs)))
                hidden = [path for path, tensor in example.tensors() if id(tensor) not in flattened]
                if hidden and compiler.takes_only_tensors:
                    raise Unsupported(f"it takes only tensors, and torch's pytree cannot reach {hidden[0]}")
                compiled = compiler.compile(model, example.args, example.kwargs, self.options)
                if not compiler.move:
                    subject.reset(plan)  # a tracer has run the model
                recording = Recording(
                    subject, plan, run, partial(self._state, subject, model, compiled), place
                )
                with run.draws.repeating() if reference.run.draws.any else nullcontext():
                    recording.make_calls(compiled)
        except (Exception, SystemExit) as error:
            stage = f"call {run.call}" if run.call else "build"
            verdict = verdict_of_exception(
                error, f"the backward pass of {stage}" if run.is_in_backward else stage
            )
            return verdict, _where_in_the_model(error)
        return None

    def compare(self, number: int) -> Comparison:
        """Judge the run that `run_compiled` has just made."""
        assert self._run
        assert self._target
        with applied(self._target.patches):
            comparison = compare(self._rounds[number].reference, self._run, self.compiler.may_hide_state)
        if self._rounds[-1].patches and not self._rounds[number].patches:  # a later round covers these
            comparison.not_compared = [line for line in comparison.not_compared if not line.endswith(RANDOM)]
        if not comparison.verdict.failed and not self.compiler.has_compiled():
            line = "the compiler, which compiled nothing and left all of the model to eager PyTorch"
            return Comparison(Verdict(Outcome.FALLBACK), not_compared=[line])
        return comparison

    def children(self) -> list[str]:
        """List the submodules that the target calls. Of several alike on like inputs, only one is listed."""
        assert self._target
        kinds: dict[Any, str] = {}
        for part in self._parts_of_the_model(self._target.sizes).values():
            if part.caller == self._target.path:
                shapes = tuple(tensor.shape for _, tensor in part.example.tensors())
                kinds.setdefault((repr(part.module), shapes, _fingerprint(part.module)), part.path)
        return list(kinds.values())

    def cuts(self) -> list[Cut]:
        """List the lines of the target's function. For a layer of torch's, give the line that calls it."""
        assert self._target
        reference, path = self._rounds[0].reference, self._target.path
        name = name_of(path, reference.subject.model)
        called_at = self._parts[path].called_at if self._parts and path in self._parts else None
        return cuts_of(reference.subject, reference.plan, name) or [
            Cut(Place(name, *called_at or ("<torch>", 0)), None)
        ]

    def script_for(self, number: int, comparison: Comparison, stem: str) -> tuple[str | None, str]:
        """Return a script for this round's failure and write its data to STEM.pt, or say why not."""
        reference, patches = self._rounds[number]
        try:
            return write_script(
                reference, self._run, comparison, self.compiler, self.options, bool(patches), stem
            ), ""
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"


def _fingerprint(module: Any) -> str:
    """Return the plain settings of a module and its submodules as text, since `repr` may omit them."""
    settings = (value for each in module.modules() for value in vars(each).values())
    return repr([value for value in settings if isinstance(value, bool | str | tuple)])
