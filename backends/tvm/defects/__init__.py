"""Known defects."""

from stridewise.backends.known import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = ()
