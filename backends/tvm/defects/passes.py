"""Patches that repair known defects of TVM's lowering passes, and conditions for meeting them."""

from collections.abc import Callable
from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.tvm.lazy import ir, s_tir, tirx, tvm, tvm_ffi
from stridewise.case import Case
from stridewise.oracle.interpreter import Event


def rewriting_before(tir_pass: Any, node_types: Any, rewrite: Callable[[Any], Any]) -> Any:
    """Return a pass that replaces each node of these types by `rewrite(node)`, and then runs `tir_pass`."""

    def transform(function: Any, module: Any, context: Any) -> Any:
        return function.with_body(tvm_ffi.structural_map(function.body, (node_types, rewrite)))

    return tvm.transform.Sequential([tvm.tirx.transform.prim_func_pass(transform, opt_level=0), tir_pass])


@wrapping("tvm.s_tir.transform:LowerCrossThreadReduction")
def keep_a_single_guard(original: Any) -> Any:
    """Rewrites a reduction's guard p as `p and p`, since LowerCrossThreadReduction drops a lone clause."""

    def conjoin(realize: Any) -> Any:
        guard = realize.predicate
        if realize.block.init is None or isinstance(guard, tirx.And | tirx.IntImm):
            return realize
        return s_tir.SBlockRealize(realize.iter_values, tirx.And(guard, guard), realize.block)

    return rewriting_before(original(), s_tir.SBlockRealize, conjoin)


def _hiding_quotients(flatten_buffer: Any, node_types: Any, is_misread: Callable[[Any], bool]) -> Any:
    """Return TVM's FlattenBuffer pass, changed not to simplify `a // b` or `a % b` if `is_misread(a)`.

    Such a term q is rewritten as `q | q`, since TVM does not analyse an index with a bitwise operator.
    """

    def hide(quotient: Any) -> Any:
        return quotient | quotient if is_misread(quotient.a) else quotient

    return rewriting_before(flatten_buffer, node_types, hide)


def parts_of(expression: Any, node_type: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(expression, (node_type, found.append))
    return found


def substituted(expression: Any, values: dict[Any, Any]) -> Any:
    return tvm_ffi.structural_map(expression, (ir.Var, lambda variable: values.get(variable, variable)))


@wrapping("tvm.tirx.transform:FlattenBuffer")
def keep_quotients_of_shifted_remainders(original: Any) -> Any:
    """Keeps TVM from simplifying an index such as (x % 4 + 1) // 2, which it gets wrong."""

    def is_shifted_remainder(dividend: Any) -> bool:
        is_shifted = isinstance(dividend, tirx.Add | tirx.Sub) and isinstance(dividend.b, tirx.IntImm)
        return is_shifted and bool(parts_of(dividend, tirx.FloorMod))

    return _hiding_quotients(original(), (tirx.FloorDiv, tirx.FloorMod), is_shifted_remainder)


@wrapping("tvm.tirx.transform:FlattenBuffer")
def keep_quotients_that_count_down(original: Any) -> Any:
    """Keeps TVM from simplifying an index such as (15 - x) // 4 or (1 - x) % 2, which it gets wrong."""

    def counts_down(dividend: Any) -> bool:
        return any(not isinstance(difference.b, tirx.IntImm) for difference in parts_of(dividend, tirx.Sub))

    return _hiding_quotients(original(), (tirx.FloorDiv, tirx.FloorMod), counts_down)


@wrapping("tvm.s_tir.transform:UnifyThreadBinding")
def launch_nothing_for_no_threads(original: Any) -> Any:
    """Removes each loop of extent 0 before TVM can turn it into a kernel launch."""

    def drop_if_empty(loop: Any) -> Any:
        is_empty = isinstance(loop.extent, tirx.IntImm) and loop.extent.value == 0
        return tirx.Evaluate(0) if is_empty else loop

    return rewriting_before(original(), tirx.For, drop_if_empty)


@wrapping("tvm.tirx.transform:BF16StorageLegalize")
def spell_bfloat16_by_its_bits(original: Any) -> Any:
    """Gives the code generator an infinite or NaN bfloat16 constant as a pattern of bits."""

    def respell(constant: Any) -> Any:
        bits = {"inf": 0x7F80, "-inf": 0xFF80, "nan": 0x7FC0}.get(str(constant.value))
        if bits is None or constant.ty.dtype != "bfloat16":
            return constant
        return tirx.reinterpret("bfloat16", tirx.const(bits, "uint16"))

    return rewriting_before(original(), tirx.FloatImm, respell)


def _selects_nothing(event: Event) -> bool:
    """May the step assign to an empty slice, as `x[2:2] = 1` does?"""
    items = event.step["index"] if event.step.op == "setitem" else ()
    slices = [item for item in items if isinstance(item, slice)]
    return any(not range(extent)[item] for item in slices for extent in event.input.shape)


def _only_pads(event: Event) -> bool:
    """Is the step a conv_transpose whose result is all output_padding, and so empty before it is padded?"""
    step = event.step
    if step.op != "conv_transpose" or step["layout"]:
        return False
    extents = event.results[0].shape[-step.rank :]
    axes = zip(extents, step.per_axis("output_padding"), step["stride"], step.padding_pairs(), strict=True)
    return any(extra >= stride and extent <= extra - after for extent, extra, stride, (_, after) in axes)


def has_empty_tensor(case: Case) -> bool:
    tensors = (tensor for event in history(case) for tensor in (*event.operands.values(), *event.results))
    shapes = [view.shape for view in case.inputs] + [tensor.shape for tensor in tensors]
    has_empty_part = any(_selects_nothing(event) or _only_pads(event) for event in history(case))
    return has_empty_part or any(0 in shape for shape in shapes)


def has_bfloat16(case: Case) -> bool:
    tensors = (tensor for event in history(case) for tensor in (event.input, *event.results))
    return any(tensor.dtype == "bfloat16" for tensor in tensors)


def is_symbolic(case: Case) -> bool:
    return bool(case.options.get("symbolic"))
