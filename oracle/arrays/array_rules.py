"""The numbered constraints of the array functions: what eager PyTorch refuses, and what it leaves open."""

from stridewise.oracle.errors import Rule

UNFOLD_TYPES = Rule(
    "UNFOLD-1",
    "input is a numeric array, and kernel_size, dilation, padding and stride are each an integer or one "
    "integer for each of 1 to 3 spatial axes (padding may be one pair per axis)",
)
UNFOLD_RANK = Rule("UNFOLD-2", "input has the shape (N, C, *spatial) or (C, *spatial)")
UNFOLD_EMPTY = Rule("UNFOLD-3", "no axis of input is empty, except the batch")
UNFOLD_KERNEL = Rule("UNFOLD-4", "kernel_size is at least 1")
UNFOLD_STRIDE = Rule("UNFOLD-5", "stride is at least 1")
UNFOLD_DILATION = Rule("UNFOLD-6", "dilation is at least 1")
UNFOLD_PADDING = Rule("UNFOLD-7", "padding is not negative")
UNFOLD_FITS = Rule("UNFOLD-8", "the dilated kernel fits into the padded input")

FOLD_TYPES = Rule(
    "FOLD-1",
    "input is a numeric array, and output_size, kernel_size, dilation, padding and stride are each an "
    "integer or one integer for each of 1 to 3 spatial axes (padding may be one pair per axis)",
)
FOLD_RANK = Rule("FOLD-2", "input has the shape (N, rows, blocks) or (rows, blocks)")
FOLD_EMPTY = Rule("FOLD-3", "no axis of input is empty, except the batch")
FOLD_KERNEL = Rule("FOLD-4", "kernel_size is at least 1")
FOLD_STRIDE = Rule("FOLD-5", "stride is at least 1")
FOLD_DILATION = Rule("FOLD-6", "dilation is at least 1")
FOLD_PADDING = Rule("FOLD-7", "padding is not negative")
FOLD_FITS = Rule("FOLD-8", "the dilated kernel fits into the padded output")
FOLD_OUTPUT_SIZE = Rule("FOLD-9", "output_size is at least 1")
FOLD_ROWS = Rule("FOLD-10", "the number of input rows is a multiple of the product of kernel_size")
FOLD_BLOCKS = Rule("FOLD-11", "input has one block for each position of the kernel in the padded output")

CONVT_TYPES = Rule(
    "CONVT-1",
    "input, weight and bias are numeric arrays, groups is an integer, and stride, padding, output_padding "
    "and dilation are each one integer or one per spatial axis (padding may be pairs)",
)
CONVT_RANK = Rule(
    "CONVT-2",
    "weight has the shape (C_in, C_out / groups, *kernel) with 1 to 3 kernel axes, and input has as many "
    "axes as weight or, unbatched, one fewer",
)
CONVT_EMPTY = Rule("CONVT-3", "no spatial axis of input is empty")
CONVT_WEIGHT = Rule("CONVT-4", "no axis of weight is empty")
CONVT_STRIDE = Rule("CONVT-5", "stride is at least 1")
CONVT_DILATION = Rule("CONVT-6", "dilation is at least 1")
CONVT_PADDING = Rule("CONVT-7", "padding is not negative")
CONVT_GROUPS = Rule("CONVT-8", "groups is at least 1 and divides weight.shape[0]")
CONVT_CHANNELS = Rule("CONVT-9", "input has weight.shape[0] channels")
CONVT_BIAS = Rule("CONVT-10", "bias, if given, has the shape (weight.shape[1] * groups,)")
CONVT_DTYPE = Rule("CONVT-11", "input and weight have the same dtype, which is not bool")
CONVT_OUTPUT_PADDING = Rule("CONVT-12", "0 <= output_padding < max(stride, dilation) on every axis")
CONVT_OUTPUT_SIZE = Rule("CONVT-13", "padding removes no more than the whole output on any axis")

CONV_TYPES = Rule(
    "CONV-1",
    "input, weight and bias are numeric arrays, groups is an integer, and stride, padding and dilation are "
    "each one integer or one per spatial axis (padding may be pairs)",
)
CONV_RANK = Rule(
    "CONV-2",
    "weight has the shape (C_out, C_in / groups, *kernel) with 1 to 3 kernel axes, and input has as many "
    "axes as weight or, unbatched, one fewer",
)
CONV_EMPTY = Rule("CONV-3", "no spatial axis of input is empty")
CONV_WEIGHT = Rule("CONV-4", "no axis of weight is empty")
CONV_STRIDE = Rule("CONV-5", "stride is at least 1")
CONV_DILATION = Rule("CONV-6", "dilation is at least 1")
CONV_PADDING = Rule("CONV-7", "padding is not negative")
CONV_GROUPS = Rule("CONV-8", "groups is at least 1 and divides weight.shape[0]")
CONV_CHANNELS = Rule("CONV-9", "input has weight.shape[1] * groups channels")
CONV_BIAS = Rule("CONV-10", "bias, if given, has the shape (weight.shape[0],)")
CONV_DTYPE = Rule("CONV-11", "input and weight have the same dtype, which is not bool")
CONV_FITS = Rule("CONV-12", "the dilated kernel fits into the padded input")

POOL_TYPES = Rule(
    "POOL-1",
    "input is an array of integers or floats, the flags are bools, and kernel_size, stride, padding and "
    "dilation are each one integer or one for each of 1 to 3 spatial axes (padding may be pairs)",
)
POOL_RANK = Rule("POOL-2", "input has the shape (N, C, *spatial) or (C, *spatial)")
POOL_EMPTY = Rule("POOL-3", "no axis of input is empty, except the batch")
POOL_KERNEL = Rule("POOL-4", "kernel_size is at least 1")
POOL_STRIDE = Rule("POOL-5", "stride is at least 1")
POOL_DILATION = Rule("POOL-6", "dilation is at least 1")
POOL_PADDING = Rule("POOL-7", "padding is not negative")
POOL_HALF_KERNEL = Rule("POOL-8", "padding is at most half of kernel_size")
POOL_FITS = Rule(
    "POOL-9",
    "the dilated kernel fits into the padded input or, with ceil_mode, overhangs it by less than the stride",
)
POOL_AVERAGE_3D = Rule("POOL-10", "the kernel of a 3-D average pool fits into the unpadded input")

LAYOUT_TYPES = Rule("LAYOUT-1", "input is a numeric array, and pad_value is a number that its dtype can hold")
LAYOUT_SYNTAX = Rule(
    "LAYOUT-2",
    "src and dst are strings of distinct capital letters, with at most one block such as 4c for each letter",
)
LAYOUT_AXES = Rule("LAYOUT-3", "src and dst have the same capital letters")
LAYOUT_RANK = Rule("LAYOUT-4", "input has one axis for each capital letter and each block of src")
LAYOUT_BLOCK = Rule("LAYOUT-5", "the extent of each block axis of input is the factor that src gives it")

GRAD_OUTPUT = Rule(
    "GRAD-1",
    "grad_output has the shape of the forward result, and its dtype unless both are floating-point",
)
GRAD_TENSOR_UNFOLD = Rule(
    "GRAD-2",
    "for Tensor.unfold, input_shape is a shape, dimension is one of its axes, size is from 0 to the extent "
    "of that axis, and step is at least 1",
)


def _numbered(prefix: str) -> tuple[Rule, ...]:
    rules = (value for value in globals().values() if isinstance(value, Rule))
    return tuple(rule for rule in rules if rule.number.startswith(f"{prefix}-"))


SECTIONS: dict[str, tuple[Rule, ...]] = {
    "unfold": _numbered("UNFOLD"),
    "fold": _numbered("FOLD"),
    "conv_transpose": _numbered("CONVT"),
    "conv": _numbered("CONV"),
    "max_pool and avg_pool": _numbered("POOL"),
    "layout_transform": _numbered("LAYOUT"),
    "gradients": _numbered("GRAD"),
}

ZERO_EXTENT = "A conv_transpose with an output extent of 0 is accepted or refused by kernel and batch size"
EMPTY_BATCH = (
    "With batch 0, conv and conv_transpose skip the checks that their kernels make: an empty spatial axis, "
    "a dilation of 0, too large an output_padding, and the dtypes"
)
ZERO_CHANNELS = "A conv with no input channels returns no output channels, whatever weight says"
ZERO_DILATION = (
    "oneDNN accepts a conv_transpose with a dilation of 0 on an axis where the kernel or the input has an "
    "extent of 1, and the other kernels refuse it"
)
BIAS_DTYPE = "A bias whose dtype is not the input's is converted by some kernels and refused by others"

UNSPECIFIED: tuple[str, ...] = (ZERO_EXTENT, EMPTY_BATCH, ZERO_CHANNELS, ZERO_DILATION, BIAS_DTYPE)
