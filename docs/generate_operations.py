"""The pages that restate the table of operations and the oracle's rules. docs/generate.py writes them."""

import importlib
import inspect
import pkgutil
import textwrap
from itertools import chain

from stridewise import oracle
from stridewise.case.operations import OPERATIONS, Kind, Operation, Trait
from stridewise.case.printing import literal
from stridewise.oracle.arrays import FUNCTIONS
from stridewise.oracle.errors import Rule, UndefinedCall

NOTICE = "<!-- Written by docs/generate.py from {}. Edit that, and run it. -->\n"

SPECIFICATION = """\
# Specification

A call is valid if it meets every rule of its operation. Otherwise the oracle raises `InvalidArgument`,
which cites the numbers, and eager PyTorch must refuse it too. [operations.md](operations.md) says what
valid calls compute.

The `invalid` properties break exactly one UNFOLD, FOLD, CONVT or OVERLAP rule at a time. A backend that
accepts such a call, or dies on it, fails. [backends.md](backends.md) says which backend must enforce
which rules.

| basis | means |
|---|---|
| documented | PyTorch's documentation states the constraint, though seldom that a violation raises an error |
| observed | eager PyTorch 2.13 behaves so on the CPU, and its documentation states a part of it at most |
| own | PyTorch has no such operation |
"""

OBSERVED_RESULTS = """
## Results that are only observed

Backends are held to these because eager PyTorch behaves so. Its documentation does not promise them, so a
framework that differs only here differs from eager, and breaks no contract.

| the oracle says | PyTorch's documentation says |
|---|---|
| `reshape` is a view whenever `view` would succeed, and else a copy | \
the same, but that code should not depend on which it gets |
| a write through an expanded or overlapping view sets the addresses that it reaches, \
each once or with one scalar | \
such a write may be incorrect (`expand`) or is undefined (`as_strided`) |
| one scalar assigned through an index with duplicates is stored | undefined (`index_put_`) |
| a clone of a tensor that is not dense keeps the order of its axes in memory | it is contiguous (`clone`) |
| `to(memory_format=...)` returns its input if the strides merely suggest that format | \
only that the result has the format |
| the exact strides of element-wise, flipped and indexed results, and of axes of size 0 or 1 | \
nothing beyond the memory format |
| a scatter keeps its input's strides and offset | only that it has fresh storage |
| `unfold` takes an unbatched image | only 4-D inputs are supported |
| `unfold` and `fold` refuse a size given as a tuple of one | it is repeated for each axis |
| `max_pool` gives NaN for a window that holds one, and else the first of equal elements | nothing |
| `avg_pool` of integers divides towards zero | nothing |
"""

REFERENCE = """\
# Operations

Every `op` that a [Step](cases.md) may name, for the author of a backend. Each takes the tensor `input`
first, and `step[name]` gives an argument or its default. A tensor argument is a `Ref`; an axis may count
from the end. An index is a tuple of integers, slices, None and `...`, and unless it is basic also of
`Ref`s and of tuples that list positions. [specification.md](specification.md) says which calls are valid.

Code can ask the same table: `stridewise.case.operations.OPERATIONS[op]`, `step.operation.kind`,
`step.has(Trait.SUMS)`.
"""

KINDS = {
    Kind.VIEW: ("Views", "The result shares the storage of `input`, unless the trait is MAY_COPY."),
    Kind.COPY: ("Copies", "The result has a storage of its own."),
    Kind.FUNCTION: (
        "Functions",
        "The result has a storage of its own. The number of spatial axes, `step.rank`, is the length of a "
        "convolution's\n`stride`, and else of `kernel_size`. An adaptive pool has as many as its "
        "`output_size`.\n`layout` and `kernel_layout` say how operands "
        "and result are arranged;\nNone is PyTorch's order.",
    ),
    Kind.WRITE: ("Writes", "They change the elements of `input`, and have no result."),
    Kind.METADATA: ("Metadata writes", "They change the shape and strides of `input`, and have no result."),
}


# The sections of the rules, by the word with which their numbers begin.
TITLES = {
    "UNFOLD": "unfold",
    "FOLD": "fold",
    "CONVT": "conv_transpose",
    "CONV": "conv",
    "POOL": "max_pool and avg_pool",
    "ADAPTIVE": "adaptive_max_pool and adaptive_avg_pool",
    "LAYOUT": "layout_transform",
    "SHUFFLE": "pixel_shuffle and pixel_unshuffle",
    "GRAD": "gradients",
    "VIEW": "Views",
    "INDEX": "Indexing",
    "ELEMENT": "Element-wise operations and scatters",
    "WRITE": "Writes",
    "JOIN": "Joins, rolls and repeats",
    "PAD": "pad",
    "POSITION": "Gathers, scatters and the index_ operations",
    "CREATE": "New tensors",
    "NEIGHBOUR": "Reductions and matmul",
    "OVERLAP": "Overlap in a write",
    "UPSTREAM": "The upstream gradient of a Case",
}


def _sections() -> dict[str, list[Rule]]:
    sections = {title: [] for title in TITLES.values()}
    for rule in sorted(chain(*Rule.__subclasses__()), key=lambda rule: int(rule.number.partition("-")[2])):
        sections[TITLES[rule.number.partition("-")[0]]].append(rule)
    return sections


def _undefined_calls() -> list[UndefinedCall]:
    found = []
    for module in pkgutil.walk_packages(oracle.__path__, "stridewise.oracle."):
        values = vars(importlib.import_module(module.name)).values()
        found += [value for value in values if isinstance(value, UndefinedCall)]
    return list(dict.fromkeys(found))


def specification() -> str:
    lines = [NOTICE.format("the rules in oracle/") + SPECIFICATION.rstrip()]
    for title, section in _sections().items():
        lines += ["", f"## {title}", "", "| rule | requires that | basis |", "|---|---|---|"]
        lines += [f"| {rule.number} | {rule.text} | {rule.basis} |" for rule in section]
    lines += [OBSERVED_RESULTS, "## Not judged", ""]
    lines += ["In these cases the oracle raises `UndefinedBehavior`, and no backend is compared.", ""]
    lines += [f"- {call.text}" for call in _undefined_calls()]
    return "\n".join(lines) + "\n"


def _row(operation: Operation) -> str:
    arguments = [
        f"`{name}{'' if argument.required else '=' + literal(argument.default)}`: {argument.description}"
        for name, argument in operation.signature.items()
        if name != "input"
    ]
    meaning = operation.meaning
    if operation.syntax:
        meaning += f" Spelled `{operation.syntax.replace('{', '').replace('}', '')}`."
    elif operation.torch_name != operation.name:
        meaning += f" Spelled `Tensor.{operation.torch_name}`."
    traits = ", ".join(trait.name for trait in Trait if operation.has(trait))
    return f"| `{operation.name}` | {'<br>'.join(arguments)} | {meaning} | {traits} |"


def _formula(function: object) -> str:
    """The indented lines of the function's docstring."""
    lines = [line for line in (inspect.getdoc(function) or "").splitlines() if line.startswith(" ")]
    return textwrap.dedent("\n".join(lines))


def operations() -> str:
    lines = [NOTICE.format("src/stridewise/case/operations.py and oracle/arrays/") + REFERENCE.rstrip()]
    for kind, (title, introduction) in KINDS.items():
        lines += ["", f"## {title}", "", f"`Kind.{kind.name}`. {introduction}", ""]
        lines += ["| op | further arguments | meaning | traits |", "|---|---|---|---|"]
        lines += [_row(operation) for operation in OPERATIONS.values() if operation.kind is kind]
    lines += ["", "## Formulas", ""]
    lines += ["A tap `k` and a position `p` have one index for each spatial axis. Indices in parentheses are"]
    lines += ["flattened into one, in row-major order.", "", "```text"]
    for name, function in FUNCTIONS.items():
        lines += [f"{name}:", textwrap.indent(_formula(function), "  ")]
    lines += ["```", "", "## Traits", "", "| trait | the operation |", "|---|---|"]
    lines += [f"| {trait.name} | {trait.value} |" for trait in Trait]
    return "\n".join(lines) + "\n"


PAGES = {"specification.md": specification, "operations.md": operations}
