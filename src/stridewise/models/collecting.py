"""Makes a Case of each distinct group of connected operations in a model's run, while the run goes on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stridewise.case import Buffer, Case, InvalidCase
from stridewise.case.operations import Trait
from stridewise.case.strides import Sizes
from stridewise.case.validation import validate
from stridewise.models.cutting import Cutter, Node, halved
from stridewise.models.data import choosing_buffers
from stridewise.models.events import ModelEvent, Place, Stack, View
from stridewise.models.layers import first_events
from stridewise.models.scaling import cropped_data, scaled_down
from stridewise.models.sketch import Piece, Sketch
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate

# Each iteration of a loop may give a new Case, with its own copy of a cache. Once these hold so many bytes,
# later Cases borrow their large buffers from earlier ones.
MAX_BYTES_OF_TURNS = 1 << 26
LARGE_BUFFER = 1 << 14  # elements


@dataclass(frozen=True)
class Origin:
    """Says which modules and source lines of a model a Case comes from, and how often it occurred."""

    places: tuple[Place, ...]  # one for each step
    occurrences: int = 1  # how often the run held these steps
    true_shapes: Mapping[str, Sizes] | None = None  # of the inputs, if the Case is scaled down

    @property
    def place(self) -> Place:
        return self.places[0]


class _Found(NamedTuple):
    """A Case that still lacks its outputs and input names, with each occurrence of it in the model's run."""

    case: Case
    sketch: Sketch  # at the true sizes
    pieces: list[Piece]


def _valid_case(piece: Piece, sketch: Sketch) -> Case | None:
    """Make a Case from a group of a model's steps, with smaller tensors if it is too large.

    Return None if no valid Case results, or if the steps are too large only together and span several
    iterations of a loop. The caller then cuts the group in two.
    """
    if sketch.is_too_large and sketch.fits_in_parts and piece.has_turns:
        return None
    fitting = scaled_down(sketch) if sketch.is_too_large else sketch
    if fitting is None:
        return None
    data = [piece.contents(number) for number in range(len(sketch.sizes))]
    if sketch.is_too_large:
        data = cropped_data(sketch, fitting, data)
    case = Case(tuple(map(Buffer.of, data)), fitting.inputs, fitting.steps, outputs=())
    has_masks = any("mask" in step.arguments for step in case.steps)
    try:
        validate(case)
        if sketch.is_too_large and (has_masks or case.has(Trait.INDEXED, Trait.ALONG_AXIS)):
            evaluate(case)  # cropped indices and masks may no longer fit
    except (InvalidCase, InvalidArgument, UndefinedBehavior):
        return None
    return case


class _LoopBudget:
    """Limits the total memory of the Cases that come from the iterations of a model's loops."""

    def __init__(self) -> None:
        self._turns: Counter[tuple[Place, Stack]] = Counter()  # how many distinct Cases began there
        self._bytes = 0
        self._to_borrow: dict[tuple[str, int], Buffer] = {}  # by dtype and size

    def admit(self, case: Case, first: ModelEvent, choosing: set[int]) -> Case | None:
        """Return the Case, with its large buffers replaced by earlier Cases' if loops use too much memory.

        Return None if no earlier buffer fits. `first` is the Case's first operation. `choosing` holds the
        numbers of its buffers of indices and masks, which can be replaced only by equal ones.
        """
        self._turns[first.place, first.stack] += 1
        turn = self._turns[first.place, first.stack]
        if turn == 1:
            return case
        # Iterations 2, 4, 8, ... always keep their own data, so that a loop whose sizes grow has late Cases.
        if self._bytes <= MAX_BYTES_OF_TURNS or turn.bit_count() == 1:
            self._bytes += sum(len(buffer.data) for buffer in case.buffers)
            self._to_borrow |= {(buffer.dtype, buffer.size): buffer for buffer in case.buffers}
            return case
        buffers = list(case.buffers)
        for number, own in enumerate(case.buffers):
            if own.size > LARGE_BUFFER:
                earlier = self._to_borrow.get((own.dtype, own.size))
                if earlier is None or (number in choosing and earlier != own):
                    return None
                buffers[number] = earlier
        return replace(case, buffers=tuple(buffers))


class Collector:
    """Turns a model's recorded operations into Cases. Steps that repeat, as layers do, give one Case."""

    def __init__(self) -> None:
        self.events: list[ModelEvent] = []
        self.kept: set[ModelEvent] = set()  # the events that some Case holds
        self.warnings: list[str] = []
        self._cutter = Cutter()
        self._budget = _LoopBudget()
        self._choosing: dict[str, set[int]] = {}  # the buffers with indices and masks, by structure
        # By structure and a digest of the indices and masks; None if no Case can be made.
        self._found: dict[tuple[str, bytes], _Found | None] = {}
        self._skipped: Counter[Place] = Counter()

    def _add_piece(self, nodes: Sequence[Node]) -> None:
        piece, first = Piece(nodes), nodes[0].event
        sketch = piece.sketch()
        if sketch.structure not in self._choosing:
            self._choosing[sketch.structure] = choosing_buffers(sketch.inputs, sketch.steps)
        choosing = self._choosing[sketch.structure]
        key = sketch.structure, piece.digest(choosing)
        if key not in self._found:
            case = _valid_case(piece, sketch)
            if case is None:
                self._found[key] = None
            elif admitted := self._budget.admit(case, first, choosing):
                self._found[key] = _Found(admitted, sketch, [])
            else:
                self._skipped[first.place] += 1
                return
        if found := self._found[key]:
            found.pieces.append(piece)
            self.kept.update(node.event for node in nodes)
        elif len(nodes) > 1:
            for smaller in halved(nodes):
                self._add_piece(smaller)
        else:
            self.warnings.append(
                f"NOT CHECKED: {first.name} in {first.place} is beyond the limits of a Case, "
                "and could not be scaled down"
            )

    def add(self, events: Sequence[ModelEvent]) -> None:
        """Make Cases of the model's next recorded operations. No Case spans two calls of this method."""
        self.events += events
        for piece in self._cutter.pieces(events, first_events(events)):
            self._add_piece(piece)

    def _finished(self, number: int, found: _Found) -> tuple[Case, Origin]:
        """Return a Case with its outputs and input names set, and its origin. Warn if it was scaled down."""
        piece = found.pieces[0]
        case = replace(found.case, outputs=piece.outputs(found.pieces)).renamed(piece.models_names())
        origin = Origin(tuple(node.event.place for node in piece.nodes), len(found.pieces))
        if not found.sketch.is_too_large:
            return case, origin
        true_shapes = {new.name: old.shape for old, new in zip(found.sketch.inputs, case.inputs, strict=True)}
        changed = [view for view in case.inputs if view.shape != true_shapes[view.name]]
        changes = [f"{view.name} from {true_shapes[view.name]} to {view.shape}" for view in changed[:3]]
        self.warnings.append(
            f"NOT CHECKED at its true size: Case {number}, from {origin.place}, "
            f"is beyond the limits and was scaled down{': ' if changes else ''}{', '.join(changes)}"
        )
        return case, replace(origin, true_shapes=true_shapes)

    def finish(self, returned: Iterable[View]) -> list[tuple[Case, Origin]]:
        """Return each Case and where it comes from. `returned` holds the model's output tensors."""
        for view in returned:
            self._cutter.needed_outside(view)
        for place, count in self._skipped.items():
            self.warnings.append(
                f"NOT CHECKED: {count} turns of the loop in {place} differ in their large tensors, "
                f"and have no Case, since those of other turns hold {MAX_BYTES_OF_TURNS >> 20} MiB already"
            )
        with_case = [found for found in self._found.values() if found]
        return [self._finished(number, found) for number, found in enumerate(with_case)]
