"""The caller's side of a whole-model check, which has a worker run the model, with or without patches."""

import pickle
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from stridewise.backends import BackendUnavailable, Environment
from stridewise.backends.function.importing import import_roots
from stridewise.backends.patches import Patch
from stridewise.checking.isolation import can_fork
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.process import Worker
from stridewise.models.whole.comparing import Comparison
from stridewise.models.whole.host import ModelHost, Target

# Building the model and running it eagerly are not under test, and a large model may take long.
_EAGER_TIMES_TIMEOUT = 10


@dataclass(frozen=True)
class TrialResult:
    """What became of one compile of the model, and its calls."""

    comparison: Comparison
    round: int = 0  # the one that failed
    line: tuple[str, int] | None = None  # of the model, if a compiler's error names one

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    @property
    def passed(self) -> bool:
        """Was it compiled, and right?"""
        return self.verdict.outcome is Outcome.PASS

    @property
    def eager_failed(self) -> bool:
        return self.verdict.stage == "eager"

    def fails_like(self, other: "TrialResult") -> bool:
        """Does it fail as the other did? Any two wrong results count as alike, since names differ."""
        if not self.verdict.failed or self.eager_failed:
            return False
        both_wrong = self.verdict.outcome is other.verdict.outcome is Outcome.MISMATCH
        return both_wrong or self.verdict.signature == other.verdict.signature


class Trials:
    """Runs one model, or parts of it, on one backend."""

    def __init__(self, host: ModelHost, build: Any, timeout: float) -> None:
        self.host, self._timeout = host, timeout
        self._roots = [*import_roots(build), *import_roots(type(host.backend))]
        # A fork has the caller's custom operators and settings, which no pickle carries.
        self._is_forked = can_fork()
        if self._is_forked:
            with warnings.catch_warnings(action="ignore"):
                host.compiler.warm_up()
        self._worker = Worker(host, self._roots, forked=self._is_forked)

    @property
    def environment(self) -> Environment:
        return self._start(self._worker)

    def close(self) -> None:
        self._worker.close()

    def misfit(self, patch: Patch) -> str | None:
        return self._worker.misfit(patch)

    def ask(self, target: Target, method: str, *arguments: Any) -> Any:
        """Call a method of the ModelHost on the target. Gives None if that fails in the worker."""
        seconds = _EAGER_TIMES_TIMEOUT * self._timeout
        if isinstance(self._worker.call("prepare", target, seconds=seconds), Verdict):
            return None
        answer = self._worker.call(method, *arguments, seconds=seconds)
        return None if isinstance(answer, Verdict) else answer

    def run(self, target: Target, *patches: Patch, environ: Mapping[str, str] | None = None) -> TrialResult:
        """Compile and compare the target. `environ` is for switches that need a new process."""
        if environ:
            return self._run_in_new_process(target, patches, environ)
        result = self._run_on(self._worker, target, patches)
        if result.verdict.outcome is Outcome.TIMEOUT and self._is_forked:
            # A tool may be waiting for threads that it had started in the caller, and that a fork lacks.
            with suppress(BackendUnavailable):
                again = self._run_in_new_process(target, patches, {})
                return result if again.eager_failed else again
        return result

    def _run_in_new_process(
        self, target: Target, patches: Sequence[Patch], environ: Mapping[str, str]
    ) -> TrialResult:
        with closing(Worker(self.host, self._roots, environ)) as worker:
            return self._run_on(worker, target, patches)

    def _start(self, worker: Worker) -> Environment:
        try:
            return worker.start()
        except (pickle.PicklingError, TypeError) as error:
            raise BackendUnavailable(f"`build` cannot be sent to a new process: {error}") from error

    def _run_on(self, worker: Worker, target: Target, patches: Sequence[Patch]) -> TrialResult:
        self._start(worker)
        patience = _EAGER_TIMES_TIMEOUT * self._timeout
        prepared = worker.call("prepare", target, seconds=patience)
        if isinstance(prepared, Verdict):
            return TrialResult(Comparison(replace(prepared, stage="eager")))
        rounds, not_compared = prepared
        for number in range(rounds):
            if failure := worker.call("run_compiled", number, patches, seconds=self._timeout):
                verdict, line = (
                    (replace(failure, stage=""), None) if isinstance(failure, Verdict) else failure
                )
                return TrialResult(Comparison(verdict), number, line)
            comparison = worker.call("compare", number, seconds=patience)
            if isinstance(comparison, Verdict):
                raise BackendUnavailable(
                    f"the worker was lost while it compared: {comparison}\n{comparison.detail}"
                )
            if comparison.verdict.outcome is not Outcome.PASS:
                return TrialResult(comparison, number)
            not_compared += comparison.not_compared
        return TrialResult(Comparison(not_compared=list(dict.fromkeys(not_compared))))
