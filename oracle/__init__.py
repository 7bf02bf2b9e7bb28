"""What is right, in NumPy. No framework is imported or called from here."""

from stridewise.oracle.arrays.convolution import conv_transpose_backward
from stridewise.oracle.arrays.windows import fold_backward, tensor_unfold_backward, unfold_backward
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior, UnsupportedOperation
from stridewise.oracle.frontend.functional import (
    avg_pool,
    conv,
    conv_transpose,
    fold,
    layout_transform,
    max_pool,
    unfold,
    zeros_like,
)
from stridewise.oracle.frontend.tensors import Tensor, tensor

__all__ = [
    "InvalidArgument",
    "Tensor",
    "UndefinedBehavior",
    "UnsupportedOperation",
    "avg_pool",
    "conv",
    "conv_transpose",
    "conv_transpose_backward",
    "fold",
    "fold_backward",
    "layout_transform",
    "max_pool",
    "tensor",
    "tensor_unfold_backward",
    "unfold",
    "unfold_backward",
    "zeros_like",
]
