"""What the entries for Relax's operators, passes and schedules share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import Predicate
from stridewise.backends.tvm.lowering import lower
from stridewise.backends.tvm.lowering.graph import Node
from stridewise.case import Case

CUDA = ("tvm-cuda",)
BOTH_TARGETS = ("tvm-llvm", "tvm-cuda")

DIVIDE_BY_ZERO = Symptom("InternalError", r"Check failed: pb->value != 0 \(0 vs\. 0\) : Divide by zero")


def relax_defect(*, id: str, backends: Sequence[str] = CUDA, **fields: Any) -> KnownDefect:
    pinned = Path(__file__).parent / "cases" / f"{id}.json"
    return KnownDefect(id=id, backends=backends, versions={"tvm": ("0.27.0.post1",)}, pinned=pinned, **fields)


def schedule_error(primitive: str) -> Symptom:
    return Symptom(
        "ScheduleError", f"ScheduleError: An error occurred in the schedule primitive '{primitive}'"
    )


@lru_cache(maxsize=4)
def relax_graph(case: Case) -> Mapping[str, Node]:
    """The bindings that the adapter gives TVM; none for a Case that it cannot lower."""
    try:
        return lower(case).nodes
    except Exception:
        return {}


def some_node(test: Callable[[Node], object]) -> Predicate:
    return lambda case: any(map(test, relax_graph(case).values()))


def producers(case: Case, node: Node) -> Iterator[Node]:
    """Every binding on which `node` depends."""
    wanted = set(node.operands)
    for name, earlier in reversed(list(relax_graph(case).items())):
        if name in wanted:
            wanted.update(earlier.operands)
            yield earlier
