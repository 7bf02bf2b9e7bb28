"""The caller's side of a whole-model check, which has a worker run the model, with or without patches."""

import pickle
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from stridewise.backends import BackendUnavailable
from stridewise.backends.function.importing import import_roots
from stridewise.backends.patches import Patch
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.process import Worker, can_fork
from stridewise.models.whole.comparing import Comparison
from stridewise.models.whole.host import ModelHost, Target

# Building the model and running it eagerly are not under test, and a large model may take long.
_EAGER_TIMES_TIMEOUT = 10


class Trials(Worker):
    """A worker that compiles a model or its submodules on one backend, and compares them with eager."""

    def __init__(self, host: ModelHost) -> None:
        self.host = host
        self._eager_seconds = _EAGER_TIMES_TIMEOUT * host.request.settings.timeout
        roots = [*import_roots(host.request.build), *import_roots(type(host.backend))]
        # A fork has the caller's custom operators and settings, which no pickle carries.
        super().__init__(host, roots, forked=can_fork())
        if self.forked:
            with warnings.catch_warnings(action="ignore"):
                host.compiler.warm_up()

    def ask(self, target: Target, method: str, *arguments: Any) -> Any:
        """Run `target` eagerly in the worker, then a ModelHost method. Return its answer, or None."""
        if isinstance(self.call("prepare", target, seconds=self._eager_seconds), Verdict):
            return None
        answer = self.call(method, *arguments, seconds=self._eager_seconds)
        return None if isinstance(answer, Verdict) else answer

    def run(self, target: Target, *patches: Patch, environ: Mapping[str, str] | None = None) -> Comparison:
        """Compile a model or submodule and compare it with eager, in a new process if `environ` is given."""
        if environ is not None:
            with closing(Worker(self.host, self.import_roots, environ)) as new_process:
                return self._run_on(new_process, target, patches)
        result = self._run_on(self, target, patches)
        if result.verdict.outcome is Outcome.TIMEOUT and self.forked:
            # A tool may be waiting for threads that it had started in the caller, and that a fork lacks.
            with suppress(BackendUnavailable):
                again = self.run(target, *patches, environ={})
                return result if again.eager_failed else again
        return result

    def _run_on(self, worker: Worker, target: Target, patches: Sequence[Patch]) -> Comparison:
        try:
            worker.start()
        except (pickle.PicklingError, TypeError) as error:
            raise BackendUnavailable(f"`build` cannot be sent to a new process: {error}") from error
        rounds = worker.call("prepare", target, seconds=self._eager_seconds)
        if isinstance(rounds, Verdict):
            return Comparison(replace(rounds, stage="eager"))
        not_compared: list[str] = []
        for number in range(rounds):
            result = worker.call("run_compiled", number, patches, seconds=self.host.request.settings.timeout)
            if isinstance(result, Verdict):  # it crashed or hung
                return Comparison(replace(result, stage=""), round=number)
            result = result or worker.call("compare", number, seconds=self._eager_seconds)
            if isinstance(result, Verdict):
                raise BackendUnavailable(f"the worker was lost while it compared: {result}\n{result.detail}")
            assert isinstance(result, Comparison)
            if not result.passed:
                return replace(result, round=number)
            not_compared += result.not_compared
        return Comparison(not_compared=not_compared)
