"""The worker's side of a whole-model check: it builds the model, and runs it eagerly and compiled."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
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
from stridewise.models.request import Request
from stridewise.models.sizes import Drawn
from stridewise.models.whole.comparing import RANDOM, Comparer, Comparison
from stridewise.models.whole.parts import Cut, Part, cuts_of, parts_of
from stridewise.models.whole.reference import Reference, filled_reference, own_reference
from stridewise.models.whole.runs import ModelRun, Subject
from stridewise.models.whole.script import autocasts, write_script

# Dynamo's errors end with a traceback of the user's code. The groups match its innermost frame.
_FRAME_OF_USER_CODE = re.compile(r'from user code:\n(?:\s+File "(.+)", line (\d+).*\n(?:\s{4}.*\n)*)+')


@dataclass(frozen=True)
class Target:
    """Names the model or submodule to check, by the model's sizes and a path such as `model.encoder`."""

    sizes: Drawn
    path: str = "model"
    patches: tuple[Patch, ...] = ()  # these are on for the eager runs too


class Round(NamedTuple):
    """One comparison of a model: what eager computed from one starting state, for the compiler to match."""

    reference: Reference
    patches: tuple[Patch, ...] = ()  # these make the compiled model draw eager's random numbers


class ModelHost(Backend):
    """Builds, runs and compares a model in a worker, and keeps the results between calls of its methods.

    Call `prepare` first. The other methods work on the model or submodule that it was given.
    """

    def __init__(self, request: Request, backend: Backend, compiler: ModelCompiler) -> None:
        self.name, self.timeout = backend.name, backend.timeout
        self.request, self.backend, self.compiler = request, backend, compiler
        # These settings belong to the caller's thread, so a worker does not inherit them.
        self._threads, self._autocasts = torch.get_num_threads(), autocasts()
        self._autograd = torch.is_grad_enabled()
        self._target = Target({})
        self._rounds: list[Round] = []  # empty unless that target is prepared
        self._whole: Subject | None = None  # at that target's sizes
        self._parts: dict[str, Part] = {}

    def preload(self) -> None:
        warnings.simplefilter("ignore")  # a fork inherits pytest's filters, which may turn them into errors
        self.backend.preload()

    def start(self) -> Environment:
        environment = self.backend.start()
        torch.set_num_threads(self._threads)
        for device, dtype in self._autocasts.items():
            torch.set_autocast_enabled(device, True)
            torch.set_autocast_dtype(device, dtype)
            torch.set_autocast_cache_enabled(False)  # nothing would empty it when a weight changes
        return environment

    def run(self, program: Any, case: Any) -> Any:
        raise TypeError("a ModelHost runs models, and no Cases")

    def _own_reference(self, subject: Subject) -> Reference:
        return own_reference(subject, self.request.calls, self._autograd, self.compiler.has_gradients)

    def _parts_of_the_model(self) -> dict[str, Part]:
        assert self._whole
        self._parts = self._parts or parts_of(self._own_reference(self._whole).run)
        return self._parts

    def prepare(self, target: Target) -> int | Verdict:
        """Run `target` eagerly in one or more rounds, to get expected results. Return how many, or the error.

        A model with random numbers may get each round twice: for the compiler's generator, and for eager's.
        """
        if target == self._target and self._rounds:
            return len(self._rounds)
        try:
            if self._rounds:  # `build` may give the same model again
                self._rounds[0].reference.run.reset()
            if target.sizes != self._target.sizes:
                self._whole, self._parts = None, {}
            self._target, self._rounds = target, []
            self._whole = self._whole or Subject(*self.request.built(target.sizes), self.request.seed)
            subject = self._whole
            if target.path != "model":
                part = self._parts_of_the_model()[target.path]
                subject = Subject(part.module, part.example.args, part.example.kwargs, self.request.seed)
            with applied(target.patches):
                own = self._own_reference(subject)
                filled = filled_reference(own, self.compiler.reads_state_anew(self.request.options))
        except Exception as error:
            return verdict_of_exception(error, "eager")
        self._rounds = [Round(reference) for reference in (own, filled) if reference]
        if own.run.draws.log and (patch := self.compiler.eager_random_numbers):
            self._rounds += [Round(reference, (patch,)) for reference, _ in self._rounds]
        return len(self._rounds)

    def _state(self, subject: Subject, model: Any, compiled: Any) -> dict[str, Any]:
        """Return the model's tensors and numbers. If `compiled` keeps its own copies, return those."""
        state = subject.state(model)
        if isinstance(compiled, torch.nn.Module) and not self.compiler.reads_state_anew(self.request.options):
            for path, value in state.items():
                with suppress(AttributeError, RuntimeError):
                    own = attrgetter(path.removeprefix("model."))(compiled)
                    state[path] = own if torch.is_tensor(own) == torch.is_tensor(value) else value
        return state

    @contextmanager
    def _conditions(self, number: int, patches: Sequence[Patch]) -> Iterator[None]:
        reference, own_patches = self._rounds[number]
        is_first = number == 0 or own_patches != self._rounds[number - 1].patches
        if is_first or not self.compiler.reads_state_anew(self.request.options):
            self.compiler.forget()
        patches = [*self._target.patches, *patches]
        with (
            self.compiler.without_caches() if patches else nullcontext(),
            applied([*patches, *own_patches]),
            torch.set_grad_enabled(reference.run.plan.gradients),
            self.compiler.conditions(),
        ):
            yield

    def run_compiled(self, number: int, patches: Sequence[Patch]) -> Comparison | None:
        """Compile the model and repeat the calls of eager run `number`. Return the error, if any."""
        eager, compiler = self._rounds[number].reference.run, self.compiler
        subject = eager.subject
        self._run = run = ModelRun(subject, eager.plan, compiler.move)
        try:
            with self._conditions(number, patches):
                run.reset()
                model = subject.moved(compiler.move) if compiler.move else subject.model
                example = run.arguments(1)
                flattened = set(map(id, tensors_of_call(example.args, example.kwargs)))
                hidden = [path for path, tensor in example.tensors() if id(tensor) not in flattened]
                if hidden and compiler.takes_only_tensors:
                    raise Unsupported(f"it takes only tensors, and torch's pytree cannot reach {hidden[0]}")
                compiled = compiler.compile(model, example.args, example.kwargs, self.request.options)
                if not compiler.move:
                    run.reset()  # a tracer has run the model
                with run.draws.repeating() if eager.draws.any else nullcontext():
                    run.make_calls(compiled, partial(self._state, subject, model, compiled))
        except (Exception, SystemExit) as error:
            stage = f"call {run.call}" if run.call else "build"
            stage = f"the backward pass of {stage}" if run.is_in_backward else stage
            frame = _FRAME_OF_USER_CODE.search(str(error))
            line = (frame[1], int(frame[2])) if frame else None
            return Comparison(verdict_of_exception(error, stage), line=line)
        return None

    def compare(self, number: int) -> Comparison:
        """Compare the results that `run_compiled` has just recorded with those of eager run `number`."""
        reference, patches = self._rounds[number]
        with applied(self._target.patches):
            result = Comparer(reference, self._run, self.compiler.may_hide_state).first_fault()
        if result.passed and not self.compiler.has_compiled():
            line = "the compiler, which compiled nothing and left all of the model to eager PyTorch"
            return Comparison(Verdict(Outcome.FALLBACK), [line])
        is_covered_later = self._rounds[-1].patches and not patches
        lines = [line for line in result.not_compared if not (is_covered_later and line.endswith(RANDOM))]
        return replace(result, not_compared=[*reference.not_compared, *lines] if result.passed else [])

    def children(self) -> list[str]:
        """List the paths of the submodules that the module under test calls, listing equal ones once."""
        kinds: dict[Any, str] = {}
        for path, part in self._parts_of_the_model().items():
            if part.caller == self._target.path:
                kinds.setdefault(part.kind, path)
        return list(kinds.values())

    def cuts(self) -> list[Cut]:
        """List the source lines that the module under test runs, each with a patch that returns after it."""
        part = self._parts.get(self._target.path)
        return cuts_of(self._rounds[0].reference.run, self._target.path, part.called_at if part else ())

    def save_script(self, failure: Comparison, path: Path) -> tuple[str | None, str]:
        """Write a script for this failure, with its data beside it. Return its text, or else why not."""
        reference, patches = self._rounds[failure.round]
        try:
            script = write_script(reference.run, failure, self.compiler, self.request.options, patches, path)
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"
        return script, ""
