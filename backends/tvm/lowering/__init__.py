"""Turns a Case into Python source that builds a Relax module.

Nothing here imports TVM. The backend executes the very text that a reproducer holds, so the two
cannot drift apart, and a reproducer exists even when building the module kills the process.
"""

from stridewise.backends.tvm.lowering.graph import Inexpressible
from stridewise.backends.tvm.lowering.program import Lowered, Signature, lower, why_inexpressible

__all__ = ["Inexpressible", "Lowered", "Signature", "lower", "why_inexpressible"]
