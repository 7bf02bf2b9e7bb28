"""Functions that say whether a Case can meet a known defect of TVM, or rewrite it to avoid the defect."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stridewise.backends.predicates import events_of, has_groups, history, steps_of
from stridewise.backends.torch.source import cuts_with_as_strided
from stridewise.backends.tvm.lowering.ops.windows import spatial_sizes
from stridewise.backends.tvm.schedules.options import is_scheduled as is_scheduled
from stridewise.case import Case, Ref, Step
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import Kind
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Event, events

_BECOME_INDEX_PUT = ("fold", "index_put", "index_copy", "index_add", "index_fill")
_SUBSCRIPTS = ("getitem", "setitem", "index")


def _selects_nothing(event: Event) -> bool:
    """May the step assign to an empty slice, as `x[2:2] = 1` does?"""
    items = event.step["index"] if event.step.op == "setitem" else ()
    slices = [item for item in items if isinstance(item, slice)]
    return any(not range(extent)[item] for item in slices for extent in event.input.shape)


def _only_pads(event: Event) -> bool:
    """Is the step a conv_transpose whose result, along some axis, consists only of its output_padding?"""
    step = event.step
    if step.op != "conv_transpose" or step["layout"]:
        return False
    extents = event.results[0].shape[-step.rank :]
    axes = zip(extents, step.per_axis("output_padding"), step["stride"], step.padding_pairs(), strict=True)
    return any(extra >= stride and extent <= extra - after for extent, extra, stride, (_, after) in axes)


def has_empty_tensor(case: Case) -> bool:
    tensors = (tensor for event in history(case) for tensor in (*event.operands.values(), *event.results))
    shapes = [view.shape for view in case.inputs] + [tensor.shape for tensor in tensors]
    has_empty_part = any(_selects_nothing(event) or _only_pads(event) for event in history(case))
    return has_empty_part or any(0 in shape for shape in shapes)


def has_bfloat16(case: Case) -> bool:
    tensors = (tensor for event in history(case) for tensor in (event.input, *event.results))
    return any(tensor.dtype == "bfloat16" for tensor in tensors)


def scatters_into_a_corner(case: Case) -> bool:
    scatters = (event for event in history(case) if event.step.op.startswith("scatter"))
    return any(event.operands[event.step["index"].name].shape != event.input.shape for event in scatters)


def counts_down(case: Case) -> bool:
    return any(step["step"] < 0 for step in steps_of(case, "arange"))


def converts_a_blocked_graph(case: Case) -> bool:
    layouts = (step.arguments.get(name) for step in case.steps for name in ("layout", "src", "dst"))
    has_blocks = any(isinstance(layout, str) and not layout.isalpha() for layout in layouts)
    return has_blocks and bool(case.options.get("desired_layouts"))


def names_a_layout(case: Case) -> bool:
    named = (step["layout"] or step["kernel_layout"] for step in steps_of(case, "conv_transpose"))
    return bool(case.options.get("desired_layouts")) or any(named)


def is_below_a_lower_bound(case: Case) -> bool:
    steps = steps_of(case, "conv_transpose")
    return any(min(s.per_axis("output_padding")) < 0 or min(s.per_axis("dilation")) < 1 for s in steps)


def locates_the_maximum_of_a_scalar(case: Case) -> bool:
    return any(not event.input.shape for event in events_of(case, "argmax"))


def divides_an_output_index(case: Case) -> bool:
    """Does the Case have groups, or a strided conv_transpose or fold, for which TVM divides an index?"""
    spreading = steps_of(case, "conv_transpose", "fold")
    return has_groups(case) or any(max(step.per_axis("stride")) > 1 for step in spreading)


def _uses(case: Case, *names: str) -> bool:
    return any(primitive[0] in names for primitive in case.options.get("schedule", ()))


def moves_a_consumer(case: Case) -> bool:
    return _uses(case, "reverse_compute_at")


def schedules_an_empty_block(case: Case) -> bool:
    """Does the Case have an empty tensor, and also a convolution, fold, pool or compute_at primitive?"""
    has_sum = bool(steps_of(case, "conv", "conv_transpose", "fold", "max_pool", "avg_pool"))
    return (has_sum or _uses(case, "compute_at", "reverse_compute_at")) and has_empty_tensor(case)


def moves_and_splits(case: Case) -> bool:
    return _uses(case, "compute_at", "reverse_compute_at") and _uses(case, "split", "vectorize")


def adds_a_cache(case: Case) -> bool:
    return _uses(case, "cache_read", "cache_write")


def is_a_candidate(case: Case) -> bool:
    return "candidate" in case.options


def samples_for_an_empty_tensor(case: Case) -> bool:
    return is_a_candidate(case) and has_empty_tensor(case)


def _spatial_sizes(step: Step, shape: tuple[int, ...], layout: str | None) -> Sequence[int]:
    return spatial_sizes(step, shape, layout) if layout else shape[-step.rank :]


def crops_a_whole_input(case: Case) -> bool:
    """Does a conv_transpose's padding at the start of an axis crop all results that depend on the input?"""
    for event in events_of(case, "conv_transpose"):
        step, weight = event.step, event.operands[event.step["weight"].name]
        sizes = _spatial_sizes(step, event.input.shape, step["layout"])
        kernel = _spatial_sizes(step, weight.shape, step["kernel_layout"])
        axes = zip(sizes, kernel, step.per_axis("stride"), step.per_axis("dilation"), strict=True)
        reach = [(size - 1) * stride + (taps - 1) * dilation for size, taps, stride, dilation in axes]
        if any(before > last for (before, _), last in zip(step.padding_pairs(), reach, strict=True)):
            return True
    return False


def vectorizes(case: Case) -> bool:
    return _uses(case, "vectorize") or is_a_candidate(case)


def writes_by_index(case: Case) -> bool:
    items = (item for step in steps_of(case, "setitem") for item in step["index"])
    by_list_or_tensor = any(isinstance(item, tuple | Ref) for item in items)
    ops = {step.op.removesuffix("_") for step in case.steps}
    # A write through windows is carried back to their base by an index_put.
    through_windows = "tensor_unfold" in ops and any(step.operation.kind is Kind.WRITE for step in case.steps)
    return by_list_or_tensor or through_windows or not ops.isdisjoint(_BECOME_INDEX_PUT)


def _slice_bounds(case: Case) -> Iterator[tuple[int | None, int | None]]:
    for step in case.steps:
        if step.op == "slice_scatter":
            yield step["start"], step["end"]
        elif step.op in _SUBSCRIPTS:
            yield from ((item.start, item.stop) for item in step["index"] if isinstance(item, slice))


def has_negative_start(case: Case) -> bool:
    return any(start < 0 for start, _ in _slice_bounds(case) if start)


def has_open_or_empty_slice(case: Case) -> bool:
    return any(None in bounds for bounds in _slice_bounds(case)) or has_empty_tensor(case)


def _positions(event: Event) -> Iterator[Any]:
    """Yield the integers, lists and index arrays in the index of a `select` or subscript step."""
    if event.step.op == "select":
        yield event.step["position"]
    elif event.step.op in _SUBSCRIPTS:
        for item in event.step["index"]:
            if isinstance(item, Ref):
                yield event.operands[item.name].array
            elif isinstance(item, int | tuple):
                yield item


def has_negative_position(case: Case) -> bool:
    with suppress(InvalidArgument):
        # `history` would not do: a later step may overwrite an index tensor.
        for event in events(case):
            if any(np.any(np.less(positions, 0)) for positions in _positions(event)):
                return True
    return False


def may_call_as_strided(case: Case) -> bool:
    """Does the Case call as_strided, in its steps or to make an input from its buffer?"""
    return bool(steps_of(case, "as_strided")) or cuts_with_as_strided(case)


def restrides_beyond_a_reshape(case: Case) -> bool:
    """Does the Case have an as_strided that a reshape could not replace, such as one that skips elements?"""
    views = ((event.input, event.results[0]) for event in events_of(case, "as_strided"))
    return cuts_with_as_strided(case) or any(
        view.offset or not view.array.flags.c_contiguous or view.array.size != operand.array.size
        for operand, view in views
    )


def must_change_an_argument(case: Case) -> bool:
    writes = any(event.on_input and event.step.operation.kind is Kind.WRITE for event in history(case))
    return writes and not case.options.get("return_buffers")


def return_the_buffers(case: Case) -> Case | None:
    """Rewrite a Case that writes to its inputs so that it returns their new contents as outputs."""
    return case.with_options(return_buffers=True) if must_change_an_argument(case) else None


def has_alpha(case: Case) -> bool:
    return any(step.arguments.get("alpha", 1) != 1 for step in case.steps)


def clamps_integers_on_one_side(case: Case) -> bool:
    clamps = (event for event in history(case) if event.step.op.startswith("clamp"))
    steps = (event.step for event in clamps if event.input.dtype not in FLOATS)
    return any(None in (step["min"], step["max"]) for step in steps)


def transposes_a_convolution_in_3d(case: Case) -> bool:
    return any(step.rank == 3 for step in steps_of(case, "conv_transpose"))


def has_a_number_of_a_higher_kind(case: Case) -> bool:
    """Does a step combine a float with an integer or bool tensor, or an integer with a bool tensor?"""
    for event in history(case):
        number = event.step.arguments.get("other")
        if isinstance(number, float) and event.input.dtype not in FLOATS:
            return True
        if type(number) is int and event.input.dtype == "bool":
            return True
    return False


def mixes_dtypes_and_ranks(case: Case) -> bool:
    """Does some step take tensors of different dtypes, of which one is 0-d?"""
    operands = (event.operands.values() for event in history(case))
    return any(len({x.dtype for x in each}) > 1 and any(not x.shape for x in each) for each in operands)


def pads_no_axis(case: Case) -> bool:
    return any(not step["pad"] for step in steps_of(case, "pad"))
