"""Changes to a step that work for many operations, because they look only at the names of arguments."""

from collections.abc import Iterator

from stridewise.case import Step
from stridewise.case.operations import Trait


def with_one_tensor_less(step: Step) -> Iterator[Step]:
    """If the step takes a list of tensors, yield versions of the step that each lack one of the tensors."""
    if "others" not in step.arguments or not step["others"]:
        return
    head = "first" if step.has(Trait.OUT) else "input"
    lists = {"others": (step[head], *step["others"])}
    if step.has(Trait.FOR_EACH):  # its other lists have an entry for each tensor too
        lists = {name: value for name, value in step.arguments.items() if isinstance(value, tuple)} | lists
    for dropped in range(len(lists["others"])):
        shorter = {name: items[:dropped] + items[dropped + 1 :] for name, items in lists.items()}
        first, *others = shorter["others"]
        yield step.with_arguments(**{**shorter, head: first, "others": tuple(others)})


def with_extent_replaced(step: Step, old: int, new: int) -> Step:
    """Replace the extent `old` by `new` in the step's `shape` argument, or in the `end` of an arange."""
    changes: dict[str, object] = {}
    if "shape" in step.arguments:
        changes["shape"] = tuple(new if extent == old else extent for extent in step["shape"])
    if step.has(Trait.CREATES) and step.arguments.get("end") == old:
        changes["end"] = new
    return step.with_arguments(**changes)
