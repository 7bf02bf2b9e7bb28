"""Divides a model's operations at its layers and loops, so that a repeated layer gives equal Cases."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from stridewise.case.arguments import replaced
from stridewise.models.events import ModelEvent, RecordedCall, View

# Compile time grows faster than the number of steps, so long sequences are split.
_STEPS_IN_A_STRETCH = 200


def _signature(event: ModelEvent, call: RecordedCall) -> tuple[object, ...]:
    """Return a key of an operation's call stack and arguments, with tensors reduced to dtype and layout."""

    def placement(view: View) -> tuple[object, ...]:
        return view.dtype, view.offset, view.shape, view.strides

    return event.stack, call.op, repr(replaced(tuple(call.arguments.items()), View, placement))


def _turns_of_loops(kept: Sequence[ModelEvent]) -> Iterator[int]:
    """Yield the indices in a list of operations at which identical iterations of a loop begin and end."""
    signatures = [_signature(event, event.call) for event in kept if event.call]
    last_seen: dict[tuple[object, ...], int] = {}
    for position, signature in enumerate(signatures):
        start = last_seen.get(signature)
        last_seen[signature] = position
        if start is None or position - start > _STEPS_IN_A_STRETCH:
            continue
        has_jumped_back = kept[position].stack <= kept[position - 1].stack
        end = 2 * position - start
        if has_jumped_back and signatures[start:position] == signatures[position:end]:
            yield from (start, position, end)


def _with_long_stretches_cut(kept: Sequence[ModelEvent], cuts: Sequence[int]) -> Iterator[int]:
    """Split a list of operations at the indices `cuts`, and long parts again. Yield each part's start."""
    for start, stop in pairwise(cuts):
        yield start
        for position in range(start, stop):
            length = position - start
            is_new_line = kept[position].place != kept[position - 1].place
            if length >= 2 * _STEPS_IN_A_STRETCH or (length >= _STEPS_IN_A_STRETCH and is_new_line):
                yield position
                start = position


def first_events(events: Sequence[ModelEvent]) -> set[ModelEvent]:
    """Return the operations at which Cases must begin: the first of each layer or repeated loop body.

    A long sequence of operations with no such boundary is divided too.
    """
    firsts: set[ModelEvent] = set()
    for _, section in groupby(events, key=lambda event: event.section):
        kept = [event for event in section if event.call]
        cuts = sorted({0, len(kept), *_turns_of_loops(kept)})
        firsts.update(kept[position] for position in _with_long_stretches_cut(kept, cuts))
    return firsts
