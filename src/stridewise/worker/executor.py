"""Drives a backend in the current process."""

import traceback
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from stridewise.backends import Backend, Environment, Fault, Observation
from stridewise.backends.protocol import AdapterLimit
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.verdict import ADAPTER_LIMIT, Outcome, Verdict

_MESSAGE_LENGTH = 400
_DETAIL_LENGTH = 4000


class Executor(Protocol):
    backend: Backend
    runs_ahead: bool  # it is worth giving `execute_ahead` more than one Case

    def start(self) -> Environment: ...

    def execute(self, case: Case) -> Observation | Verdict:
        """A Verdict if there is nothing to compare."""

    def execute_ahead(self, cases: Sequence[Case]) -> list[Observation | Verdict]:
        """The results of the first Case, and of as many of the next ones as it pays to run with it."""

    def script(self, case: Case) -> Reproducer | str | None: ...

    def note_failure(self) -> bool:
        """True if it follows another failure, whose damage may have caused it and `restart` would undo."""

    def impatient(self) -> AbstractContextManager[None]:
        """Within it, a Case counts as hung once it takes much longer than those before it did."""

    def restart(self) -> None:
        """Forget what earlier Cases left behind, as far as possible."""

    def close(self) -> None: ...


def _root_cause(error: BaseException) -> BaseException:
    """Compilers wrap the exception that tells what went wrong."""
    for _ in range(10):
        inner = getattr(error, "inner_exception", None)
        if not isinstance(inner, BaseException):
            break
        error = inner
    return error


def verdict_of(error: BaseException, stage: str) -> Verdict:
    if isinstance(error, Fault):
        return Verdict(Outcome.MISMATCH, error.symptom, str(error), detail=error.evidence)
    cause = _root_cause(error)
    frames = traceback.extract_tb(cause.__traceback__)
    return Verdict(
        Outcome.ERROR,
        symptom=ADAPTER_LIMIT if isinstance(error, AdapterLimit) else type(cause).__name__,
        message=" ".join(str(cause).split())[:_MESSAGE_LENGTH],
        stage=stage,
        origin=frames[-1].name if frames else "",
        detail="".join(traceback.format_exception(cause, limit=-6, chain=False))[:_DETAIL_LENGTH],
    )


class LocalExecutor:
    runs_ahead = False  # the next run may overwrite the arrays of this one

    def __init__(self, backend: Backend, on_stage: Callable[[str], object] = lambda stage: None) -> None:
        self.backend = backend
        self._on_stage = on_stage
        self._environment: Environment | None = None
        self._built: tuple[Hashable, Any] = (None, None)

    def start(self) -> Environment:
        self._environment = self._environment or self.backend.start()
        return self._environment

    def execute(self, case: Case) -> Observation | Verdict:
        self.start()
        stage = "build"
        try:
            key = self.backend.build_key(case)
            if key is None or key != self._built[0]:
                self.restart()
                self._built = (key, self.backend.build(case))
            self._on_stage(stage := "run")
            observed = self.backend.run(self._built[1], case)
            if not isinstance(observed, Observation):
                raise AdapterLimit(f"Backend.run must return an Observation, not {type(observed).__name__}")
        except (Exception, SystemExit) as error:
            return verdict_of(error, stage)
        return observed

    def execute_ahead(self, cases: Sequence[Case]) -> list[Observation | Verdict]:
        return [self.execute(cases[0])]

    def script(self, case: Case) -> Reproducer | str | None:
        return self.backend.reproducer(case) or self.backend.script(case)

    def note_failure(self) -> bool:
        return False

    def impatient(self) -> AbstractContextManager[None]:
        return nullcontext()

    def restart(self) -> None:
        self._built = (None, None)

    def close(self) -> None:
        self.restart()
