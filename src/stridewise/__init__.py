"""Reference semantics and a property suite for strided tensor operations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stridewise.case import Case, InvalidCase
from stridewise.case.files import load_case, save_case
from stridewise.oracle.effects import WriteEffect, write_effects
from stridewise.oracle.tracing import trace

__all__ = ["Case", "InvalidCase", "WriteEffect", "load_case", "save_case", "trace", "write_effects"]
