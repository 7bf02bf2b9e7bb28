"""The known defects of the built-in backends."""

from importlib import import_module

from stridewise.backends.known import KnownDefect
from stridewise.backends.protocol import Backend
from stridewise.backends.registry import BUILT_IN

_PACKAGES = dict.fromkeys(entry.target.partition(".")[0] for entry in BUILT_IN.values())
CATALOGUE: tuple[KnownDefect, ...] = tuple(
    defect
    for package in _PACKAGES
    for defect in import_module(f"stridewise.backends.{package}.defects").DEFECTS
)


def recorded_on(name: str) -> tuple[KnownDefect, ...]:
    """Return the known defects that are recorded for the built-in backend of this name."""
    return tuple(defect for defect in CATALOGUE if name in defect.backends)


def defects_of(backend: Backend) -> tuple[KnownDefect, ...]:
    """Return the defects that a backend lists, then those recorded for it or a backend it inherits from."""
    own = [d for d in backend.known_defects if not d.backends or backend.name in d.backends]
    by_id: dict[str, KnownDefect] = {}
    for name in (backend.name, *backend.inherits_from):
        for defect in recorded_on(name):
            by_id.setdefault(defect.id, defect)
    return (*own, *by_id.values())
