"""Known defects of TVM."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from stridewise.backends.entries import read_topics
from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects import inherited_from_export
from stridewise.backends.tvm.defects import conditions

_CASES = Path(__file__).parent / "cases"
_IMPORTER_CUDA = ("tvm-torch-cuda",)
_IMPORTER = ("tvm-torch", *_IMPORTER_CUDA)
# With A82 cured, the misshapen indices of W1 raise these other errors.
_W1_BEHIND_A82 = (
    Symptom("ValueError", "broadcast_to expects the input shape to have the number of ndim"),
    Symptom("ValueError", "shape mismatch: objects cannot be broadcast", "_broadcast_shape"),
)

# A real GPU has none of the emulator's checks. There a fault gives wrong numbers, or a CUDA error that every
# later call repeats, so that TVM aborts when it frees a tensor.
_WRONG_NUMBERS = (Symptom("values"), Symptom("input contents"))
_STRAY_ACCESS = (Symptom("SIGABRT", ".*cudaErrorIllegalAddress"), *_WRONG_NUMBERS)
_FAULTS_ON_A_GPU = {
    "out-of-bounds read": _STRAY_ACCESS,
    "out-of-bounds write": _STRAY_ACCESS,
    "misaligned access": (Symptom("SIGABRT", ".*cudaErrorMisalignedAddress"),),
    "uninitialised read": _WRONG_NUMBERS,
    "data race": _WRONG_NUMBERS,
}


def _with_faults_on_a_gpu(defect: KnownDefect) -> KnownDefect:
    """Copy a defect's entry, adding the symptoms, such as wrong values, that it has on a real GPU."""
    shown = [on_gpu for symptom in defect.symptoms for on_gpu in _FAULTS_ON_A_GPU.get(symptom.name, ())]
    return replace(defect, gpu_symptoms=[*defect.gpu_symptoms, *dict.fromkeys(shown)])


_OF_THE_COMPILER = ("passes", "operators", "reductions", "schedules", "primitives")
_OWN = read_topics(__name__, *_OF_THE_COMPILER, "indexing", "importer", "promotion", shared=[conditions])
_ENTRIES = {defect.id: _with_faults_on_a_gpu(defect) for defect in _OWN}


def _also_on(backends: tuple[str, ...], id: str, **changes: Any) -> KnownDefect:
    """Copy the entry of the known defect `id` for these `backends`, with the fields in `changes` replaced."""
    return replace(_ENTRIES[id], backends=backends, **changes)


def _adapted(defect: KnownDefect) -> KnownDefect:
    """Copy the entry of a torch.export defect, changed to fit the TVM backends that use torch.export."""
    symptoms = list(defect.symptoms)
    if defect.id == "A14":  # PyTorch trips over the misshapen tensor, but the importer returns it
        symptoms.append(Symptom("shape"))
    if defect.id == "A85":  # TVM refuses the widened result, and can take minutes over the cured one
        symptoms.append(Symptom("TypeError", "SliceScatter op .* data: T.int32, src: T.int64"))
    return replace(
        defect,
        symptoms=symptoms,
        pinned=[case.with_options(return_buffers=True) for case in defect.pinned_cases()],
        twin=[case.with_options(return_buffers=True) for case in defect.twin_cases()],
        hidden_by=[*defect.hidden_by, "W1", "W71", "A75", "A82", "L50", "C2"],
    )


DEFECTS: tuple[KnownDefect, ...] = (
    *_ENTRIES.values(),
    _also_on(_IMPORTER, "L51", pinned=_CASES / "L51-importer.json"),
    _also_on(_IMPORTER_CUDA, "A7", pinned=_CASES / "A7.json"),
    _also_on(("tvm-llvm",), "A50", pinned=_CASES / "A50-remainder.json", emulator_only=False),
    _also_on(("tvm-llvm",), "A310", pinned=[_CASES / "A310.json", _CASES / "A310-producer.json"]),
    _also_on(_IMPORTER_CUDA, "A310", pinned=_CASES / "A310-dlight.json"),
    _also_on(_IMPORTER_CUDA, "C52", pinned=_CASES / "C52-importer.json"),
    _also_on(_IMPORTER_CUDA, "W1", hidden_by=["A82"], symptoms=[*_ENTRIES["W1"].symptoms, *_W1_BEHIND_A82]),
    *map(_adapted, inherited_from_export("A14", backends=_IMPORTER, versions=_ENTRIES["A6"].versions)),
)
