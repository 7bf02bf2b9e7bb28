"""The checks that conv and conv_transpose share, and the calls whose outcome PyTorch leaves undefined."""

from typing import Any

from stridewise.oracle.arrays.arguments import MAX_RANK, Checks
from stridewise.oracle.arrays.sliding import Ints, Window
from stridewise.oracle.errors import Rule, UndefinedCall

ZERO_EXTENT = UndefinedCall(
    "a conv_transpose has an output extent of 0, which is accepted or refused by kernel and batch size"
)
EMPTY_BATCH = UndefinedCall(
    "with batch 0, conv and conv_transpose skip the checks that their kernels make: an empty spatial axis, a "
    "dilation of 0, too large an output_padding, and the dtypes"
)
ZERO_CHANNELS = UndefinedCall(
    "a conv with no input channels returns no output channels, whatever weight says"
)
ZERO_DILATION = UndefinedCall(
    "oneDNN accepts a conv_transpose with a dilation of 0 on an axis where the kernel or the input has an "
    "extent of 1, and the other kernels refuse it"
)
BIAS_DTYPE = UndefinedCall(
    "a bias whose dtype is not the input's is converted by some kernels and refused by others"
)


class Convolution:
    """Holds and checks the arguments of a conv or conv_transpose. An invalid argument is kept as None or ().

    The caller adds the checks that only its operation needs, then calls `finish` to raise if any failed.
    """

    def __init__(
        self,
        rules: type[Rule],
        input: object,
        weight: object,
        bias: object,
        stride: object,
        padding: object,
        dilation: object,
        groups: object,
    ) -> None:
        self.rules, self.padding = rules, padding
        self.transposed = "OUTPUT_PADDING" in rules.__members__  # only conv_transpose has that rule
        self.checks = checks = Checks(rules["TYPES"], broadcast=True)
        self.input: Any = checks.array("input", input)
        self.weight: Any = checks.array("weight", weight)
        self.bias = None if bias is None else checks.array("bias", bias)
        self.groups: Any = checks.integer("groups", groups)
        if self.groups is not None and not checks.require(rules["GROUPS"], self.groups >= 1, groups=groups):
            self.groups = None
        self.rank = self.out_channels = 0
        self.kernel: Ints = ()
        self.extents: Ints = ()
        self.skips_kernel = False
        if self.weight is not None:
            shape = self.weight.shape
            if checks.require(rules["RANK"], 1 <= len(shape) - 2 <= MAX_RANK, weight_shape=shape):
                self.rank = len(shape) - 2
                self._check_shapes(shape)
        self._check_dtypes()
        strides = checks.positive(rules["STRIDE"], "stride", stride, self.rank)
        self.window = Window(
            self.kernel, strides, self._dilation(dilation), checks.padding(padding, self.rank)
        )

    def require_of_kernel(self, rule: Rule, holds: object, **values: object) -> bool:
        """Note `rule` as broken if `holds` is false, unless the input has no samples or channels.

        PyTorch skips the computation for such an input, and this check with it. If `holds` is false, the call
        then counts as undefined, and not as invalid.
        """
        if self.skips_kernel:
            return self.checks.specified(EMPTY_BATCH, holds, **values)
        return self.checks.require(rule, holds, **values)

    def finish(self, output_size: Ints) -> None:
        """Raise if a check failed. Else set `result_shape` to the batch, the channels and `output_size`."""
        self.checks.finish()
        self.result_shape = (*self.input.shape[: -self.rank - 1], self.out_channels, *output_size)

    def _check_shapes(self, weight: Ints) -> None:
        checks, rules, groups = self.checks, self.rules, self.groups
        shape = None if self.input is None else self.input.shape
        ranks_agree = shape is None or len(weight) - len(shape) in (0, 1)
        if not checks.require(rules["RANK"], ranks_agree, input_shape=shape, weight_shape=weight):
            shape = None
        channels = None if shape is None else shape[-self.rank - 1]
        if not self.transposed and channels == weight[1] == 0 and weight[0]:
            checks.specified(ZERO_CHANNELS, False, input_shape=shape, weight_shape=weight)
        else:
            checks.require(rules["WEIGHT"], 0 not in weight, weight_shape=weight)
        self.kernel = () if 0 in weight[2:] else weight[2:]
        divides = not groups or weight[0] % groups == 0
        if not checks.require(rules["GROUPS"], divides, groups=groups, weight_shape=weight):
            groups = None
        # A channel count is 0 where it cannot be known.
        first, second = weight[0], weight[1] * (groups or 0)
        in_channels, self.out_channels = (first, second) if self.transposed else (second, first)
        if self.bias is not None and self.out_channels:
            given, expected = self.bias.shape, (self.out_channels,)
            checks.require(rules["BIAS"], given == expected, bias_shape=given, expected=expected)
        if shape is None:
            return
        if in_channels:
            checks.require(
                rules["CHANNELS"], channels == in_channels, channels=channels, expected=in_channels
            )
        self.skips_kernel = 0 in shape[: -self.rank]
        if self.require_of_kernel(rules["EMPTY"], 0 not in shape[-self.rank :], input_shape=shape):
            self.extents = shape[-self.rank :]

    def _check_dtypes(self) -> None:
        if self.input is None:
            return
        dtype = self.input.dtype
        if self.weight is not None:
            alike = self.weight.dtype == dtype and dtype.kind != "b"
            self.require_of_kernel(
                self.rules["DTYPE"], alike, input_dtype=dtype, weight_dtype=self.weight.dtype
            )
        if self.bias is not None:
            alike = self.bias.dtype == dtype
            self.checks.specified(BIAS_DTYPE, alike, input_dtype=dtype, bias_dtype=self.bias.dtype)

    def _dilation(self, value: object) -> Ints:
        rule, dilation = self.rules["DILATION"], self.checks.per_axis("dilation", value, self.rank)
        if not dilation or min(dilation) >= 1:
            return dilation
        axes = zip(dilation, self.kernel, self.extents or self.kernel, strict=True)
        if min(dilation) < 0:
            self.checks.require(rule, False, dilation=dilation)
        elif self.transposed and self.kernel and all(d or 1 in (k, n) for d, k, n in axes):
            self.checks.specified(ZERO_DILATION, False, dilation=dilation, kernel_size=self.kernel)
        else:
            self.require_of_kernel(rule, False, dilation=dilation)
        return ()
