"""Holds the helpers that the code generated for TVM calls. Scripts get copies, so they use only TVM."""

import re
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, topi


class BadModule(Exception):
    """Raised if TVM reports success but made a wrong module, such as one for CUDA without a kernel."""

    def __init__(self, symptom: str, message: str, evidence: str) -> None:
        super().__init__(message)
        self.symptom, self.evidence = symptom, evidence


def operator_calls(module: Any) -> list[Any]:
    calls: list[Any] = []
    relax.analysis.post_order_visit(module["main"], calls.append)
    return [call for call in calls if isinstance(call, relax.Call) and isinstance(call.op, tvm.ir.Op)]


def blocks_divide(tensor: Any, layout: str, desired: str) -> bool:
    """Do the block sizes of a layout such as NCHW4c divide the tensor's axes? ConvertLayout needs that."""
    extents: dict[str, int] = {}
    for letter, extent in zip(re.findall("[A-Z]", layout.upper()), tensor.ty.shape.values, strict=True):
        extents[letter] = extents.get(letter, 1) * int(extent)
    return all(extents[letter.upper()] % int(n) == 0 for n, letter in re.findall(r"(\d+)([a-z])", desired))


def require_converted(module: Any, desired_layouts: Any) -> None:
    """Raise if ConvertLayout has left a convolution in another layout than the one that was asked for."""
    for call in operator_calls(module):
        if call.op.name not in desired_layouts:
            continue
        layouts = [str(call.attrs.data_layout), str(call.attrs.kernel_layout)]
        desired = desired_layouts[call.op.name]
        if layouts != desired and all(map(blocks_divide, call.args, layouts, desired)):
            message = f"ConvertLayout left {call.op.name} in {layouts}, not {desired}"
            raise BadModule("not converted", message, module.script())


def legalize_blocked(module: Any) -> Any:
    """Turn each convolution in a layout such as NCHW4c into loops, which TVM does not do by default."""

    def is_blocked(call: Any) -> bool:
        return call.op.name == "relax.nn.conv2d" and bool(re.fullmatch(r"NCHW\d+c", call.attrs.data_layout))

    def legalize(builder: Any, call: Any) -> Any:
        if not is_blocked(call):
            return call
        attrs = call.attrs
        window = (attrs.strides, attrs.padding, attrs.dilation, attrs.data_layout, attrs.out_layout)
        return builder.call_te(topi.nn.conv2d_NCHWc_OIHWo, *call.args, *window, str(call.ty.dtype))

    if not any(map(is_blocked, operator_calls(module))):
        return module
    return relax.transform.LegalizeOps({"relax.nn.conv2d": legalize})(module)


def fuse_operators(module: Any, target: Any) -> Any:
    """Turn a Relax module's operators into loop functions, fuse these, and drop those that only reshape."""
    with target:
        module = relax.transform.RewriteDataflowReshape()(relax.get_pipeline("zero")(module))
    return relax.transform.DeadCodeElimination()(module)


def is_schedulable(function: Any) -> bool:
    """Is this a TIR function made only of simple assignments in loops? A scatter's function is not."""
    if not isinstance(function, tvm.tirx.PrimFunc) or not isinstance(function.body, tvm.s_tir.SBlockRealize):
        return False
    blocks: list[Any] = []
    tvm_ffi.structural_walk(function.body.block.body, (tvm.s_tir.SBlock, blocks.append))
    return bool(blocks) and all(isinstance(block.body, tvm.tirx.BufferStore) for block in blocks)


def as_scheduled(schedule: Any) -> Any:
    """Return the schedule's function, marked so that TVM's pipeline neither schedules nor fuses it again."""
    function = schedule.mod["main"].without_attr("global_symbol")
    return function.with_attr({"tirx.is_scheduled": True, "op_pattern": 8})


def schedule_functions(module: Any, choose: Callable[[Any], Any]) -> dict[str, Any]:
    """Reschedule each loop function of the module in place, by `choose(function)` unless that is None.

    Returns a dict from the name of each replaced function to its schedule.
    """
    schedules = {}
    for variable, function in sorted(module.functions.items(), key=lambda item: item[0].name_hint):
        if is_schedulable(function) and (schedule := choose(function)) is not None:
            schedules[variable.name_hint] = schedule
            module[variable] = as_scheduled(schedule)
    return schedules


def device_functions(lowered: Any) -> Any:
    """Return a module of the GPU kernels that a Relax module's `main` calls, except those with empty results.

    If there are none, the results are inputs, reshapes of them, constants or empty, and need no kernel.
    """
    used: list[Any] = []
    relax.analysis.post_order_visit(lowered["main"], used.append)
    functions = {name: lowered[name] for name in used if isinstance(name, tvm.ir.GlobalVar)}

    def computes(function: Any) -> bool:
        if not isinstance(function, tvm.tirx.PrimFunc) or function.attrs.get("tirx.is_host_func"):
            return False
        result = [parameter.ty for parameter in function.params if tvm.tirx.is_buffer_var(parameter)][-1]
        return not any(isinstance(n, tvm.tirx.IntImm) and n.value == 0 for n in result.shape)

    return tvm.IRModule({name: function for name, function in functions.items() if computes(function)})


def require_kernel(executable: Any, lowered: Any) -> None:
    """Raise if a module that was compiled for CUDA computes something, and yet has no device kernel."""
    due = device_functions(lowered)
    if due.functions and not any(host.imports for host in executable.mod.imports):
        raise BadModule("no kernel", "the module computes, but has no device kernel", due.script())


def require_threads(lowered: Any, target: Any) -> None:
    """Raise if a function is not bound to GPU threads. TVM silently builds such a function as host code."""
    due = device_functions(lowered)
    # VerifyMemory recognises threads only once blocks are lowered, and buffers only before they are flat.
    passes = tvm.s_tir.transform
    opaque = passes.ConvertBlocksToOpaque()(passes.LowerInitBlock()(due))
    threaded = tvm.tirx.transform.BindTarget(target)(passes.LowerOpaqueBlock()(opaque))
    try:
        tvm.tirx.transform.VerifyMemory()(threaded)
    except RuntimeError as error:
        message = " ".join(line.strip() for line in str(error).strip().splitlines()[:2])
        raise BadModule("host access to device memory", message, due.script()) from error
