"""Provides stand-ins for the modules of TVM and torch. Each imports its real module on first use.

The main process reads the known defects and their conditions, but only a worker may import a framework.
"""

import pkgutil
from typing import Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # pickle and inspect look for such names in any object
            raise AttributeError(attribute)
        return getattr(pkgutil.resolve_name(self._name), attribute)


torch, tvm, tvm_ffi = map(_LazyModule, ("torch", "tvm", "tvm_ffi"))
ir, relax, s_tir, sym, te, tirx, topi = (
    _LazyModule(f"tvm.{name}") for name in ("ir", "relax", "s_tir", "sym", "te", "tirx", "topi")
)
