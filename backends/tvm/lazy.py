"""Provides stand-ins for TVM's modules, since only a worker may import the real ones."""

from stridewise.backends.lazy import LazyModule

tvm, tvm_ffi = LazyModule("tvm"), LazyModule("tvm_ffi")
ir, relax, s_tir, sym, te, tirx, topi = (
    LazyModule(f"tvm.{name}") for name in ("ir", "relax", "s_tir", "sym", "te", "tirx", "topi")
)
