"""The known defects of torch.onnx.export, of its optimizer and of ONNX Runtime."""

from dataclasses import replace

from stridewise.backends.entries import read_topics
from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.onnxruntime.defects import kernels, neighbours, optimizer, views
from stridewise.backends.torch.defects import A11_ON_PLAIN_INPUTS, EXPORT_DEFECTS, limits

_OWN = read_topics(views, neighbours, kernels, optimizer, shared=[limits])
# The defects of torch.export that show on this backend. The others need gradients, strided arguments, a call
# of the exported module or an untranslated operator.
_FROM_EXPORT = ("A1", "A10", "A11", "A12", "A13", "A84", "A85", "A92", "L94")
_HIDDEN_BY = {"A1": ["A334"], "A85": ["A330"]}


def _inherited(defect: KnownDefect) -> KnownDefect:
    if defect.id == "A11":
        defect = replace(defect, pinned=A11_ON_PLAIN_INPUTS)
    if defect.id == "A12":
        # The ONNX exporter traces with settings under which another function raises, and has no dtype views.
        symptoms = [replace(symptom, origin="", file="") for symptom in defect.symptoms]
        pinned = [case for case in defect.pinned_cases() if not views.needs_a_missing_view(case)]
        defect = replace(defect, symptoms=symptoms, pinned=pinned)
    if defect.id == "A85":
        # Once cured, such a Case is often refused again, for a dtype view or for Where on bools. It is then
        # excused only if A85 has a signature. A dtype view of the widened int32 has twice as many elements.
        widened = Symptom("RuntimeError", r"expand: attempting to expand a dimension of length \d+ -> ")
        defect = replace(defect, symptoms=[*defect.symptoms, widened], applies=defect.worth_trying)
    hidden_by = _HIDDEN_BY.get(defect.id, [])
    return replace(defect, backends=("onnxruntime",), versions=_OWN[0].versions, hidden_by=hidden_by)


DEFECTS = (*_OWN, *(_inherited(defect) for defect in EXPORT_DEFECTS if defect.id in _FROM_EXPORT))
