"""Defects of TVM's torch importer."""

from stridewise.backends.known import KnownDefect

DEFECTS: tuple[KnownDefect, ...] = ()
