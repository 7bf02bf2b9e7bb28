"""Defects of the compilers."""

from stridewise.backends.known import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = ()
