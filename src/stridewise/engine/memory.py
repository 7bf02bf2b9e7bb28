"""Caches whether each known defect is present and its cure works, across processes and across runs.

A *question* is the cache key of one such check, and its *answer* is the result. A run's processes share
answers through files in its folder. Later runs get only answers that confirm the defect's entry, each as an
empty file, which cannot be half written. Its name is a hash of the question and of the installed software.
"""

import fcntl
import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from stridewise.backends.emulators.cuda.cache import cache_folder, evict_oldest
from stridewise.backends.registry import BUILT_IN
from stridewise.engine.installation import installation_key, relevant_variables
from stridewise.engine.worker.executor import Executor

_MAX_BYTES = 20 << 20  # an empty file counts as one block, so this keeps about 5,000 answers

Value = TypeVar("Value")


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

    def _remembered_or_found(self, question: str, find: Callable[[], Value], usual: Value) -> Value:
        if not self._lasts or relevant_variables() != self._variables or not self._installation:
            return find()
        path = cache_folder().with_name("known-defects") / self._digest(self._installation, question)
        if os.path.isfile(path):
            return usual
        if (value := find()) == usual:
            with suppress(OSError):  # a cache that is full or read-only is only slower
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch()
                if path.name.startswith("00"):  # listing the folder is slow, so it is seldom done
                    evict_oldest(path.parent, _MAX_BYTES)
        return value

    def _file_of_run(self, question: str) -> Path:
        return Path(self._run_folder or "", f"{self._digest(question)}.pickle")

    def of_this_run(self, question: str) -> Any:
        """Return the result that any process of this run has cached under the key `question`, or None."""
        # The file is empty or cut short if the process that began to write it was killed.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._file_of_run(question).read_bytes()) if self._run_folder else None

    def answer(self, question: str, find: Callable[[], Value], usual: Value) -> Value:
        """Return the result cached under the key `question`, or call `find` under a lock and cache that.

        `usual` is the result if the defect's entry is right. Only that result is kept for later runs.
        """
        if not self._run_folder:
            return self._remembered_or_found(question, find, usual)
        path = self._file_of_run(question)
        with ExitStack() as lock:
            with suppress(OSError):
                fcntl.flock(lock.enter_context(path.open("ab")), fcntl.LOCK_EX)
            answer: Value | None = self.of_this_run(question)
            if answer is None:
                answer = self._remembered_or_found(question, find, usual)
                with suppress(OSError):
                    path.write_bytes(cloudpickle.dumps(answer))
            return answer
