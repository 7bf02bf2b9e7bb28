"""Cures and detours for torch_xla's known defects with views, and conditions for meeting them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stridewise.backends.lazy import aten, torch
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.predicates import history
from stridewise.backends.torch.defects.expanding import Expansion, note_view, write_to_a_copy
from stridewise.backends.torch.overriding import NamedArguments, overriding
from stridewise.case import Case, Ref, Step
from stridewise.case.operations import OPERATIONS, Kind
from stridewise.case.strides import format_strides, is_dense
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.storage import Storage

_WRITES = {op.torch_name for op in OPERATIONS.values() if op.kind is Kind.WRITE and not op.built_on}
_VIEWS = {op.torch_name for op in OPERATIONS.values() if op.kind in (Kind.VIEW, Kind.METADATA)}


def _asks_for_a_format(step: Step) -> bool:
    return step.op == "to" and step["memory_format"] != "preserve_format" and not step["copy"]


def _copies_for_strides(event: Event) -> bool:
    goes_by_strides = event.step.op in ("contiguous", "reshape", "flatten") or _asks_for_a_format(event.step)
    return goes_by_strides and event.results[0].storage is not event.input.storage


def _sharing_would_show(case: Case) -> bool:
    """Would the Case's results change if steps such as reshape gave a view where PyTorch gives a copy?"""
    events = history(case)
    lasting = {event.input.storage for event in events if event.on_input}
    for event in events:
        named = zip(event.step.results, event.results, strict=True)
        lasting.update(result.storage for name, result in named if name in case.outputs)
    originals: dict[Storage, Storage] = {}
    for position, event in enumerate(events):
        storage = event.input.storage
        original = originals.get(storage, storage)
        if _copies_for_strides(event):
            originals[event.results[0].storage] = original
        elif event.step.operation.kind is Kind.WRITE:
            others = {original, *(copy for copy in originals if originals[copy] is original)} - {storage}
            read = {operand.storage for reader in events[position:] for operand in reader.operands.values()}
            if others & (lasting | read):
                return True
    return False


def spell_out_copies(case: Case) -> Case | None:
    """Rewrite the Case so that whether a step copies no longer depends on strides, which XLA lacks.

    If the strides make PyTorch copy in a step such as reshape, and a later write would show it, a clone is
    added. If `to(memory_format=channels_last)` makes no copy in PyTorch, that argument is dropped.
    """
    steps, copies_matter = [], _sharing_would_show(case)
    for event in history(case):
        step, copies = event.step, _copies_for_strides(event)
        if copies and copies_matter:
            alias = f"{step.results[0]}_alias"
            steps += [replace(step, results=(alias,)), Step("clone", {"input": Ref(alias)}, step.results)]
        elif not copies and _asks_for_a_format(step) and step["memory_format"] != "contiguous_format":
            steps.append(step.with_arguments(memory_format="preserve_format"))
        else:
            steps.append(step)
    return None if tuple(steps) == case.steps else replace(case, steps=tuple(steps))


@contextmanager
def keep_what_no_window_changed() -> Iterator[None]:
    """After a write to `x.unfold(...)`, correct the elements of x that lie in no window or in several."""
    bases = []

    @wrapping("torch:Tensor.unfold")
    def with_alias(unfold: Original, *arguments: Any, **keywords: Any) -> Any:
        # Only the views before the last one are replayed ahead of a write, and so show us their base.
        return aten.alias(unfold(*arguments, **keywords))

    @overriding("XLA", "unfold_copy")
    def noting_the_base(own: Original, call: NamedArguments) -> Any:
        bases.append(call["self"])
        return own()

    @overriding("XLA", "unfold_backward")
    def scattering(own: Original, call: NamedArguments) -> Any:
        node = torch._C._current_autograd_node()
        if node and node.name().startswith("UnfoldBackward"):  # a real backward pass, not a write
            return own()
        base, new = bases.pop().cpu(), call["grad_in"].cpu()
        window = call["dim"], call["size"], call["step"]
        places = torch.arange(base.numel()).view(base.shape).unfold(*window)
        old = base.unfold(*window)
        changed = (new != old) | (new.signbit() != old.signbit())
        right = base.put(places[changed], new[changed])
        windows = places.flatten().bincount(minlength=base.numel()).view(base.shape)
        is_spoiled = (windows != 1) | ((right == 0) & right.signbit())  # the sum starts from 0.0
        if not is_spoiled.any():
            return own()
        return torch.where(is_spoiled, right, own().cpu()).to(call["grad_in"].device)

    with with_alias(), noting_the_base(), scattering():
        yield


def write_past_expand() -> Any:
    """Redirect a write to an expanded tensor to a copy, and copy the changes into the unexpanded tensor."""

    def handle(mode: Any, function: Original, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def step(tensor: Any) -> Any:
            return function(tensor, *args[1:], **kwargs or {})

        if args and hasattr(args[0], "expansion") and function.__name__ in _WRITES:
            with mode:
                write_to_a_copy(args[0].expansion, step)
            return args[0]
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.expand:
            result.expansion = Expansion(args[0], result.shape)
        elif args and function.__name__ in _VIEWS and _is_view(result):
            note_view(args[0], step, result)
        return result

    return type("Mode", (torch.overrides.TorchFunctionMode,), {"__torch_function__": handle})()


def _is_view(result: Any) -> bool:
    """Did a call return views? Indexing, reshape and their like may return a copy instead."""
    return isinstance(result, tuple) or result._base is not None


@overriding("XLA", "diagonal_copy", "diagonal_scatter")
def swap_the_leading_axes(own: Original, call: NamedArguments) -> Any:
    """Replace diagonal(offset, 0, 1) by the equal diagonal(-offset, 1, 0), which torch_xla gets right."""
    rank = call["self"].dim()
    if rank > 2 and (call["dim1"] % rank, call["dim2"] % rank) == (0, 1):
        return own(offset=-call["offset"], dim1=1, dim2=0)
    return own()


def _may_be_taken_for_a_slice(shape: Sequence[int], size: list[int], stride: list[int]) -> bool:
    """Could torch_xla mistake an as_strided with this size and stride for a slice of a tensor of `shape`?

    It may if the view has one axis fewer, or differs on exactly one axis by being longer or in its stride.
    """
    if len(size) != len(shape):
        return 0 < len(size) == len(shape) - 1 and stride == sorted(stride, reverse=True)
    axes = zip(size, stride, shape, format_strides(tuple(shape)), strict=True)
    cuts = [n < extent and step == dense for n, step, extent, dense in axes if (n, step) != (extent, dense)]
    return len(cuts) == 1 and not cuts[0]


@overriding("XLA", "as_strided_copy")
def gather_instead_of_slicing(own: Original, call: NamedArguments) -> Any:
    """Keep torch_xla from mistaking an as_strided for a slice, by adding an axis of size 1 for the call."""
    x, size, stride, offset = call.values()
    if offset or not _may_be_taken_for_a_slice(x.shape, size, stride):
        return own()
    return torch.select_copy(own(size=[1, *size], stride=[0, *stride]), 0, 0)


@overriding("XLA", "as_strided_scatter")
def scatter_gaps_on_the_cpu(own: Original, call: NamedArguments) -> Any:
    """Run as_strided_scatter on the CPU if its smallest stride is 1 and its strides leave gaps or overlap."""
    if min(call["stride"], default=0) != 1 or is_dense(call["size"], call["stride"]):
        return own()
    base, source, *place = call.values()
    return base.cpu().as_strided_scatter(source.cpu(), *place).to(base.device)


@overriding("XLA", "slice_copy.Tensor", "slice_scatter")
def clamp_slice_bounds(own: Original, call: NamedArguments) -> Any:
    """Replace a slice's negative start or end by 0 if it points before the beginning of the axis."""
    extent = call["self"].size(call["dim"])
    return own(**{bound: 0 for bound in ("start", "end") if (call[bound] or 0) < -extent})


@overriding("XLA", "diagonal_scatter")
def skip_an_empty_diagonal(own: Original, call: NamedArguments) -> Any:
    """Replace a diagonal_scatter of no elements by a clone."""
    return own() if call["src"].numel() else call["self"].clone()
