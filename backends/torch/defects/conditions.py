"""Conditions, which say whether a Case can meet a known defect of PyTorch or of a tool built on it."""

from typing import Any

from stridewise.backends.predicates import broken_rules, events_of, gathers_by_mask, history, steps_of
from stridewise.backends.torch.source import cuts_with_as_strided
from stridewise.case import Case
from stridewise.case.compound_steps import written_names
from stridewise.case.dtypes import FLOATS
from stridewise.case.features import CPU_THREADS, PLAIN_COMPILE, WARM_CACHE, Feature
from stridewise.case.operations import Kind, Trait
from stridewise.case.parts import repeated_objects
from stridewise.case.strides import is_expanded
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.overlap import repeats_an_address
from stridewise.oracle.strided.promotion import leaves_half_range

RESTRIDING = ("as_strided", "as_strided_", "resize_")
NARROW_INTEGERS = ("int8", "uint8", "int16")


def breaks_the_graph(case: Case) -> bool:
    """Is the Case compiled as several graphs? Then any view may become an input of the next graph.

    The Case's options may ask for graph breaks. Without fullgraph, Dynamo also breaks the graph at `out=`,
    at resize_ and at indexing by a mask.
    """
    if case.options.get(Feature.GRAPH_BREAKS):
        return True
    if not case.options.get(PLAIN_COMPILE):
        return False
    return case.has(Trait.OUT) or bool(steps_of(case, "resize_")) or _gathers_by_mask(case)


def has_dynamic_shapes(case: Case) -> bool:
    """Does the Case ask for dynamic shapes, or let torch.compile infer them from sizes that change?"""
    if case.options.get(Feature.DYNAMIC_SHAPES):
        return True
    if not case.options.get(PLAIN_COMPILE):
        return False
    geometries = {tuple(view.geometry for view in call) for call in case.calls}
    return len(geometries) > 1 or _gathers_by_mask(case)


def _gathers_by_mask(case: Case) -> bool:
    return any(map(gathers_by_mask, history(case)))


def has_a_masked_size(case: Case) -> bool:
    """Does the Case index by a mask under fullgraph=True, so that a size in its graph depends on data?"""
    return not case.options.get(PLAIN_COMPILE) and _gathers_by_mask(case)


def may_broadcast_a_masked_size(case: Case) -> bool:
    """After indexing by a mask, does the Case broadcast or expand a tensor with an axis of size 1?"""
    masked = False
    for event in history(case):
        broadcasts = len(event.operands) > 1 or event.step.op == "expand"
        if masked and broadcasts and any(1 in x.shape for x in event.operands.values()):
            return has_a_masked_size(case)
        masked = masked or gathers_by_mask(event)
    return False


def has_a_float64_scalar(case: Case) -> bool:
    """Is some input a 0-d float64 tensor? If the Case has graph breaks, the steps' results count too."""
    tensors: list[Any] = list(case.inputs)
    if breaks_the_graph(case):
        tensors += [result for event in history(case) for result in event.results]
    return any(x.dtype == "float64" and not x.shape for x in tensors)


def writes_to_out(case: Case) -> bool:
    return case.has(Trait.OUT)


def restrided_inputs(case: Case) -> list[str]:
    """Name the inputs whose shape or strides are changed in place, by a step such as transpose_."""
    if broken_rules(case):
        return []
    machine, changed = Machine(case.buffers, case.inputs), []
    for step in case.steps:
        if step.operation.kind is Kind.METADATA:
            changed.append(machine.values[step["input"].name])
        machine.execute(step)
    return [view.name for view in case.inputs if any(machine.values[view.name] is x for x in changed)]


def restrides_an_input(case: Case) -> bool:
    """May the Case change an input's shape or strides in place? After a graph break, assume that it does."""
    return bool(restrided_inputs(case)) or breaks_the_graph(case)


def may_reuse_a_graph(case: Case) -> bool:
    """Is the compiled program called twice in a way that may make Dynamo reuse the first call's graph?"""
    if case.first_call is None or case.options.get(WARM_CACHE):
        return False
    return repeated_objects(case.first_call) == repeated_objects(case.inputs) or breaks_the_graph(case)


def may_load_another_graph(case: Case) -> bool:
    """Is the Case compiled twice for different inputs, so that the first graph may come from the cache?"""
    return bool(case.options.get(WARM_CACHE)) and case.calls[0] != case.inputs


def has_shared_inputs(case: Case) -> bool:
    shares = any(len({view.buffer for view in call}) < len(call) for call in case.calls)
    return shares or breaks_the_graph(case)


def recompiles_for_shared_inputs(case: Case) -> bool:
    """Is the Case's program called twice, with inputs that may share a storage?"""
    # It needs no option for dynamic shapes: a second compile makes each size that has changed dynamic.
    return case.first_call is not None and has_shared_inputs(case)


def differentiates_shared_inputs(case: Case) -> bool:
    return case.upstream is not None and has_shared_inputs(case)


def differentiates_a_written_input(case: Case) -> bool:
    return case.upstream is not None and bool(case.written_inputs)


def differentiates_a_program(case: Case) -> bool:
    return case.differentiates_program


def writes_to_an_expanded_input(case: Case) -> bool:
    """Does the Case write to the storage of an expanded input? After a graph break, any tensor counts."""
    inputs = {view.name for view in case.inputs}
    expanded, written = set(), set()
    for event in history(case):
        for name, tensor in event.operands.items():
            if is_expanded(*tensor.geometry) and (name in inputs or breaks_the_graph(case)):
                expanded.add(tensor.storage)
        for name in written_names(event.step):
            written.add(event.operands[name].storage)
    return not expanded.isdisjoint(written)


def shares_a_storage_between_dtypes(case: Case) -> bool:
    return case.mixes_dtypes or (bool(steps_of(case, "view_dtype")) and breaks_the_graph(case))


def uses_as_strided(case: Case) -> bool:
    """May the Case's traced graph call as_strided? It also does for resize_ and inputs that share storage."""
    return bool(steps_of(case, *RESTRIDING)) or has_shared_inputs(case)


def may_cut_by_as_strided(case: Case) -> bool:
    """May the Case's traced graph call as_strided, or does some input cover only a part of its buffer?"""
    return uses_as_strided(case) or not all(view.covers(case.buffers[view.buffer]) for view in case.inputs)


def restrides(case: Case) -> bool:
    """Does the Case use as_strided or resize_, in a step or to make an input as a view of its buffer?"""
    return bool(steps_of(case, *RESTRIDING)) or cuts_with_as_strided(case)


def works_in_place(case: Case) -> bool:
    return any(step.operation.in_place for step in case.steps)


def writes_through_a_reshaped_view(case: Case) -> bool:
    """Does the Case write to an input, or to a storage that it has reshaped with `view` or the like?"""
    reshaped = set()
    for event in history(case):
        if event.step.op in ("view", "view_dtype", "reshape", "flatten", "unflatten", "resize_"):
            reshaped.add(event.input.storage)
        targets = [event.operands[name].storage for name in written_names(event.step)]
        if targets and (event.on_input or not reshaped.isdisjoint(targets)):
            return True
    return False


def has_windows_longer_than_their_step(case: Case) -> bool:
    return any(step["size"] > step["step"] for step in steps_of(case, "tensor_unfold"))


def has_an_empty_window(case: Case) -> bool:
    """Does the Case call Tensor.unfold with size 0 on a 0-d tensor?"""
    unfolds = events_of(case, "tensor_unfold")
    return any(event.step["size"] == 0 and not event.input.shape for event in unfolds)


def has_gradients(case: Case) -> bool:
    return case.upstream is not None


def has_bfloat16_gradients(case: Case) -> bool:
    return case.upstream is not None and case.input(case.upstream).dtype == "bfloat16"


def has_an_empty_kernel(case: Case) -> bool:
    weights = [step["weight"].name for step in steps_of(case, "conv_transpose")]
    is_empty = any(view.name in weights and 0 in view.shape[2:] for view in case.inputs)
    return is_empty and broken_rules(case) == ("CONVT-4",)


def may_run_eager_scatters(case: Case) -> bool:
    return has_several_threads(case) or breaks_the_graph(case)


def scales_by_number_outside_half_range(case: Case) -> bool:
    return any(
        leaves_half_range(event.step["other"], tensor.dtype)
        for event in events_of(case, "foreach_mul_")
        if not isinstance(event.step["other"], tuple)
        for tensor in event.operands.values()
    )


def clamps_an_index(case: Case) -> bool:
    """Does the Case clamp integers? A replicating pad and an average pool's gradient clamp positions."""
    replicates = any(step["mode"] == "replicate" for step in steps_of(case, "pad"))
    pools = has_gradients(case) and bool(steps_of(case, "avg_pool"))
    clamps = any(event.input.dtype not in FLOATS for event in events_of(case, "clamp", "clamp_"))
    return replicates or pools or clamps


def has_several_threads(case: Case) -> bool:
    return (case.options.get(CPU_THREADS) or 1) > 1


def sums_few_bools(case: Case) -> bool:
    """Does the Case have a sum with a bool result and fewer than 8 terms, which Inductor unrolls?"""
    sums = ((event.input, event.results[0]) for event in events_of(case, "sum"))
    return any(total.dtype == "bool" and terms.count < 8 * total.count for terms, total in sums)


def has_narrow_integers(case: Case) -> bool:
    return any(x.dtype in NARROW_INTEGERS for event in history(case) for x in event.operands.values())


def upstream_overlaps_itself(case: Case) -> bool:
    """Does the Case have an upstream gradient in which two elements have the same address?"""
    if case.upstream is None:
        return False
    return repeats_an_address(Machine(case.buffers, case.inputs).values[case.upstream])
