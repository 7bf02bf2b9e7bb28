"""Defects of eager kernels."""

from stridewise.backends.known import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = ()
