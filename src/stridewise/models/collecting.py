"""Makes a Case of each distinct group of connected operations in a model's run, while the run goes on."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stridewise.case import Case, InvalidCase
from stridewise.case.operations import Trait
from stridewise.case.strides import Sizes
from stridewise.case.validation import validate
from stridewise.models.cutting import Cutter, Node
from stridewise.models.data import choosing_buffers
from stridewise.models.events import ModelEvent, Place, Stack, View
from stridewise.models.layers import first_events
from stridewise.models.scaling import cropped_data, scaled_down
from stridewise.models.sketch import Piece, Sketch
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate

# Each turn of a loop may give a new Case, with its own copy of a cache. Once they hold this much together,
# only some of the later turns with a large buffer get one.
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
    """A Case whose outputs are not known yet, with each group of the model's operations that gave it."""

    case: Case
    true_shapes: Mapping[str, Sizes] | None
    pieces: list[Piece]


def _valid_case(piece: Piece, sketch: Sketch) -> Case | None:
    """Make a Case, scaled down if need be. Return None if that fails, or for a loop that can be split."""
    smaller: Sketch | None = sketch
    if sketch.is_too_large:
        has_turns = len({(node.event.place, node.event.stack) for node in piece.nodes}) < len(piece.nodes)
        smaller = None if has_turns and sketch.fits_in_parts else scaled_down(sketch)
    if smaller is None:
        return None
    data = [piece.contents(number) for number in range(len(sketch.sizes))]
    case = piece.case(smaller, data if smaller is sketch else cropped_data(sketch, smaller, data))
    has_masks = any("mask" in step.arguments for step in case.steps)
    try:
        validate(case)
        if smaller is not sketch and (has_masks or case.has(Trait.INDEXED, Trait.ALONG_AXIS)):
            evaluate(case)  # cropped indices and masks may no longer fit
    except (InvalidCase, InvalidArgument, UndefinedBehavior):
        return None
    return case


class Collector:
    """Takes the recorded operations of a model's run in batches, and keeps one Case for equal pieces."""

    def __init__(self) -> None:
        self.events: list[ModelEvent] = []
        self.kept: set[ModelEvent] = set()  # the events that some Case holds
        self.warnings: list[str] = []
        self._cutter = Cutter()
        self._found: list[_Found] = []
        self._choosing: dict[str, set[int]] = {}  # the buffers with indices and masks, by structure
        # By structure, indices and masks; None if no Case can be made.
        self._known: dict[tuple[str, bytes], _Found | None] = {}
        self._turns: Counter[tuple[Place, Stack]] = Counter()  # how many distinct pieces began there
        self._bytes_of_turns = 0
        self._skipped: Counter[Place] = Counter()

    def _key(self, piece: Piece, sketch: Sketch) -> tuple[str, bytes]:
        structure, digest = sketch.structure, hashlib.sha256()
        if structure not in self._choosing:
            self._choosing[structure] = choosing_buffers(sketch.inputs, sketch.steps)
        for number in sorted(self._choosing[structure]):
            digest.update(piece.contents(number).view("uint8").data)
        return structure, digest.digest()

    def _make(self, piece: Piece, sketch: Sketch) -> _Found | None:
        if (case := _valid_case(piece, sketch)) is None:
            return None
        true_shapes = None
        if sketch.is_too_large:
            true_shapes = {new.name: old.shape for old, new in zip(sketch.inputs, case.inputs, strict=True)}
            changed = [view for view in case.inputs if view.shape != true_shapes[view.name]]
            changes = [f"{view.name} from {true_shapes[view.name]} to {view.shape}" for view in changed[:3]]
            self.warnings.append(
                f"NOT CHECKED at its true size: Case {len(self._found)}, from {piece.nodes[0].event.place}, "
                f"is beyond the limits and was scaled down{': ' if changes else ''}{', '.join(changes)}"
            )
        self._found.append(_Found(case, true_shapes, []))
        return self._found[-1]

    def _add_piece(self, nodes: Sequence[Node]) -> None:
        piece, events = Piece(nodes), [node.event for node in nodes]
        sketch = piece.sketch()
        if (key := self._key(piece, sketch)) not in self._known:
            site = events[0].place, events[0].stack
            turn = self._turns[site] = self._turns[site] + 1
            # The turns 1, 2, 4, 8, ... always get a Case, so that some late ones have one.
            is_rationed = self._bytes_of_turns > MAX_BYTES_OF_TURNS and turn.bit_count() > 1
            if is_rationed and max(sketch.sizes) > LARGE_BUFFER:
                self._skipped[events[0].place] += 1
                return
            found = self._known[key] = self._make(piece, sketch)
            if found and turn > 1:
                self._bytes_of_turns += sum(len(buffer.data) for buffer in found.case.buffers)
        if found := self._known[key]:
            found.pieces.append(piece)
            self.kept.update(events)
        elif len(events) > 1:
            middle = len(events) // 2
            for half in (events[:middle], events[middle:]):
                for smaller in Cutter().pieces(half):
                    self._add_piece(smaller)
        else:
            self.warnings.append(
                f"NOT CHECKED: {events[0].name} in {events[0].place} is beyond the limits of a Case, "
                "and could not be scaled down"
            )

    def add(self, events: Sequence[ModelEvent]) -> None:
        """Make Cases of the model's next recorded operations. No Case spans two calls of this method."""
        self.events += events
        for piece in self._cutter.pieces(events, first_events(events)):
            self._add_piece(piece)

    def finish(self, returned: Iterable[View]) -> tuple[list[Case], list[Origin]]:
        """Return the Cases and where each comes from. `returned` holds the model's output tensors."""
        for view in returned:
            self._cutter.needed_outside(view)
        for place, count in self._skipped.items():
            self.warnings.append(
                f"NOT CHECKED: {count} turns of the loop in {place} differ from the others and have no Case, "
                f"since those of earlier turns hold {MAX_BYTES_OF_TURNS >> 20} MiB already"
            )
        cases, origins = [], []
        for case, true_shapes, pieces in self._found:
            cases.append(replace(case, outputs=pieces[0].outputs(pieces)))
            origins.append(
                Origin(tuple(node.event.place for node in pieces[0].nodes), len(pieces), true_shapes)
            )
        return cases, origins
