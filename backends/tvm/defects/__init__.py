"""Known defects of TVM."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.tvm.defects import importer

DEFECTS: tuple[KnownDefect, ...] = (*importer.DEFECTS,)
