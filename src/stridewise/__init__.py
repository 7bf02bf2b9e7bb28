"""Reference semantics and a property suite for strided tensor operations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stridewise.case import Case, InvalidCase
from stridewise.oracle.loading import load_case, save_case

if TYPE_CHECKING:
    from stridewise.backends.protocol import Unsupported
    from stridewise.checking import Mismatch, assert_matches, check
    from stridewise.checking.schedules import check_schedule
    from stridewise.curing import cured
    from stridewise.diagnosing import Diagnosis, diagnose
    from stridewise.engine.replaying import replay
    from stridewise.engine.verdict import Outcome, Verdict
    from stridewise.models.checking import check_model
    from stridewise.models.functions import trace
    from stridewise.models.tracing import ModelWarning, trace_model
    from stridewise.oracle.analysis.effects import WriteEffect, write_effects

__all__ = [
    "Case",
    "Diagnosis",
    "InvalidCase",
    "Mismatch",
    "ModelWarning",
    "Outcome",
    "Unsupported",
    "Verdict",
    "WriteEffect",
    "assert_matches",
    "check",
    "check_model",
    "check_schedule",
    "cured",
    "diagnose",
    "load_case",
    "replay",
    "save_case",
    "trace",
    "trace_model",
    "write_effects",
]

# Loaded on first use, so that importing the oracle does not load Hypothesis.
_HOMES = {
    **dict.fromkeys(("Mismatch", "assert_matches", "check"), "checking"),
    **dict.fromkeys(("Outcome", "Verdict"), "engine.verdict"),
    **dict.fromkeys(("WriteEffect", "write_effects"), "oracle.analysis.effects"),
    "Unsupported": "backends.protocol",
    "check_schedule": "checking.schedules",
    "cured": "curing",
    "replay": "engine.replaying",
    **dict.fromkeys(("Diagnosis", "diagnose"), "diagnosing"),
    "check_model": "models.checking",
    **dict.fromkeys(("ModelWarning", "trace_model"), "models.tracing"),
    "trace": "models.functions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("oracle", "strategies", "backends", "cuda"):
            return import_module(f"stridewise.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'stridewise' has no attribute {name!r}")
        return getattr(import_module(f"stridewise.{_HOMES[name]}"), name)
