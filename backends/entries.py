"""Reads the records of known defects from a TOML file. docs/development.md lists its keys."""

import tomllib
from collections import ChainMap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from stridewise.backends import predicates
from stridewise.backends.known import KnownDefect, Symptom
from stridewise.case import Case

_FAMILIES = {"W": "windows", "C": "conv_transpose", "L": "layout", "A": "aliasing"}  # by an id's letter


def _condition(ops: Sequence[str], *tests: Callable[[Case], bool]) -> Callable[[Case], bool]:
    """Return a function that checks that a Case passes all `tests` and uses one of `ops`, if given."""

    def holds(case: Case) -> bool:
        names = {name for step in case.steps for name in (step.op, f"kind:{step.operation.kind.value}")}
        has_op = not ops or not names.isdisjoint(ops)
        return has_op and all(test(case) for test in tests)

    return holds


def _entry(fields: dict[str, Any], folder: Path, modules: Sequence[ModuleType]) -> KnownDefect:
    for key in ("cure", "detour", "when"):
        if key in fields:
            fields[key] = ChainMap(*map(vars, modules))[fields[key]]
    tests = [fields.pop("when")] if "when" in fields else []
    if "data" in fields:
        tests.append(predicates.meets_values(*fields.pop("data")))
    fields["worth_trying"] = _condition(fields.pop("ops", ()), *tests)
    is_wrong_result = fields["kind"] in ("wrong result", "undefined behaviour")
    if fields.pop("signature", not is_wrong_result):
        if is_wrong_result and not ("cure" in fields or "detour" in fields):
            raise ValueError(f"{fields['id']}: a wrong result needs a cure or a detour to have a signature")
        fields["applies"] = fields["worth_trying"]
    fields["family"] = _FAMILIES[fields["id"][0]]
    for key in ("symptoms", "gpu_symptoms"):
        fields[key] = [Symptom(**symptom) for symptom in fields.get(key, ())]
    own_twin = f"{fields['id']}-twin"
    has_own_twin = (folder / "cases" / f"{own_twin}.json").exists()
    for key, default in (("pinned", [fields["id"]]), ("twin", [own_twin] if has_own_twin else [])):
        fields[key] = [folder / "cases" / f"{name}.json" for name in fields.get(key, default)]
    return KnownDefect(**fields)


def read_entries(path: Path, *modules: ModuleType) -> tuple[KnownDefect, ...]:
    """Return a KnownDefect for each [[defect]] table of a TOML file. Keys above the first hold for all.

    The functions that the tables name are looked up in `modules`, in order, and then in predicates.py.
    """
    shared = tomllib.loads(path.read_text(encoding="utf-8"))
    entries = shared.pop("defect")
    return tuple(_entry({**shared, **entry}, path.parent, (*modules, predicates)) for entry in entries)


def read_topics(*topics: ModuleType, shared: Sequence[ModuleType] = ()) -> tuple[KnownDefect, ...]:
    """Read the TOML file beside each module. It may also name functions of the others, and of `shared`."""
    defects: list[KnownDefect] = []
    for topic in topics:
        defects += read_entries(Path(str(topic.__file__)).with_suffix(".toml"), topic, *topics, *shared)
    return tuple(defects)
