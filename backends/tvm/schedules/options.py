"""Reads and simplifies the options of a Case that choose its TVM schedule. It does not import TVM."""

from collections.abc import Iterator
from typing import Any

from stridewise.backends.protocol import AdapterLimit
from stridewise.case import Case

# What each number of a primitive stands for. primitives.py has a function of each name.
PRIMITIVES = {
    "split": ("block", "loop", "factor"),
    "fuse": ("block", "loop", "count"),
    "reorder": ("block", "loop", "other"),
    "compute_at": ("block", "loop"),
    "reverse_compute_at": ("block", "loop"),
    "compute_inline": ("kept",),
    "cache_read": ("block", "operand"),
    "cache_write": ("block",),
    "vectorize": ("block", "loop", "lanes"),
}
_SIMPLEST = {"factor": 2, "count": 2, "lanes": 2}  # for the others it is 0

# The modules, beside runtime.py, whose functions `scheduling_statements` calls.
SCHEDULERS = ("tvm.schedules.primitives", "tvm.schedules.candidates")
_FUSING = "module = fuse_operators(module, target)"


def is_scheduled(case: Case) -> bool:
    return "schedule" in case.options or "candidate" in case.options


def _are_integers(values: Any) -> bool:
    return isinstance(values, tuple) and all(type(value) is int for value in values)


def _is_primitive(primitive: Any) -> bool:
    if not (isinstance(primitive, tuple) and primitive and primitive[0] in PRIMITIVES):
        return False
    return _are_integers(primitive[1:]) and len(primitive[1:]) == len(PRIMITIVES[primitive[0]])


def _what_is_malformed(case: Case) -> str | None:
    """Say what is wrong with the option `schedule` or `candidate`, of which the Case has at least one."""
    steps, candidate = case.options.get("schedule"), case.options.get("candidate")
    if "candidate" not in case.options:
        if not (isinstance(steps, tuple) and all(map(_is_primitive, steps))):
            forms = ", ".join(f"({name!r}, {', '.join(roles)})" for name, roles in PRIMITIVES.items())
            return f"the option schedule is a tuple of {forms}, in integers; got {steps!r}"
    elif "schedule" in case.options:
        return "a Case has either the option schedule or the option candidate, not both"
    elif not (_are_integers(candidate) and candidate):
        return f"the option candidate is (sketch, *decisions), in integers; got {candidate!r}"
    return None


def scheduling_statements(case: Case) -> list[str]:
    """Write Python statements that schedule `module` as the Case asks, and store the schedules in a dict."""
    if complaint := _what_is_malformed(case):
        raise AdapterLimit(complaint)
    if "candidate" in case.options:
        sketch, *decisions = case.options["candidate"]
        choice = f"sample_candidate(function, target, {sketch}, {decisions})"
    else:
        choice = f"apply_primitives(function, target, {case.options['schedule']})"
    return [_FUSING, f"schedules = schedule_functions(module, lambda function: {choice})"]


def trace_statements(schedules: dict[str, Any]) -> list[str]:
    """Write Python statements that rebuild these TVM schedules, one call of a primitive at a time."""
    statements = [_FUSING]
    for name, schedule in schedules.items():
        statements.append(f"sch = tvm.s_tir.Schedule(module[name := {name!r}])")
        statements += map(str, schedule.trace.simplified(remove_postproc=False).as_python())
        statements.append("module[name] = as_scheduled(sch)")
    return statements


def _replaced(items: tuple[Any, ...], position: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def _simpler_primitives(steps: tuple[Any, ...]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if len(steps) > 1:
        for position in reversed(range(len(steps))):
            yield f"without the primitive {steps[position]}", _replaced(steps, position)
    for position, step in enumerate(steps):
        for place, role in enumerate(PRIMITIVES[step[0]], start=1):
            number, simplest = step[place], _SIMPLEST.get(role, 0)
            lower = (simplest, number - 1) if number > simplest else (simplest,)
            for simpler in dict.fromkeys(value for value in lower if value != number):
                yield "", _replaced(steps, position, _replaced(step, place, simpler))


def _simpler_candidates(candidate: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield simpler copies of the numbers that pick a tuner's schedule: shorter, or with one set to 0."""
    for length in dict.fromkeys((1, (len(candidate) + 1) // 2, len(candidate) - 1)):
        if 0 < length < len(candidate):
            yield candidate[:length]
    for position, number in enumerate(candidate):
        if number:
            yield _replaced(candidate, position, 0)


def simpler_schedules(case: Case) -> Iterator[tuple[str, Case]]:
    """Yield (phrase, Case) for each copy of the Case whose TVM schedule is simpler by one change.

    The phrase names the change for reports, such as "without the primitive ('cache_write', 0)", or is "".
    """
    if not is_scheduled(case) or _what_is_malformed(case):
        return
    if "candidate" in case.options:
        for candidate in _simpler_candidates(case.options["candidate"]):
            yield "", case.with_options(candidate=candidate)
    else:
        for phrase, steps in _simpler_primitives(case.options["schedule"]):
            yield phrase, case.with_options(schedule=steps)
