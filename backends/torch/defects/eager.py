"""Defects of eager kernels. The compilers are listed where they call the same kernel."""

from pathlib import Path

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import Predicate, history, some_step
from stridewise.case import Case, Step
from stridewise.case.operations import Kind
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import Geometry, is_contiguous, suggested_format
from stridewise.oracle.strided.storage import Strided
from stridewise.oracle.strided.views import permute, unsqueeze

_CASES = Path(__file__).parent / "cases"
_BACKENDS = ("torch", "torch-aot-eager", "torch-inductor", "torch-export")
_VERSIONS = {"torch": ("2.13.0",)}
_CHANNELS_LAST = {4: "channels_last", 5: "channels_last_3d"}


def _in_order(tensor: Strided, layout: str | None, plain: str) -> Strided:
    if layout is None:
        return tensor
    if not layout.isalpha():  # a blocked operand is unpacked into a fresh tensor
        return Strided.holding(tensor.array.reshape(-1, *(1,) * (len(plain) - 1)))
    return permute(tensor, tuple(layout.index(name) for name in plain))


def _kernel_operands(event: Event) -> tuple[Geometry, Geometry]:
    """The image and the weight as a kernel gets them: batched, in PyTorch's order, and at least 2-D."""
    step = event.step
    spatial = "DHW"[-step.rank :]
    image = _in_order(event.input, step["layout"], "NC" + spatial)
    weight = event.operands[step["weight"].name]
    weight = _in_order(weight, step["kernel_layout"], ("OI" if step.op == "conv" else "IO") + spatial)
    if image.rank < weight.rank:
        image = unsqueeze(image, 0)
    if step.rank == 1:
        image = image if is_contiguous(*image.geometry) else Strided.holding(image.array)
        image, weight = unsqueeze(image, 2), unsqueeze(weight, 2)
    return image.geometry, weight.geometry


def _is_channels_last_in_disguise(weight: Geometry) -> bool:
    """`contiguous(channels_last)` leaves it as it is, yet its strides do not suggest that format."""
    return (
        is_contiguous(*weight, _CHANNELS_LAST[len(weight[0])])
        and not is_contiguous(*weight)
        and suggested_format(*weight) == "contiguous_format"
    )


def _may_be_channels_last(event: Event, image: Geometry) -> bool:
    # The strides of an earlier kernel's result are not modelled in full.
    return not event.on_input or suggested_format(*image) != "contiguous_format"


def _is_grouped(step: Step) -> bool:
    return bool(step.arguments.get("groups", 1) != 1)


def _may_have_a_disguised_weight(case: Case) -> bool:
    """Spares most eager Cases a second run of the oracle."""
    if not any(map(_is_grouped, case.steps)):
        return False
    step, *later = case.steps
    if later or step["kernel_layout"]:
        return True
    weight = case.input(step["weight"].name)
    return not is_contiguous(weight.shape, weight.strides)


def _groups_a_disguised_weight(event: Event) -> bool:
    if not _is_grouped(event.step) or event.input.dtype not in ("float32", "float16", "bfloat16"):
        return False
    image, weight = _kernel_operands(event)
    return _is_channels_last_in_disguise(weight) and _may_be_channels_last(event, image)


def _has_ambiguous_format(event: Event) -> bool:
    if event.step.rank == 3:
        return False
    image, weight = _kernel_operands(event)
    one_pixel = image[0][1:] == (event.step["groups"], 1, 1)
    return suggested_format(*image) == "channels_last" and (
        one_pixel or _is_channels_last_in_disguise(weight)
    )


def _padded_axes(event: Event) -> dict[str, tuple[int, int, int]]:
    """The output extent, kernel size and stride of each padded axis that oneDNN's JIT kernels take."""
    step = event.step
    strides = step.per_axis("stride")
    extras = zip(step.per_axis("output_padding"), strides, strict=True)
    if event.input.dtype != "bfloat16" or any(extra >= stride for extra, stride in extras):
        return {}
    kernel, output = event.operands[step["weight"].name].shape, event.results[0].shape
    axes = {}
    for axis in range(-step.rank, 0):
        before, after = step.padding_pairs()[axis]
        if 0 < min(before, after) < kernel[axis] and step.per_axis("dilation")[axis] == 1:
            uncropped = output[axis] + abs(before - after)  # the adapter crops what is uneven afterwards
            axes["DHW"[axis]] = (uncropped, kernel[axis], strides[axis])
    return axes


def _is_narrower_than_stride(event: Event) -> bool:
    extent, _, stride = _padded_axes(event).get("W", (0, 0, 0))
    return extent < stride


def _is_shorter_than_kernel(event: Event) -> bool:
    axes = _padded_axes(event) if event.step.rank == 3 else {}
    return any(extent < size for name, (extent, size, _) in axes.items() if name != "W")


def _backward_of(forward: Predicate) -> Predicate:
    def applies(case: Case) -> bool:
        return case.upstream is not None and forward(case)

    return applies


def _scatters_into_a_ragged_storage(case: Case) -> bool:
    """The compilers turn a write through a view into such a scatter too."""
    return any(step.op == "view_dtype" for step in case.steps) and any(
        event.input.storage.data.size % event.input.itemsize
        for event in history(case)
        if event.step.op.endswith("_scatter") or event.step.operation.kind is Kind.WRITE
    )


_WRONG_WEIGHT_GRADIENT = Symptom("values", r"w\.grad is wrong")

DEFECTS: tuple[KnownDefect, ...] = (
    KnownDefect(
        id="L30",
        cause="With a channels_last input, oneDNN's grouped convolutions read a channels_last weight as if "
        "it were contiguous when one of its axes of size 1 has an unusual stride, as after a permute.",
        backends=_BACKENDS,
        versions=_VERSIONS,
        applies=lambda case: (
            _may_have_a_disguised_weight(case)
            and some_step("conv conv_transpose", _groups_a_disguised_weight)(case)
        ),
        symptoms=(Symptom("values"),),
        pinned=_CASES / "L30.json",
        hardware_dependent=True,
    ),
    KnownDefect(
        id="C6",
        cause="oneDNN's bfloat16 weight gradient of a transposed convolution reads uninitialised memory "
        "when the last axis is padded and the output is narrower than the stride.",
        backends=_BACKENDS,
        versions=_VERSIONS,
        applies=_backward_of(some_step("conv_transpose", _is_narrower_than_stride)),
        symptoms=(_WRONG_WEIGHT_GRADIENT,),
        pinned=_CASES / "C6.json",
        hardware_dependent=True,
    ),
    KnownDefect(
        id="C30",
        cause="oneDNN's bfloat16 gradients of conv_transpose3d are wrong, and can corrupt the heap, "
        "when padding leaves the output's depth or height smaller than the kernel's.",
        backends=_BACKENDS,
        versions=_VERSIONS,
        applies=_backward_of(some_step("conv_transpose", _is_shorter_than_kernel)),
        symptoms=(Symptom("values", r"[xw]\.grad is wrong"), Symptom("SIGSEGV"), Symptom("SIGABRT")),
        pinned=_CASES / "C30.json",
        hardware_dependent=True,
    ),
    KnownDefect(
        id="C31",
        cause="The backward of the CPU's native conv_transpose2d refuses the weight gradient that it has "
        "just allocated when the input is channels_last and axes of size 1 make a format ambiguous.",
        kind="refusal",
        backends=_BACKENDS,
        versions=_VERSIONS,
        applies=_backward_of(some_step("conv_transpose", _has_ambiguous_format)),
        symptoms=(Symptom("RuntimeError", "grad_weight needs to be contiguous$"),),
        pinned=_CASES / "C31.json",
    ),
    KnownDefect(
        id="A29",
        cause="slice_scatter and its kin fail an internal assertion on a dtype view whose storage does not "
        "hold a whole number of the wider elements.",
        kind="crash",
        backends=("torch", "torch-aot-eager", "torch-export"),
        versions=_VERSIONS,
        applies=_scatters_into_a_ragged_storage,
        symptoms=(Symptom("RuntimeError", "nbytes % dtype_size == 0 INTERNAL ASSERT FAILED"),),
        pinned=_CASES / "A29.json",
    ),
)
