"""Runs Triton kernels on CPU tensors in Triton's own interpreter, and checks what a GPU would not report.

A *program* is one instance of a kernel in the grid. A *lane* is one position in a block of values, such as
the third of `tl.arange(0, 8)`. Importing this package imports Triton.
"""

from stridewise.backends.emulators.triton.faults import Launch
from stridewise.backends.emulators.triton.launching import emulated

__all__ = ["Launch", "emulated"]
