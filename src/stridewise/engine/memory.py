"""Keeps what was found out about known defects, for the other processes of a run and for later runs.

Within a run, every answer is shared through a file in the run's own folder. Between runs, only the usual
answer is kept, which is that an entry is right. It is an empty file whose name is the hash of the question
and of the installation, so it cannot be damaged or half written.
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


class Memory:
    """The answers about the known defects of one backend."""

    def __init__(
        self, worker: Executor, name: str, run_folder: str | None = None, *, lasts: bool = True
    ) -> None:
        """`worker` must be a new process for the backend that `name` loads, with no patch of its own.

        Only the answers of a built-in backend outlast the run, since a user's own can change in ways that
        cannot be seen. With `lasts=False`, none do.
        """
        self._worker, self._name, self._run_folder = worker, name, run_folder
        self._lasts = lasts and name in BUILT_IN
        self._variables = relevant_variables()

    @cached_property
    def _installation(self) -> str | None:
        frameworks = [framework.module for framework in BUILT_IN[self._name].frameworks]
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
        """Return the answer that a process of this run has found, if there is one."""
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
        """Return the known answer, or else call `find`. Other processes with this question wait meanwhile."""
        path = self._file_of_run(question)
        with _locked(path):
            answer: Answer[Value] | None = self.of_this_run(question)
            if answer is None:
                answer = self._remembered_or_found(question, find, usual)
                if path:
                    with suppress(OSError):
                        path.write_bytes(cloudpickle.dumps(answer))
            return answer
