"""Runs single Cases for `replay`, `diagnose` and the like, and keeps the workers alive between calls."""

import atexit

import cloudpickle

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.engine.memory import DefectCache
from stridewise.engine.referee import Referee
from stridewise.engine.verdict import Verdict
from stridewise.engine.worker.process import Worker

_KEPT_WORKERS = 4  # each holds a framework in memory
# By a backend's name or its object's id: the pickle of the object that the worker got, and the referee.
_referees: dict[str | int, tuple[bytes, Referee]] = {}


@atexit.register
def _close_workers(kept: int = 0) -> None:
    while len(_referees) > kept:
        _, oldest = _referees.pop(next(iter(_referees)))
        oldest.executor.close()


def referee_for(backend: str | Backend) -> Referee:
    """Return a cached Referee for the backend, or a new one if the Backend object has changed since.

    A worker holds a copy of a Backend object, so it is replaced once that object has changed.
    """
    key, state = (backend, b"") if isinstance(backend, str) else (id(backend), cloudpickle.dumps(backend))
    if key in _referees and _referees[key][0] != state:
        _referees.pop(key)[1].executor.close()
    if key not in _referees:
        worker = Worker(load_backend(backend) if isinstance(backend, str) else backend)
        cache = DefectCache(worker, backend) if isinstance(backend, str) else None
        _referees[key] = state, Referee.of(worker, defects_of(worker.backend), cache)
        _close_workers(kept=_KEPT_WORKERS)
    return _referees[key][1]


def replay(case: Case, backend: str | Backend = "torch") -> Verdict:
    """Run one Case on a backend and return its verdict. Known defects excuse nothing. Workers are reused."""
    validate(case)
    return Referee.of(referee_for(backend).executor).run(case).verdict
