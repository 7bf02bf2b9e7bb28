"""The Case: a small, frozen tensor program. Data types only; nothing here computes a result."""

from stridewise.case.dtypes import DTYPES, numpy_dtype
from stridewise.case.program import Buffer, Case, Input, Ref, Step
from stridewise.case.validation import InvalidCase

__all__ = ["DTYPES", "Buffer", "Case", "Input", "InvalidCase", "Ref", "Step", "numpy_dtype"]
