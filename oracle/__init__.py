"""Computes the right result of each operation in NumPy. It never imports or calls a framework."""

from stridewise.oracle.arrays.convolution import conv_transpose_backward
from stridewise.oracle.arrays.windows import fold_backward, tensor_unfold_backward, unfold_backward
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior, UnsupportedOperation
from stridewise.oracle.frontend.functional import FUNCTIONS, TORCH_FUNCTIONS
from stridewise.oracle.frontend.tensors import Tensor, tensor

__all__ = ["InvalidArgument", "Tensor", "UndefinedBehavior", "UnsupportedOperation", "tensor"]
__all__ += ["conv_transpose_backward", "fold_backward", "tensor_unfold_backward", "unfold_backward"]
__all__ += FUNCTIONS
__all__ += [name for name in TORCH_FUNCTIONS if not name.startswith("_")]
__all__.remove("sum")  # in `from stridewise.oracle import *` it would hide Python's own

# __init__.pyi lists these functions for editors and type checkers.
globals().update(FUNCTIONS | TORCH_FUNCTIONS)


def __dir__() -> list[str]:
    return [*__all__, "sum"]
