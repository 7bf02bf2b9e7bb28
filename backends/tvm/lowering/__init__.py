"""Turns a Case into Python source that builds a Relax module.

Nothing here imports TVM. The backend runs the same source that a failure's script shows, so the two
cannot differ, and a script can be written even when building the module kills the process.
"""

from stridewise.backends.tvm.lowering.program import Lowered, MainSignature, lower, why_inexpressible

__all__ = ["Lowered", "MainSignature", "lower", "why_inexpressible"]
