"""Defines the Case: a small, frozen tensor program with its data. Nothing here computes a result."""

from stridewise.case.arguments import Ref
from stridewise.case.dtypes import DTYPES, numpy_dtype
from stridewise.case.parts import Buffer, Input, Step
from stridewise.case.program import Case
from stridewise.case.validation import InvalidCase

__all__ = ["DTYPES", "Buffer", "Case", "Input", "InvalidCase", "Ref", "Step", "numpy_dtype"]
