"""What TVM's PyTorch importer gets wrong in subscripts, slices and as_strided."""

import math

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import gathers_by_mask, history, some_step
from stridewise.backends.tvm.defects.importer_entry import (
    CASES,
    LLVM,
    WRONG_ELEMENTS,
    importer_defect,
    no_converter,
)
from stridewise.backends.tvm.defects.importer_program import (
    index_arrays,
    once_imported,
    positions,
    slice_scatters,
    subscript,
)
from stridewise.case import Case, Ref
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import is_contiguous

_STRAY_READ = (*WRONG_ELEMENTS, Symptom("SIGSEGV"))


def _reads_negative_position(event: Event) -> bool:
    if event.step.op == "select":
        return bool(event.step["position"] < 0)
    if event.step.op == "index" and any((array < 0).any() for array in index_arrays(event)):
        return True
    items = [item for item, _ in subscript(event) if item != slice(None)]
    if event.step.op == "setitem" and not index_arrays(event):
        items = items[:-1]  # the last view is overwritten, not read
    return any(isinstance(item, int) and item < 0 for item in items)


def _selected_count(event: Event) -> int:
    arrays = index_arrays(event)
    items = subscript(event)
    sliced = (len(range(extent)[item]) for item, extent in items if isinstance(item, slice))
    unnamed = event.input.count // max(math.prod(extent for _, extent in items), 1)
    return unnamed * math.prod(sliced) * max(array.size for array in arrays)


def _broadcasts_values(event: Event) -> bool:
    arrays = index_arrays(event)
    if not arrays or _has_mask(event) or _leaves_trailing_axes(event):
        return False
    values = event.step["values" if event.step.op == "index_put_" else "value"]
    return (event.operands[values.name].count if isinstance(values, Ref) else 1) < _selected_count(event)


def _has_mask(event: Event) -> bool:
    return any(array.dtype == bool for array in index_arrays(event))


def _uses_masked_result(case: Case) -> bool:
    gathers = (event.step for event in history(case) if gathers_by_mask(event))
    return any(gather.results[0] in step.operands for gather in gathers for step in case.steps)


def _leaves_trailing_axes(event: Event) -> bool:
    items = [item for item, _ in subscript(event) if not isinstance(item, int)]
    if not index_arrays(event):
        return False
    unnamed = event.input.rank > len(subscript(event))
    return unnamed or positions(event, items[-1]) is None


def _scatters_from_before_axis(case: Case) -> bool:
    return any((cut.bounds.start or 0) < -cut.extent for cut in slice_scatters(case))


def _is_reversed(bounds: slice, extent: int) -> bool:
    start, stop, _ = bounds.indices(extent)
    return start > stop


def _passes_none(event: Event) -> bool:
    """A None is dropped from the graph only if all that follows it has its default too."""
    step = event.step
    given = [step["start"] is not None, step["end"] is not None, step["step"] != 1]
    return given != sorted(given, reverse=True)


def _takes_reversed_slice(event: Event) -> bool:
    return any(isinstance(item, slice) and _is_reversed(item, extent) for item, extent in subscript(event))


def _has_unusual_bounds(case: Case) -> bool:
    return (
        some_step("slice_scatter", _passes_none)(case)
        or some_step("getitem index", _takes_reversed_slice)(case)
        or any(_is_reversed(cut.bounds, cut.extent) for cut in slice_scatters(case))
    )


def _is_taken_for_reshape(event: Event) -> bool:
    shape, strides = event.results[0].geometry
    packed = all(n == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, n in enumerate(shape))
    return packed and not event.step["storage_offset"]


def _reshapes_wrongly(event: Event) -> bool:
    source, (result,) = event.input, event.results
    same_elements = is_contiguous(*source.geometry) and source.offset == result.offset
    return _is_taken_for_reshape(event) and source.count == result.count and not same_elements


def _is_no_reshape(event: Event) -> bool:
    return not _is_taken_for_reshape(event) or event.input.count != event.results[0].count


DEFECTS: tuple[KnownDefect, ...] = (
    importer_defect(
        id="A70",
        cause="The importer hands negative positions to Relax's take, which does not count them from the "
        "end, so x[:, -1] reads the element before each row, or before the buffer.",
        applies=some_step("select getitem index setitem", _reads_negative_position),
        symptoms=(*_STRAY_READ, Symptom("out-of-bounds read")),
        pinned=CASES / "A70.json",
    ),
    importer_defect(
        id="A71",
        cause="Relax's index_put does not broadcast its values, and the importer does not either, so "
        "x[[1, 2]] = y reads past the end of a y that is smaller than the selection.",
        applies=some_step("setitem index_put_", _broadcasts_values),
        symptoms=_STRAY_READ,
        backends=LLVM,
        pinned=CASES / "A71.json",
    ),
    importer_defect(
        id="A72",
        cause="The importer turns as_strided with contiguous strides into a reshape, which follows the "
        "input's logical order instead of its order in memory.",
        applies=once_imported(some_step("as_strided", _reshapes_wrongly)),
        symptoms=WRONG_ELEMENTS,
        pinned=CASES / "A72.json",
    ),
    importer_defect(
        id="A73",
        kind="refusal",
        cause="The importer takes as_strided only where it is a reshape: no offset, contiguous strides and "
        "as many elements as the input.",
        applies=once_imported(some_step("as_strided", _is_no_reshape)),
        symptoms=(
            Symptom("AssertionError", "as_strided with non-(zero storage_offset|contiguous)", "_as_strided"),
            Symptom("ValueError", "Reshape expects the new shape to be convertible from the old shape"),
        ),
        pinned=CASES / "A73.json",
    ),
    importer_defect(
        id="A74",
        kind="refusal",
        cause="The importer passes boolean masks to Relax's take and index_put, which accept only integers.",
        applies=some_step("index setitem index_put_", _has_mask),
        symptoms=(
            Symptom("TypeError", r"IndexPut requires each index tensor to have integer dtype.*T\.bool"),
            Symptom("TypeError", r"Take op requires the input indices to have integer dtype.*T\.bool"),
        ),
        pinned=CASES / "A74.json",
    ),
    importer_defect(
        id="A75",
        kind="refusal",
        cause="Relax's index_put needs an index for every axis, and the importer adds none for trailing "
        "axes, so x[[0]] = y is refused for a matrix.",
        applies=some_step("setitem index_put_", _leaves_trailing_axes),
        symptoms=(Symptom("ValueError", r"IndexPut requires the number of index tensors \(\d+\) to match"),),
        pinned=CASES / "A75.json",
    ),
    importer_defect(
        id="A76",
        kind="refusal",
        cause="The importer does not normalise slice bounds as PyTorch does: it fails on a slice_scatter "
        "whose bound is None, and on a slice that starts after its end.",
        applies=_has_unusual_bounds,
        symptoms=(
            Symptom("TypeError", "Cannot convert None with type", "prim_value"),
            Symptom("ValueError", "SliceScatter op requires start .* <= end"),
            Symptom("InternalError", r"Check failed: .* Input \[Begin=\d+, End=\d+\] is invalid"),
        ),
        pinned=CASES / "A76.json",
    ),
    importer_defect(
        id="A77",
        kind="refusal",
        cause="TOPI's split needs strictly increasing cuts above 0, so a split with an empty part ahead of "
        "the last one is refused.",
        applies=some_step(
            "split", lambda event: any(not p.shape[event.step["dim"]] for p in event.results[:-1])
        ),
        symptoms=(Symptom("InternalError", "Check failed: .* split_indices must be sorted"),),
        pinned=CASES / "A77.json",
    ),
    importer_defect(
        id="A81",
        cause="The importer does not clamp a slice_scatter's start that lies before the axis, so "
        "x[-2::4] = y on one element writes nothing, and other such assignments are refused.",
        applies=_scatters_from_before_axis,
        symptoms=(
            *WRONG_ELEMENTS,
            Symptom("ValueError", "SliceScatter op requires the src tensor's dimension at scatter axis"),
        ),
        pinned=CASES / "A81.json",
    ),
    importer_defect(
        id="A83",
        kind="refusal",
        cause="torch.export compares positions in the result of x[mask] with its data-dependent size at "
        "run time, and the importer has no converter for the logic and the min and max in those checks.",
        applies=_uses_masked_result,
        symptoms=(no_converter("and_", "or_", "sym_min", "sym_max"),),
        pinned=CASES / "A83.json",
    ),
)
