"""The rules of conv and conv_transpose, applied to one call."""

from typing import NamedTuple

from stridewise.oracle.arrays import array_rules as rules
from stridewise.oracle.arrays.accumulation import Array
from stridewise.oracle.arrays.arguments import MAX_RANK, Checks
from stridewise.oracle.arrays.sliding import Ints, Window
from stridewise.oracle.errors import Rule


class Convolution(NamedTuple):
    """A valid call."""

    input: Array
    weight: Array
    bias: Array | None
    groups: int
    window: Window
    result_shape: Ints


class _SharedRules(NamedTuple):
    types: Rule
    rank: Rule
    empty: Rule
    weight: Rule
    stride: Rule
    dilation: Rule
    padding: Rule
    groups: Rule
    channels: Rule
    bias: Rule
    dtype: Rule


# Both operations number their first rules alike.
_CONV = _SharedRules(*rules.SECTIONS["conv"][: len(_SharedRules._fields)])
_CONV_TRANSPOSE = _SharedRules(*rules.SECTIONS["conv_transpose"][: len(_SharedRules._fields)])


def check_conv(
    input: object,
    weight: object,
    bias: object,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
) -> Convolution:
    call = _Call(_CONV, input, weight, bias, stride, padding, dilation, groups)
    call.checks.fits(rules.CONV_FITS, call.window, call.extents)
    call.checks.finish()
    return call.with_output(call.window.positions(call.extents))


def check_conv_transpose(
    input: object,
    weight: object,
    bias: object,
    stride: object,
    padding: object,
    output_padding: object,
    groups: object,
    dilation: object,
) -> Convolution:
    call = _Call(_CONV_TRANSPOSE, input, weight, bias, stride, padding, dilation, groups)
    checks, window = call.checks, call.window
    extra = checks.per_axis("output_padding", output_padding, call.rank)
    if extra and not checks.require(rules.CONVT_OUTPUT_PADDING, min(extra) >= 0, output_padding=extra):
        extra = ()
    if extra and window.stride and window.dilation:
        call.require_of_kernel(
            rules.CONVT_OUTPUT_PADDING,
            all(e < max(s, d) for e, s, d in zip(extra, window.stride, window.dilation, strict=True)),
            output_padding=extra,
            stride=window.stride,
            dilation=window.dilation,
        )
    output: Ints = ()
    if extra and call.extents and all(window):
        output = tuple(
            [
                (n - 1) * s + d * (k - 1) + 1 + e - before - after
                for n, e, k, s, d, (before, after) in zip(call.extents, extra, *window, strict=True)
            ]
        )
        checks.require(rules.CONVT_OUTPUT_SIZE, min(output) >= 0, output_size=output, padding=padding)
        checks.specified(rules.ZERO_EXTENT, 0 not in output, output_size=output)
    checks.finish()
    return call.with_output(output)


class _Call:
    """What the two operations check alike. An attribute is empty where its argument is unusable."""

    def __init__(
        self,
        shared: _SharedRules,
        input: object,
        weight: object,
        bias: object,
        stride: object,
        padding: object,
        dilation: object,
        groups: object,
    ) -> None:
        self.rules = shared
        self.checks = checks = Checks(shared.types, broadcast=True)
        self.input = checks.array("input", input)
        self.weight = checks.array("weight", weight)
        self.bias = None if bias is None else checks.array("bias", bias)
        self.groups = checks.integer("groups", groups)
        if self.groups is not None and not checks.require(shared.groups, self.groups >= 1, groups=groups):
            self.groups = None
        self.rank = self.out_channels = 0
        self.kernel: Ints = ()
        self.extents: Ints = ()
        self.skips_kernel = False
        if self.weight is not None and checks.require(
            shared.rank, 1 <= self.weight.ndim - 2 <= MAX_RANK, weight_shape=self.weight.shape
        ):
            self.rank = self.weight.ndim - 2
            self._check_shapes(self.weight.shape)
        self._check_dtypes()
        self.window = Window(
            self.kernel,
            checks.positive(shared.stride, "stride", stride, self.rank),
            self._read_dilation(dilation),
            checks.padding(shared.padding, padding, self.rank),
        )

    def require_of_kernel(self, rule: Rule, holds: object, **values: object) -> bool:
        """A rule that only PyTorch's kernels enforce: it runs none for an input without elements."""
        if self.skips_kernel:
            return self.checks.specified(rules.EMPTY_BATCH, holds, **values)
        return self.checks.require(rule, holds, **values)

    def with_output(self, extents: Ints) -> Convolution:
        assert self.input is not None
        assert self.weight is not None
        assert self.groups is not None
        shape = (*self.input.shape[: -self.rank - 1], self.out_channels, *extents)
        return Convolution(self.input, self.weight, self.bias, self.groups, self.window, shape)

    def _check_shapes(self, weight: Ints) -> None:
        checks, shared, groups = self.checks, self.rules, self.groups
        shape = None if self.input is None else self.input.shape
        if shape is not None and not checks.require(
            shared.rank, len(weight) - len(shape) in (0, 1), input_shape=shape, weight_shape=weight
        ):
            shape = None
        channels = None if shape is None else shape[-self.rank - 1]
        if shared is _CONV and channels == weight[1] == 0 and weight[0]:
            checks.specified(rules.ZERO_CHANNELS, False, input_shape=shape, weight_shape=weight)
        else:
            checks.require(shared.weight, 0 not in weight, weight_shape=weight)
        self.kernel = () if 0 in weight[2:] else weight[2:]
        if groups and not checks.require(
            shared.groups, weight[0] % groups == 0, groups=groups, weight_shape=weight
        ):
            groups = None
        # A channel count is 0 where it cannot be known.
        first, second = weight[0], weight[1] * (groups or 0)
        in_channels, self.out_channels = (second, first) if shared is _CONV else (first, second)
        if self.bias is not None and self.out_channels:
            expected = (self.out_channels,)
            checks.require(
                shared.bias, self.bias.shape == expected, bias_shape=self.bias.shape, expected=expected
            )
        if shape is None:
            return
        if in_channels:
            checks.require(shared.channels, channels == in_channels, channels=channels, expected=in_channels)
        self.skips_kernel = 0 in shape[: -self.rank]
        if self.require_of_kernel(shared.empty, 0 not in shape[-self.rank :], input_shape=shape):
            self.extents = shape[-self.rank :]

    def _check_dtypes(self) -> None:
        if self.input is None:
            return
        dtype = self.input.dtype
        if self.weight is not None:
            self.require_of_kernel(
                self.rules.dtype,
                self.weight.dtype == dtype and dtype.kind != "b",
                input_dtype=dtype,
                weight_dtype=self.weight.dtype,
            )
        if self.bias is not None:
            self.checks.specified(
                rules.BIAS_DTYPE, self.bias.dtype == dtype, input_dtype=dtype, bias_dtype=self.bias.dtype
            )

    def _read_dilation(self, value: object) -> Ints:
        rule, dilation = self.rules.dilation, self.checks.per_axis("dilation", value, self.rank)
        if not dilation or min(dilation) >= 1:
            return dilation
        extents = self.extents or self.kernel
        if min(dilation) < 0:
            self.checks.require(rule, False, dilation=dilation)
        elif (
            self.rules is _CONV_TRANSPOSE
            and self.kernel
            and all(d or 1 in (k, n) for d, k, n in zip(dilation, self.kernel, extents, strict=True))
        ):
            self.checks.specified(rules.ZERO_DILATION, False, dilation=dilation, kernel_size=self.kernel)
        else:
            self.require_of_kernel(rule, False, dilation=dilation)
        return ()
