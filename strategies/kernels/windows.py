"""Cases for convolutions and pools, in PyTorch's order of axes."""

from dataclasses import replace

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.case.operations import Operation, Trait
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import Builder, draw_dtype, in_one_buffer
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import Axis, SizeDraws, window_arguments
from stridewise.strategies.families.convolution import draw_transposed
from stridewise.strategies.families.windows import draw_windows


def conv(choices: Choices, domain: Domain, rank: int) -> Case:
    """A convolution with the channels and windows of a transposed one, and about its cost."""
    call = draw_transposed(choices, replace(domain, output_padding=None), rank)
    sizes = SizeDraws(choices, domain, [])
    if choices.chance(50):
        sizes.count_positions(call.axes)
    for axis in call.axes:
        sizes.fit_window(axis)
    dtype, build = draw_dtype(choices, domain, FLOATS + INTEGERS), Builder(choices, domain)
    use = Use(call.inputs_per_group * call.taps + 1, factors=2)
    finite, outputs = replace(use, finite=True), call.groups * call.outputs_per_group
    image = build.input("x", call.input_shape, dtype, use)
    kernel = (axis.kernel_size for axis in call.axes)
    weight = build.input("w", (outputs, call.inputs_per_group, *kernel), dtype, finite)
    biased = choices.chance(55) if domain.bias is None else domain.bias
    bias = build.input("b", (outputs,), dtype, finite) if biased else None
    window = window_arguments(call.axes, "stride", "padding", "dilation")
    case = build.case(build.step("conv", image, weight=weight, bias=bias, groups=call.groups, **window))
    return in_one_buffer(case) if not build.contiguous and choices.chance(10) else case


def _fit_pool(domain: Domain, axis: Axis, *, within_image: bool) -> None:
    """Keep the padding to half of the kernel, and the window inside the image, as PyTorch demands."""
    axis.kernel_size = domain.clip("kernel_size", max(axis.kernel_size, 2 * domain.bounds("padding")[0]))
    before, after = (domain.clip("padding", min(amount, axis.kernel_size // 2)) for amount in axis.padding)
    axis.padding = (before, after)
    needed = axis.span if within_image else axis.span - before - after
    axis.size = domain.clip("size", max(axis.size, needed))
    if axis.size < needed or max(axis.padding) > axis.kernel_size // 2:
        reject()


def pool(choices: Choices, domain: Domain, rank: int, operation: Operation) -> Case:
    is_dilated = "dilation" in operation.signature
    windows = draw_windows(choices, domain if is_dilated else replace(domain, dilation=1), rank)
    for axis in windows.axes:
        _fit_pool(domain, axis, within_image=rank == 3 and operation.has(Trait.SUMS))
    arguments = {name: value for name, value in windows.arguments.items() if name in operation.signature}
    for name, default in operation.defaults.items():
        if isinstance(default, bool):
            arguments[name] = choices.pick(domain.allowed(name) or (default, default, not default))
    build = Builder(choices, domain)
    use = Use(windows.taps) if operation.has(Trait.SUMS) else MOVED
    image = build.input("x", windows.image_shape, draw_dtype(choices, domain, FLOATS + INTEGERS), use)
    return build.case(build.step(operation.name, image, **arguments))
