"""Checks and calls the module that a user's schedule returns. Scripts get copies of these functions."""

from typing import Any

import numpy as np
import tvm
import tvm_ffi

from stridewise.backends.tvm.runtime import BadModule


def as_module(scheduled: Any) -> Any:
    """Turn a Schedule, a PrimFunc or an IRModule into an IRModule whose entry function is called "main"."""
    if isinstance(scheduled, tvm.s_tir.Schedule):
        scheduled = scheduled.mod
    if isinstance(scheduled, tvm.IRModule):
        functions = {variable.name_hint: function for variable, function in scheduled.functions.items()}
        if len(functions) != 1 and "main" not in functions:
            raise TypeError(f"the module needs one function, or one called main; it has {sorted(functions)}")
        if len(functions) > 1:
            return scheduled
        (scheduled,) = functions.values()
    if not isinstance(scheduled, tvm.tirx.PrimFunc):
        raise TypeError(
            "a schedule must return an s_tir.Schedule, a PrimFunc or an IRModule of PrimFuncs, not "
            f"{type(scheduled).__name__}; te.create_prim_func makes a PrimFunc of tensor expressions"
        )
    return tvm.IRModule({"main": scheduled.with_attr("global_symbol", "main")})


def require_bound(function: Any) -> None:
    """Raise if the function writes global memory outside any GPU thread, since the CPU would do that."""
    stages = []

    def skip_threads(statement: Any) -> Any:
        if isinstance(statement, tvm.tirx.For):
            binding = statement.thread_binding
            opens_threads = binding is not None and not binding.thread_tag.startswith("vthread")
        else:
            opens_threads = statement.attr_key in ("thread_extent", "tirx.device_entry")
        return tvm_ffi.WalkResult.SKIP if opens_threads else None

    def note_block(block: Any) -> Any:
        if not isinstance(block.body, tvm.tirx.BufferStore):
            return None
        stages.append(f"the block {block.name_hint}")
        return tvm_ffi.WalkResult.SKIP

    def note_store(store: Any) -> None:
        if store.buffer.scope() == "global":
            stages.append(f"the stage that writes {store.buffer.name}")

    visits = [
        ((tvm.tirx.For, tvm.tirx.AttrStmt), skip_threads),
        (tvm.s_tir.SBlock, note_block),
        (tvm.tirx.BufferStore, note_store),
    ]
    tvm_ffi.structural_walk(function.body, visits, order="pre")
    if names := " or ".join(dict.fromkeys(stages)):
        message = f"no loop is bound to threads around {names}, so it would run on the host"
        raise BadModule("unbound stage", message, function.script())


def new_results(function: Any, operands: int, results: int, device: Any) -> list[Any]:
    """Allocate a tensor for each result parameter of a TIR function, in the declared shape and dtype."""
    if len(function.params) != operands + results or not all(map(tvm.tirx.is_buffer_var, function.params)):
        names = ", ".join(parameter.name for parameter in function.params)
        raise TypeError(
            f"main must take {operands} buffers of operands and {results} of results; it takes {names}"
        )
    tensors = []
    for parameter in list(function.params)[operands:]:
        if not all(isinstance(extent, tvm.tirx.IntImm) for extent in parameter.ty.shape):
            raise TypeError(f"the result {parameter.name} needs a constant shape, not {parameter.ty.shape}")
        shape = [int(extent) for extent in parameter.ty.shape]
        tensor = tvm.runtime.empty(shape, str(parameter.dtype), device)
        # The emulator poisons new memory itself, and a copy would make it count as written.
        if device.device_name != "emulated":
            poison = tensor.numpy()
            poison.reshape(-1).view(np.uint8).fill(0xFF)
            tensor.copyfrom(poison)
        tensors.append(tensor)
    return tensors
