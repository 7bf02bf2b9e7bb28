"""Caches whether each known defect is present and its cure works, across processes and across runs.

Within a run, every answer is shared through a file in the run's own folder. Between runs, an answer is kept
only if it confirms the defect's entry. It is then an empty file, named by a hash of the question and of the
installed software, so it cannot be damaged or half written.
"""

import fcntl
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import cloudpickle

from stridewise.backends.emulators.cuda.cache import cache_folder, evict_oldest
from stridewise.backends.registry import BUILT_IN
from stridewise.engine.installation import installation_key, relevant_variables
from stridewise.engine.worker.executor import Executor

_MAX_BYTES = 20 << 20  # an empty file counts as one block, so this keeps about 5,000 answers

Value = TypeVar("Value")


class Answer(NamedTuple, Generic[Value]):
    value: Value
    is_remembered: bool = False  # it comes from an earlier run


@contextmanager
def _locked(path: Path | None) -> Iterator[None]:
    """Hold a lock on the file within the block. If there can be no such file, go on without one."""
    with ExitStack() as stack:
        if path:
            with suppress(OSError):
                fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
        yield


class DefectCache:
    """A cache of whether each known defect of one backend is present, and whether its cure works."""

    def __init__(
        self, worker: Executor, name: str, run_folder: str | None = None, *, lasts: bool = True
    ) -> None:
        """Open the cache for the backend `name`. `worker` must run that backend without any patch.

        Answers are kept for later runs only if `lasts` is true and the backend is built in, since a user's
        own backend can change in ways that cannot be detected.
        """
        self._worker, self._name, self._run_folder = worker, name, run_folder
        self._lasts = lasts and name in BUILT_IN
        self._variables = relevant_variables()

    @cached_property
    def _installation(self) -> str | None:
        frameworks = list(BUILT_IN[self._name].modules)
        return installation_key(frameworks, self._variables)

    def _digest(self, *parts: str) -> str:
        environment = replace(self._worker.start(), max_workers=None)  # that depends on the free memory
        return hashlib.sha256(repr([self._name, environment, *parts]).encode()).hexdigest()

    def _file_of_run(self, question: str) -> Path | None:
        return Path(self._run_folder, f"{self._digest(question)}.pickle") if self._run_folder else None

    def _lasting_file(self, question: str) -> Path | None:
        if not self._lasts or relevant_variables() != self._variables or not self._installation:
            return None
        return cache_folder().with_name("known-defects") / self._digest(self._installation, question)

    def of_this_run(self, question: str) -> Answer[Value] | None:
        """Return the answer to `question` that any process of the current run has cached, or None."""
        if path := self._file_of_run(question):
            # The file is empty or cut short if the process that began to write it was killed.
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                answer: Answer[Value] = pickle.loads(path.read_bytes())
                return answer
        return None

    def _remembered_or_found(self, question: str, find: Callable[[], Value], usual: Value) -> Answer[Value]:
        path = self._lasting_file(question)
        with suppress(OSError):
            if path and path.is_file():
                return Answer(usual, is_remembered=True)
        value = find()
        if path and value == usual:
            with suppress(OSError):  # a cache that is full or read-only is only slower
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch()
                if path.name.startswith("00"):  # listing the folder is slow, so it is seldom done
                    evict_oldest(path.parent, _MAX_BYTES)
        return Answer(value)

    def answer(self, question: str, find: Callable[[], Value], usual: Value) -> Answer[Value]:
        """Return the cached answer to `question`, or call `find` under a lock and cache its result."""
        path = self._file_of_run(question)
        with _locked(path):
            answer: Answer[Value] | None = self.of_this_run(question)
            if answer is None:
                answer = self._remembered_or_found(question, find, usual)
                if path:
                    with suppress(OSError):
                        path.write_bytes(cloudpickle.dumps(answer))
            return answer


Memory = DefectCache  # until its importers are changed
