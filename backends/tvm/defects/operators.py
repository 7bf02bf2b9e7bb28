"""Patches for known defects of Relax's and TOPI's operators, and conditions for meeting them."""

from typing import Any

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.tvm.lazy import te, topi
from stridewise.case import Case


@wrapping("tvm.topi.nn:conv2d_NCHWc_OIHWo")
def convolve_groups_that_split_a_block(original: Any, data: Any, kernel: Any, *options: Any) -> Any:
    """Computes a grouped NCHWc convolution channel by channel, if its groups do not fill whole blocks."""
    (batch, blocks, _, _, block), (out_blocks, inputs, *taps, out_block) = data.shape, kernel.shape
    outputs = out_blocks * out_block // (blocks * block // inputs)  # of one group, as `inputs` is
    if int(inputs % block) == 0 and int(outputs % out_block) == 0:
        return original(data, kernel, *options)
    stride, (top, left, bottom, right), dilation, _, _, dtype = options
    padded = topi.nn.pad(data, (0, 0, top, left, 0), (0, 0, bottom, right, 0))
    axes = zip(padded.shape[2:4], taps, dilation, stride, strict=True)
    positions = [(n - d * (k - 1) - 1) // s + 1 for n, k, d, s in axes]
    i, h, w = (te.reduce_axis((0, extent)) for extent in (inputs, *taps))

    def element(n: Any, outer: Any, y: Any, x: Any, inner: Any) -> Any:
        channel = (outer * out_block + inner) // outputs * inputs + i
        row, column = y * stride[0] + h * dilation[0], x * stride[1] + w * dilation[1]
        pixel = padded[n, channel // block, row, column, channel % block]
        return te.sum(pixel.astype(dtype) * kernel[outer, i, h, w, inner].astype(dtype), axis=[i, h, w])

    return te.compute((batch, out_blocks, *positions, out_block), element, name="conv2d_grouped")


def has_groups(case: Case) -> bool:
    return any(step.arguments.get("groups", 1) > 1 for step in case.steps)


def converts_a_blocked_graph(case: Case) -> bool:
    layouts = (step.arguments.get(name) for step in case.steps for name in ("layout", "src", "dst"))
    has_blocks = any(isinstance(layout, str) and not layout.isalpha() for layout in layouts)
    return has_blocks and bool(case.options.get("desired_layouts"))


def names_a_layout(case: Case) -> bool:
    named = (step["layout"] or step["kernel_layout"] for step in case.steps if step.op == "conv_transpose")
    return bool(case.options.get("desired_layouts")) or any(named)


def is_below_a_lower_bound(case: Case) -> bool:
    steps = (step for step in case.steps if step.op == "conv_transpose")
    return any(
        min(step.per_axis("output_padding")) < 0 or min(step.per_axis("dilation")) < 1 for step in steps
    )


def transforms_bool(case: Case) -> bool:
    return any(event.step.op == "layout_transform" and event.input.dtype == "bool" for event in history(case))


def negates_unsigned(case: Case) -> bool:
    return any(event.step.op == "neg" and event.input.dtype == "uint8" for event in history(case))
