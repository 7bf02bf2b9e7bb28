"""Applies chosen schedules to the TIR functions of a Relax module. Scripts get copies of this code."""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax


def fuse_operators(module: Any, target: Any) -> Any:
    """Lower a Relax module's operators to TIR functions, fuse these, and drop those that only reshape."""
    with target:
        module = relax.transform.RewriteDataflowReshape()(relax.get_pipeline("zero")(module))
    return relax.transform.DeadCodeElimination()(module)


def is_schedulable(function: Any) -> bool:
    """Is this a TIR function whose blocks each hold one store? A scatter is not: its block holds loops."""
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
    """Replace each schedulable TIR function by its schedule `choose(function)`, unless that is None.

    Returns a dict from the name of each replaced function to its schedule.
    """
    schedules = {}
    for variable, function in sorted(module.functions.items(), key=lambda item: item[0].name_hint):
        if is_schedulable(function) and (schedule := choose(function)) is not None:
            schedules[variable.name_hint] = schedule
            module[variable] = as_scheduled(schedule)
    return schedules
