"""Applies the schedule in a Case's options, and writes it out as TVM's own calls for a reproducer."""

from typing import Any

from stridewise.backends.protocol import Unsupported
from stridewise.backends.tvm.base import TvmBackend, execute_statements
from stridewise.backends.tvm.schedules.options import (
    FUSING,
    MODULE_HELPERS,
    SCHEDULERS,
    scheduling_statements,
)
from stridewise.backends.tvm.statements import LEGALIZING_BLOCKED
from stridewise.case import Case


def _schedule(backend: TvmBackend, module: Any, case: Case) -> tuple[Any, dict[str, Any]]:
    source = [LEGALIZING_BLOCKED, *scheduling_statements(case)]
    scope = execute_statements(
        source, MODULE_HELPERS, *SCHEDULERS, module=module, target=backend.make_target()
    )
    return scope["module"], scope["schedules"]


def scheduled_module(backend: TvmBackend, module: Any, case: Case) -> Any:
    """Apply the Case's schedule to the module. Raises Unsupported if TVM accepts no part of it."""
    module, schedules = _schedule(backend, module, case)
    if schedules:
        return module
    if "candidate" in case.options:
        raise Unsupported("MetaSchedule gave no candidate for any function")
    raise Unsupported("TVM accepted no primitive of the schedule")


def trace_statements(backend: TvmBackend, module: Any, case: Case) -> list[str]:
    """Write statements that repeat the schedule primitives which TVM accepted, as TVM itself prints them."""
    statements = [FUSING]
    for name, schedule in _schedule(backend, module, case)[1].items():
        statements.append(f"sch = tvm.s_tir.Schedule(module[name := {name!r}])")
        statements += map(str, schedule.trace.simplified(remove_postproc=False).as_python())
        statements.append("module[name] = as_scheduled(sch)")
    return statements
