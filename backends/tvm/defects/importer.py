"""Cures for known defects of TVM's PyTorch importer."""

from typing import Any

import numpy as np

from stridewise.backends.patches import wrapping
from stridewise.backends.tvm.defects.indexing import IMPORTER, with_arguments
from stridewise.backends.tvm.lazy import relax


@wrapping(f"{IMPORTER}.create_convert_map")
def convert_tensor_unfold(original: Any, importer: Any) -> Any:
    """Teaches TVM's importer Tensor.unfold, by gathering the elements of each window with `take`."""

    def unfold(node: Any) -> Any:
        tensor, axis, size, step = importer.retrieve_args(node)
        shape = node.meta["val"].shape
        if tensor.ty.ndim == 0:
            return importer.block_builder.emit(relax.op.broadcast_to(tensor, relax.ShapeExpr(list(shape))))
        axis %= tensor.ty.ndim
        positions = np.add.outer(np.arange(shape[axis]) * step, np.arange(size))
        windows = relax.op.take(tensor, relax.const(positions, "int64"), axis)
        others = [other for other in range(len(shape)) if other != axis + 1]
        return importer.block_builder.emit(relax.op.permute_dims(windows, [*others, axis + 1]))

    return {**original(importer), "unfold.default": unfold}


@wrapping(*(f"tvm.relax.op.nn:conv{name}" for name in ("1d", "2d", "3d", "1d_transpose", "2d_transpose")))
def keep_the_dtype_of_convolutions(original: Any, *operands: Any, **attributes: Any) -> Any:
    """Keeps TVM's PyTorch importer from forcing a float32 result on a convolution of another dtype."""
    data = operands[0] if operands else attributes["data"]
    if attributes.get("out_dtype") == "float32" and data.ty.dtype != "float32":
        del attributes["out_dtype"]
    return original(*operands, **attributes)


@wrapping(f"{IMPORTER}._binary_op")
def multiply_by_alpha(original: Any, importer: Any, *operators: Any) -> Any:
    """Multiplies the second operand of add and sub by alpha, in the dtype of the result."""
    convert = original(importer, *operators)

    def convert_scaled(node: Any) -> Any:
        if node.kwargs.get("alpha", 1) == 1:
            return convert(node)
        first, second = importer.retrieve_args(node)
        dtype, alpha = str(node.meta["val"].dtype).removeprefix("torch."), node.kwargs["alpha"]
        factors = [x if isinstance(x, relax.Expr) else relax.const(np.array(x)) for x in (second, alpha)]
        scaled = importer.block_builder.emit(relax.op.multiply(*(relax.op.astype(x, dtype) for x in factors)))
        return convert(with_arguments(importer, node, first, scaled))

    return convert_scaled
