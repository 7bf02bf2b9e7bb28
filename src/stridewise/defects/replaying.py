"""Runs single Cases, on workers that stay for further calls."""

import atexit

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.defects.referee import Referee
from stridewise.verdict import Verdict
from stridewise.worker.process import Worker

_KEPT_WORKERS = 4  # each holds a framework in memory
_referees: dict[str | Backend, Referee] = {}


@atexit.register
def close_workers() -> None:
    while _referees:
        _referees.popitem()[1].executor.close()


def referee_for(backend: str | Backend) -> Referee:
    """A referee with the backend's known defects, whose worker starts when it is first used."""
    if backend not in _referees:
        loaded = load_backend(backend) if isinstance(backend, str) else backend
        if len(_referees) >= _KEPT_WORKERS:
            _referees.pop(next(iter(_referees))).executor.close()
        _referees[backend] = Referee.of(Worker(loaded), defects_of(loaded))
    return _referees[backend]


def replay(case: Case, backend: str | Backend = "torch") -> Verdict:
    """Run one Case in a worker, which stays for further calls. Known defects are not applied."""
    validate(case)
    return Referee.of(referee_for(backend).executor).run(case).verdict
