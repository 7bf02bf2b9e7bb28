"""The end of every standalone script: harness/compare.py again, on plain data. Scripts get a copy."""

from itertools import combinations
from typing import Any

import numpy as np


def wrong_values(expected: dict[str, Any], got: Any) -> str | None:
    right, got = expected["values"], np.asarray(got)
    if got.shape != right.shape:
        return f"has the shape {got.shape}, not {right.shape}"
    if got.dtype.name not in (right.dtype.name, expected["dtype"]):
        return f"is {got.dtype}, not {expected['dtype']}"
    got = got.astype(right.dtype)
    same = got == right
    if right.dtype.kind == "f":
        if "bound" in expected:
            with np.errstate(invalid="ignore"):
                same = same | (np.abs(got.astype("float64") - right) <= expected["bound"])
        else:
            same = same & (np.signbit(got) == np.signbit(right))
        same = same | (np.isnan(got) & (np.isnan(right) | expected.get("nan_may_spread", False)))
    return None if same.all() else f"is wrong\nexpected:\n{right}\ngot:\n{got}"


def problems(
    observed: dict[str, Any], outputs: list[dict[str, Any]], buffers: list[dict[str, Any]]
) -> list[str]:
    if len(observed["outputs"]) != len(outputs):
        return [f"got {len(observed['outputs'])} outputs, not {len(outputs)}"]
    found = []
    for expected, got in zip(outputs + buffers, [*observed["outputs"], *observed["buffers"]], strict=True):
        if problem := wrong_values(expected, got):
            found.append(f"{expected['name']} {problem}")
    for expected, dtype in zip(outputs, observed.get("dtypes") or (), strict=False):
        if dtype != expected["dtype"]:
            found.append(f"{expected['name']} is {dtype}, not {expected['dtype']}")
    for expected, strides in zip(outputs, observed.get("strides") or (), strict=False):
        if any(right not in (None, seen) for right, seen in zip(expected["strides"], strides, strict=False)):
            found.append(f"{expected['name']} has the strides {tuple(strides)}, not {expected['strides']}")
    placed = zip(buffers + outputs, observed.get("storages") or (), strict=False)
    for (first, at), (second, other_at) in combinations(
        [p for p in placed if p[0]["storage"] is not None], 2
    ):
        if (first["storage"] == second["storage"]) != (at == other_at):
            must = "must not" if at == other_at else "must"
            found.append(f"{second['name']} {must} share storage with {first['name']}")
    return found


def verify(observed: dict[str, Any], outputs: list[dict[str, Any]], buffers: list[dict[str, Any]]) -> None:
    if found := problems(observed, outputs, buffers):
        raise SystemExit("MISMATCH: " + "\n".join(found))
    print("OK: the results are right")


def verify_refusal(run: Any, buffers: list[Any], rule: str) -> None:
    try:
        run(buffers)
    except Exception as error:
        if type(error).__name__ in ("KernelFault", "BadModule"):  # it was accepted, and then went wrong
            raise
        print(f"OK: refused with {type(error).__name__}: {error}")
    else:
        raise SystemExit(f"MISMATCH: accepted, although {rule}")


def print_versions(recorded: dict[str, str]) -> None:
    import sys

    now = {name: getattr(sys.modules.get(name.replace("-", "_")), "__version__", "?") for name in recorded}
    print("recorded with", recorded, "\nrunning with ", now, flush=True)
