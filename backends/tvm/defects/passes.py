"""Cures for known defects of the compiler passes that TVM runs on loop code (TIR)."""

import functools
from collections.abc import Callable
from typing import Any

from stridewise.backends.patches import Patch, wrapping
from stridewise.backends.tvm.lazy import ir, s_tir, tirx, tvm, tvm_ffi


def before_pass(tir_pass: str, *node_types: str) -> Callable[[Callable[[Any], Any]], Patch]:
    """Return a decorator that makes a cure from a function which rewrites one node of TVM's TIR.

    Just before the pass `tir_pass` runs, each node of these types is replaced by the function's result.
    """

    def decorate(rewrite: Callable[[Any], Any]) -> Patch:
        def transform(function: Any, module: Any, context: Any) -> Any:
            types = tuple(getattr(tirx, name, None) or getattr(s_tir, name) for name in node_types)
            return function.with_body(tvm_ffi.structural_map(function.body, (types, rewrite)))

        @wrapping(tir_pass)
        @functools.wraps(rewrite)
        def make_pass(original: Any, *options: Any) -> Any:
            rewriting = tirx.transform.prim_func_pass(transform, opt_level=0)
            return tvm.transform.Sequential([rewriting, original(*options)])

        return make_pass

    return decorate


def parts_of(expression: Any, node_type: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(expression, (node_type, found.append))
    return found


def substituted(expression: Any, values: dict[Any, Any]) -> Any:
    return tvm_ffi.structural_map(expression, (ir.Var, lambda variable: values.get(variable, variable)))


@before_pass("tvm.s_tir.transform:LowerCrossThreadReduction", "SBlockRealize")
def keep_a_single_guard(realize: Any) -> Any:
    """Rewrites `if p` around a reduction as `if p and p`, since TVM drops a condition that has no `and`."""
    guard = realize.predicate
    if realize.block.init is None or isinstance(guard, tirx.And | tirx.IntImm):
        return realize
    return s_tir.SBlockRealize(realize.iter_values, tirx.And(guard, guard), realize.block)


@before_pass("tvm.tirx.transform:FlattenBuffer", "FloorDiv", "FloorMod")
def keep_quotients_of_shifted_remainders(quotient: Any) -> Any:
    """Keeps TVM from simplifying an index such as (x % 4 + 1) // 2, which it gets wrong."""
    is_shifted = isinstance(quotient.a, tirx.Add | tirx.Sub) and isinstance(quotient.a.b, tirx.IntImm)
    # TVM does not analyse an index with a bitwise operator.
    return quotient | quotient if is_shifted and parts_of(quotient.a, tirx.FloorMod) else quotient


@before_pass("tvm.tirx.transform:FlattenBuffer", "FloorDiv", "FloorMod")
def keep_quotients_that_count_down(quotient: Any) -> Any:
    """Keeps TVM from simplifying an index such as (15 - x) // 4 or (1 - x) % 2, which it gets wrong."""
    subtracted = [difference.b for difference in parts_of(quotient.a, tirx.Sub)]
    # TVM does not analyse an index with a bitwise operator.
    return quotient if all(isinstance(term, tirx.IntImm) for term in subtracted) else quotient | quotient


@before_pass("tvm.s_tir.transform:UnifyThreadBinding", "For")
def launch_nothing_for_no_threads(loop: Any) -> Any:
    """Removes each loop of extent 0 before TVM can turn it into a kernel launch."""
    return tirx.Evaluate(0) if isinstance(loop.extent, tirx.IntImm) and loop.extent.value == 0 else loop


@before_pass("tvm.tirx.transform:BF16StorageLegalize", "FloatImm")
def spell_bfloat16_by_its_bits(constant: Any) -> Any:
    """Writes an infinite or NaN bfloat16 constant as its 16 bits, reinterpreted as a bfloat16."""
    bits = {"inf": 0x7F80, "-inf": 0xFF80, "nan": 0x7FC0}.get(str(constant.value))
    if bits is None or constant.ty.dtype != "bfloat16":
        return constant
    return tirx.reinterpret("bfloat16", tirx.const(bits, "uint16"))
