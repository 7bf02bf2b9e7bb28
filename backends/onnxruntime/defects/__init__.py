"""The known defects of torch.onnx.export, of its optimizer and of ONNX Runtime."""

from dataclasses import replace

from stridewise.backends.entries import read_topics
from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects import inherited_from_export, limits

_OWN = read_topics(__name__, "views", "neighbours", "kernels", "optimizer", shared=[limits])


def _adapted(defect: KnownDefect) -> KnownDefect:
    """Adjust the entry of a defect of torch.export to how that defect shows in an export to ONNX."""
    if defect.id == "A1":
        return replace(defect, hidden_by=["A334"])
    if defect.id == "A12":  # the ONNX exporter traces with settings under which another function raises
        return replace(defect, symptoms=[replace(symptom, origin="", file="") for symptom in defect.symptoms])
    if defect.id == "A85":  # a dtype view of the widened int32 has twice as many elements
        widened = Symptom("RuntimeError", r"expand: attempting to expand a dimension of length \d+ -> ")
        return replace(defect, symptoms=[*defect.symptoms, widened], hidden_by=["A330"])
    return defect


DEFECTS = (*_OWN, *map(_adapted, inherited_from_export(backends=("onnxruntime",), versions=_OWN[0].versions)))
