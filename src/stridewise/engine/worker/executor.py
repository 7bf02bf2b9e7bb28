"""Defines the Executor, which compiles and runs Cases on a backend in this process."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from stridewise.backends import Backend, Environment, Observation
from stridewise.backends.patches import Patch
from stridewise.backends.protocol import AdapterLimit
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.engine.verdict import Attempt, Verdict, plain_text
from stridewise.engine.worker.examples import example_for
from stridewise.engine.worker.failures import verdict_of_exception

# What running a Case gives: the backend's results, or a Verdict if it raised, crashed or hung.
Execution = Observation | Verdict


def _well_formed(observed: object) -> Observation:
    """Convert an Observation to plain arrays and numbers. Raise AdapterLimit if it is malformed."""
    if not isinstance(observed, Observation):
        raise AdapterLimit(f"Backend.run must return an Observation, not {type(observed).__name__}")
    try:
        outputs, buffers = list(map(np.asarray, observed.outputs)), list(map(np.asarray, observed.buffers))
        strides = None if observed.strides is None else [tuple(map(int, s)) for s in observed.strides]
        storages = None if observed.storages is None else list(map(int, observed.storages))
        fallbacks = [plain_text(op) for op in observed.fallbacks]
    except Exception as error:
        raise AdapterLimit(f"Backend.run returned a malformed Observation: {error}") from error
    return Observation(outputs, buffers, strides, storages, fallbacks)


@contextmanager
def applied(patches: Sequence[Patch]) -> Iterator[None]:
    """Patch the framework for the duration of the block. Raise AdapterLimit if a patch cannot be applied."""
    with ExitStack() as stack:
        for patch in patches:
            try:
                stack.enter_context(patch())
            except Exception as error:
                raise AdapterLimit(f"{type(error).__name__}: {error}") from error
        yield


class Executor:
    """Runs Cases on a backend in this process. Its subclass `Worker` does the same in another one."""

    # Whether `execute_ahead` can run several Cases. Here, a run may overwrite the arrays of the last one.
    runs_ahead = False

    def __init__(self, backend: Backend, import_roots: Sequence[str] = ()) -> None:
        """Prepare to run Cases. A new process adds `import_roots` to sys.path to import the backend."""
        self.backend, self.import_roots = backend, import_roots
        # The latest failures whose damage a restart would undo. In this process it undoes none.
        self.failures: deque[Attempt] = deque(maxlen=0)
        self._environment: Environment | None = None
        self._built: tuple[Hashable, Any] = (None, None)

    def start(self) -> Environment:
        self._environment = self._environment or self.backend.start()
        return self._environment

    def _program(self, case: Case, patches: Sequence[Patch]) -> Any:
        """Return the compiled Case. The last compile is reused if its program and patches were the same."""
        key = self.backend.build_key(case)
        if key is None or (key, tuple(patches)) != self._built[0]:
            self.restart()
            self._built = ((key, tuple(patches)), self.backend.build(example_for(case, self.backend)))
        return self._built[1]

    def execute(self, case: Case, patches: Sequence[Patch] = ()) -> Execution:
        self.start()
        stage = "build"
        try:
            with applied(patches):
                program = self._program(case, patches)
                stage = "run"
                return _well_formed(self.backend.run(program, case))
        except (Exception, SystemExit) as error:
            return verdict_of_exception(error, stage)

    def execute_ahead(self, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Execution]:
        """Run the first Case, and return its result in a list. Subclasses may run more of the Cases."""
        return [self.execute(cases[0], patches)]

    def misfit(self, patch: Patch) -> str | None:
        """Return why the patch cannot be applied to this version of the framework, or None if it can."""
        self.start()
        try:
            with applied([patch]):
                return None
        except AdapterLimit as error:
            return plain_text(str(error))

    def script(self, case: Case) -> Reproducer | str | None:
        """Return the backend's code that runs the Case in a standalone script, or None if it has none."""
        example = example_for(case, self.backend)
        reproducer = self.backend.reproducer(case, None if example == case else example)
        return reproducer or self.backend.script(example)

    def impatient(self) -> AbstractContextManager[None]:
        """Return a context manager that shortens the timeout for Cases. Only a Worker has such a timeout."""
        return nullcontext()

    def restart(self) -> None:
        """Discard the state that earlier Cases left in the backend, as far as possible."""
        self._built = (None, None)

    def close(self) -> None:
        self.restart()
