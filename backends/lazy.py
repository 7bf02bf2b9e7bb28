"""Provides stand-ins for the modules of frameworks. Each imports its real module when it is used.

The main process reads the adapters and the known defects, but only a worker may import a framework.
"""

import pkgutil
from typing import Any


class LazyModule:
    """Stands for the module of this name, or for an object in one, which is named as "module:object"."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        # pickle and inspect look for such names in any object.
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        return getattr(pkgutil.resolve_name(self._name), attribute)


torch, aten, pytree = map(LazyModule, ("torch", "torch:ops.aten", "torch.utils._pytree"))
ir, V = map(LazyModule, ("torch._inductor.ir", "torch._inductor.virtualized:V"))  # V is Inductor's state
proxy_tensor = LazyModule("torch.fx.experimental.proxy_tensor")
symbols, sympy = map(LazyModule, ("torch.fx.experimental.symbolic_shapes", "sympy"))
torch_runtime = LazyModule("stridewise.backends.torch.runtime")
