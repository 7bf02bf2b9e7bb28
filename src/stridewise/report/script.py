"""A standalone script that fails as a Case did."""

import textwrap
from dataclasses import dataclass, field

import numpy as np

from stridewise.backends import Backend, Environment
from stridewise.backends.embedding import helpers_for
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.case.dtypes import Array
from stridewise.case.printing import literal, python_numbers
from stridewise.judging.compare import promised_strides, storage_numbers, tensor_names
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import evaluate
from stridewise.report import verification
from stridewise.verdict import Outcome, Verdict


def _array(values: Array) -> str:
    """NumPy alone has no bfloat16; float32 holds each of its values."""
    dtype = "float32" if values.dtype.name == "bfloat16" else values.dtype.name
    with np.errstate(invalid="ignore"):
        numbers = ", ".join(map(literal, python_numbers(values.ravel())))
    wrapped = textwrap.fill(numbers, 100, subsequent_indent=" " * 8, break_on_hyphens=False)
    return f'np.array([{wrapped}], "{dtype}")' + (f".reshape({values.shape})" if values.ndim != 1 else "")


def _listing(name: str, items: list[str]) -> str:
    return "\n".join([f"{name} = [", *(f"    {item}," for item in items), "]"])


def _expectations(case: Case, backend: Backend) -> tuple[str, str]:
    """Constants that say what is right, and the call that checks them."""
    try:
        expected = evaluate(case)
    except InvalidArgument as broken:
        return f"RULE = {str(broken)!r}", "verify_refusal(run, BUFFERS, RULE)"
    outputs = len(expected.outputs)
    storages = storage_numbers(case, expected)
    tensors = zip(
        tensor_names(case),
        (*(output.array for output in expected.outputs), *expected.buffers),
        tolerances(case, backend.transforms_convolutions),
        storages[len(expected.buffers) :] + storages[: len(expected.buffers)],
        strict=True,
    )
    entries = []
    for position, (name, values, tolerance, storage) in enumerate(tensors):
        fields = [f"name={literal(name)}", f'dtype="{values.dtype.name}"', f"storage={storage}"]
        if position < outputs:
            fields.append(f"strides={promised_strides(expected.outputs[position])}")
        if tolerance.computed:
            fields.append(f"bound={_array(np.asarray(tolerance.bound)) if np.any(tolerance.bound) else 0}")
        if tolerance.nan_may_spread:
            fields.append("nan_may_spread=True")
        entries.append(f"dict({', '.join(fields)},\n         values={_array(values)})")
    constants = f"{_listing('OUTPUTS', entries[:outputs])}\n{_listing('FINAL_BUFFERS', entries[outputs:])}"
    return constants, "verify(run(BUFFERS), OUTPUTS, FINAL_BUFFERS)"


def _script_around(
    case: Case, verdict: Verdict, backend: Backend, environment: Environment, runner: str
) -> str:
    """`runner` is the backend's own part, from Backend.script."""
    constants, check = _expectations(case, backend)
    versions = {"numpy": np.__version__, **environment.versions}
    main = [f"print_versions({versions!r})", check]
    if verdict.outcome is Outcome.TIMEOUT:
        main[1:1] = [
            "import faulthandler",
            f"faulthandler.dump_traceback_later({backend.timeout}, exit=True)",
        ]
    if verdict.symptom == "fallback":
        main.append('assert not run(BUFFERS)["fallbacks"], "a rewrite must not fall back"')
    entry = "\n    ".join(['if __name__ == "__main__":', *main])
    heading = f"{backend.name} on {environment}\n{verdict}\nExits with 0 once the results are right."
    # Comments cannot be ended early by what a backend said, as a docstring could.
    lines = (part for line in heading.splitlines() for part in textwrap.wrap(line, 100))
    comment = "\n".join("# " + "".join(filter(str.isprintable, line)) for line in lines)
    data = _listing("BUFFERS", [_array(buffer.array()) for buffer in case.buffers])
    opening = f"{comment}\n\nfrom itertools import combinations\n\nimport numpy as np\n\n{data}\n{constants}"
    return "\n\n\n".join([opening, runner.strip(), *helpers_for(entry, verification), entry]) + "\n"


@dataclass(frozen=True)
class Script:
    source: str
    companions: dict[str, str] = field(default_factory=dict)  # files that it imports, by file name


def standalone_script(
    case: Case, verdict: Verdict, backend: Backend, environment: Environment, own_part: Reproducer | str
) -> Script:
    """`own_part` is from Backend.reproducer or Backend.script."""
    runner = own_part if isinstance(own_part, str) else own_part.source
    return Script(_script_around(case, verdict, backend, environment, runner))
