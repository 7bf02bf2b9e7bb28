"""Runs the CUDA kernels that TVM generates on the CPU, and checks them for bad accesses and data races.

Call ``install()`` once, compile for ``cuda`` as usual, and run inside ``with checked():``.
"""

from stridewise.backends.emulators.cuda.errors import (
    InvalidCuda,
    KernelFault,
    MissingCompiler,
    UnsupportedConstruct,
)

from .hooks import checked, install
from .standalone import standalone_source

__all__ = [
    "InvalidCuda",
    "KernelFault",
    "MissingCompiler",
    "UnsupportedConstruct",
    "checked",
    "install",
    "standalone_source",
]
