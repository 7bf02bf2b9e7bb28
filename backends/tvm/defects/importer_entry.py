"""What the entries for TVM's PyTorch importer share."""

from functools import partial
from pathlib import Path

from stridewise.backends.known import KnownDefect, Symptom

CASES = Path(__file__).parent / "cases"
LLVM = ("tvm-torch",)
CUDA = ("tvm-torch-cuda",)
BACKENDS = (*LLVM, *CUDA)
VERSIONS = {"tvm": ("0.27.0.post1",), "torch": ("2.13.0",)}

# A returned buffer is judged as an input's contents.
WRONG_ELEMENTS = (Symptom("values"), Symptom("input contents"))

importer_defect = partial(KnownDefect, backends=BACKENDS, versions=VERSIONS)


def no_converter(*targets: str) -> Symptom:
    """The importer lists every missing op of a graph, in any order."""
    names = "|".join(target.replace(".", r"\.") for target in targets)
    return Symptom(
        "AssertionError", rf"Unsupported function types \[.*'({names})'", "_check_unsupported_func_type"
    )
