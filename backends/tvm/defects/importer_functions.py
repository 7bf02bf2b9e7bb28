"""What TVM's PyTorch importer gets wrong in unfold, fold and convolutions."""

import math
from dataclasses import replace

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import some_step
from stridewise.backends.tvm.defects.importer_entry import (
    CASES,
    CUDA,
    LLVM,
    WRONG_ELEMENTS,
    importer_defect,
    no_converter,
)
from stridewise.backends.tvm.defects.importer_program import positions, subscript
from stridewise.oracle.interpreter import Event


def _whole_axes(event: Event) -> list[int]:
    """The extents of the axes that an index_put takes whole, ahead of an indexed one."""
    step = event.step
    if step.op == "setitem":
        items = subscript(event)
        indexed = [n for n, (item, _) in enumerate(items) if positions(event, item) is not None]
        ahead = items[: max(indexed, default=0)]
        return [len(range(extent)[item]) for item, extent in ahead if isinstance(item, slice)]
    *batch, channels = event.results[0].shape[: -step.rank]
    if step.rank == 3:  # composed of two 2-D folds; the first takes depth taps and positions as channels
        channels = math.prod(event.input.shape[-2:]) // math.prod(
            step["kernel_size"][axis] * _window_count(event, axis) for axis in (1, 2)
        )
    return [*batch, channels]


def _window_count(event: Event, axis: int) -> int:
    step = event.step
    span = step.per_axis("dilation")[axis] * (step["kernel_size"][axis] - 1) + 1
    padded = step.per_axis("output_size")[axis] + sum(step.padding_pairs()[axis])
    return int((padded - span) // step.per_axis("stride")[axis] + 1)


def _pads_output_by_a_stride(event: Event) -> bool:
    pairs = zip(event.step.per_axis("output_padding"), event.step["stride"], strict=True)
    return any(padding >= stride for padding, stride in pairs)


_UNEQUAL_EXTENTS = Symptom("ValueError", "Cannot broadcast index shapes", "index_put")
_SHARED_AXIS = importer_defect(
    id="W1",
    cause="The importer's index_put gives all the axes that are taken whole one shared broadcast axis, "
    "so F.fold fills only the planes whose batch index equals their channel index, or is refused if the "
    "two extents differ.",
    applies=some_step("fold setitem", lambda event: sum(n != 1 for n in _whole_axes(event)) > 1),
    symptoms=(*WRONG_ELEMENTS, _UNEQUAL_EXTENTS),
    backends=LLVM,
    pinned=CASES / "W1.json",
)

DEFECTS: tuple[KnownDefect, ...] = (
    _SHARED_AXIS,
    # On CUDA no index_put runs at all, which leaves the refusal.
    replace(_SHARED_AXIS, backends=CUDA, symptoms=(_UNEQUAL_EXTENTS,), pinned=CASES / "W1-cuda.json"),
    importer_defect(
        id="W70",
        kind="refusal",
        cause="The importer's index.Tensor broadcasts the axes that are taken whole against the index "
        "tensors instead of keeping them apart, so no F.unfold can be imported.",
        applies=some_step("unfold", lambda event: event.step.rank < 3),
        symptoms=(
            Symptom("ValueError", "index_tensor: cannot broadcast index shapes"),
            Symptom("ValueError", "PermuteDims expects .* ndim is 4 while the given number of axes is 6"),
        ),
        pinned=CASES / "W70.json",
    ),
    importer_defect(
        id="W71",
        kind="refusal",
        cause="The importer has no converter for Tensor.unfold.",
        applies=some_step(
            "tensor_unfold unfold", lambda event: event.step.op != "unfold" or event.step.rank == 3
        ),
        symptoms=(no_converter("unfold.default"),),
        pinned=CASES / "W71.json",
    ),
    importer_defect(
        id="C70",
        cause="The importer gives every convolution out_dtype float32, so other dtypes come out as float32, "
        "or are refused when the bias is added.",
        applies=some_step("conv conv_transpose", lambda event: event.input.dtype != "float32"),
        symptoms=(
            Symptom("dtype", r".* is float32, not "),
            Symptom("TypeError", r"Binary operators must have the same datatype .* T\.float32 on the LHS"),
        ),
        pinned=CASES / "C70.json",
    ),
    importer_defect(
        id="C71",
        kind="refusal",
        cause="The importer has no 3-D transposed convolution, although Relax has one.",
        applies=some_step("conv_transpose", lambda event: event.step.rank == 3),
        symptoms=(
            Symptom("ValueError", "Unsupported transposed convolution dimensionality: 5", "_convolution"),
        ),
        pinned=CASES / "C71.json",
    ),
    importer_defect(
        id="C72",
        kind="refusal",
        cause="Relax wants output_padding below the stride, where PyTorch also allows it below the dilation, "
        "and the importer passes it on unchanged.",
        applies=some_step("conv_transpose", _pads_output_by_a_stride),
        symptoms=(
            Symptom("ValueError", r"Conv\ddTranspose expects the output padding less than the strides"),
        ),
        pinned=CASES / "C72.json",
    ),
)
