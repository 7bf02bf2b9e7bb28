"""Known defects of TVM."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.tvm.defects import codegen, empty, importer, indices, operators, schedules

DEFECTS: tuple[KnownDefect, ...] = (
    *empty.DEFECTS,
    *operators.DEFECTS,
    *schedules.DEFECTS,
    *indices.DEFECTS,
    *codegen.DEFECTS,
    *importer.DEFECTS,
)
