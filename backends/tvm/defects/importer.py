"""Defects that show on tvm-torch and tvm-torch-cuda."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.tvm.defects import (
    importer_functions,
    importer_indexing,
    importer_inherited,
    importer_writes,
)

DEFECTS: tuple[KnownDefect, ...] = (
    *importer_functions.DEFECTS,
    *importer_indexing.DEFECTS,
    *importer_writes.DEFECTS,
    *importer_inherited.DEFECTS,
)
