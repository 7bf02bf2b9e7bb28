"""Reads the records of known defects from TOML files. docs/development.md lists their keys."""

import tomllib
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from stridewise.backends import predicates
from stridewise.backends.known import KnownDefect, Symptom
from stridewise.case import Case, Step

_FAMILIES = {"W": "windows", "C": "conv_transpose", "L": "layout", "A": "aliasing"}  # by an id's letter


def _function(name: str, modules: Sequence[ModuleType]) -> Any:
    """Return the function that has this name in the modules. Raise if there is none, or more than one."""
    found = {getattr(module, name) for module in modules if hasattr(module, name)}
    if len(found) != 1:
        raise ValueError(f"an entry names the function {name}, which is defined {len(found)} times")
    return found.pop()


def _take_condition(fields: dict[str, Any]) -> Callable[[Case], bool]:
    """Remove keys like `ops` from a defect's TOML table, and return a test that a Case meets them all."""
    ops, dtypes = fields.pop("ops", ()), fields.pop("input_dtypes", ())
    option = fields.pop("option", None)
    tests = [fields.pop("when")] if "when" in fields else []
    if "data" in fields:
        tests.append(predicates.meets_values(*fields.pop("data")))

    def is_listed(step: Step) -> bool:
        return not ops or step.op in ops or f"kind:{step.operation.kind.value}" in ops

    def holds(case: Case) -> bool:
        if ops and not any(map(is_listed, case.steps)):
            return False
        if option and not case.options.get(option):
            return False
        if dtypes:
            events = [event for event in predicates.history(case) if is_listed(event.step)]
            if not any(event.input.dtype in dtypes for event in events):
                return False
        return all(test(case) for test in tests)

    return holds


def _entry(fields: dict[str, Any], folder: Path, modules: Sequence[ModuleType]) -> KnownDefect:
    for key in ("cure", "detour", "when"):
        if key in fields:
            fields[key] = _function(fields[key], modules)
    fields["worth_trying"] = _take_condition(fields)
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


def read_topics(package: str, *topics: str, shared: Sequence[ModuleType] = ()) -> tuple[KnownDefect, ...]:
    """Read the known defects from a package's TOML files: one KnownDefect for each [[defect]] table.

    A topic is a file name without suffix: "x" means x.toml and x.py. Keys at the top of a file apply to all
    its tables. The functions that tables name are looked up in those .py files, `shared` and predicates.py.
    """
    modules = [import_module(f"{package}.{topic}") for topic in topics]
    defects = []
    for module in modules:
        path = Path(str(module.__file__)).with_suffix(".toml")
        common = tomllib.loads(path.read_text(encoding="utf-8"))
        for table in common.pop("defect"):
            defects.append(_entry(common | table, path.parent, [*modules, *shared, predicates]))
    return tuple(defects)
