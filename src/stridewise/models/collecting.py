"""Makes a Case of each distinct group of connected operations in a model's run, while the run goes on."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stridewise.case import Buffer, Case, InvalidCase
from stridewise.case.operations import Trait
from stridewise.case.strides import Sizes
from stridewise.case.validation import validate
from stridewise.models.cutting import Cutter, Piece
from stridewise.models.data import choosing_buffers
from stridewise.models.events import ModelEvent, Place, Stack, View
from stridewise.models.layers import first_events
from stridewise.models.scaling import cropped_data, scaled_down
from stridewise.models.sketch import Sketch, case_of, outputs_of, real_data, sketch_of
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate

# Each turn of a loop may give a new Case, with its own copy of a cache. Once they hold this much together,
# later ones borrow their large buffers from earlier ones.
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


@dataclass
class _Found:
    """A Case whose outputs are not known yet, with each group of the model's operations that gave it."""

    case: Case
    true_shapes: Mapping[str, Sizes] | None
    pieces: list[Piece] = field(default_factory=list)


def _is_defined(case: Case) -> bool:
    try:
        evaluate(case)
    except (InvalidArgument, UndefinedBehavior):
        return False
    return True


def _scaled(piece: Piece, sketch: Sketch) -> Case | None:
    """Scale a too large Case down. Return None if that fails, or if it is a loop that can be split."""
    has_turns = len({(node.event.place, node.event.stack) for node in piece}) < len(piece)
    if (has_turns and sketch.fits_in_parts) or (smaller := scaled_down(sketch)) is None:
        return None
    case = case_of(piece, smaller, cropped_data(sketch, smaller, real_data(piece)))
    chooses_by_data = case.has(Trait.INDEXED, Trait.ALONG_AXIS) or any(
        "mask" in step.arguments for step in case.steps
    )
    return None if chooses_by_data and not _is_defined(case) else case


class Collector:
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
        self._to_borrow: dict[tuple[str, int], Buffer] = {}  # by dtype and size
        self._skipped: Counter[Place] = Counter()

    def _key(self, piece: Piece, sketch: Sketch) -> tuple[str, bytes]:
        structure, digest = sketch.structure, hashlib.sha256()
        if structure not in self._choosing:
            self._choosing[structure] = choosing_buffers(sketch.inputs, sketch.steps)
        if numbers := self._choosing[structure]:
            for array in real_data(piece, numbers):
                digest.update(array.view("uint8").data)
        return structure, digest.digest()

    def _make(self, piece: Piece, sketch: Sketch, borrowed: Mapping[int, Buffer]) -> _Found | None:
        is_too_large = max(sketch.loads()) > 1
        case = _scaled(piece, sketch) if is_too_large else case_of(piece, sketch, real_data(piece))
        if case is None:
            return None
        if borrowed and not is_too_large:
            case = replace(case, buffers=tuple(borrowed.get(n, own) for n, own in enumerate(case.buffers)))
        try:
            validate(case)
        except InvalidCase:
            return None
        pairs = list(zip(sketch.inputs, case.inputs, strict=True))
        if is_too_large:
            changes = [
                f"{new.name} from {old.shape} to {new.shape}" for old, new in pairs if old.shape != new.shape
            ]
            self.warnings.append(
                f"NOT CHECKED at its true size: Case {len(self._found)}, from {piece[0].event.place}, "
                f"is beyond the limits and was scaled down{': ' if changes else ''}{', '.join(changes[:3])}"
            )
        self._found.append(
            _Found(case, {new.name: old.shape for old, new in pairs} if is_too_large else None)
        )
        return self._found[-1]

    def _borrowed(self, sketch: Sketch) -> dict[int, Buffer] | None:
        """Find, for each large buffer, one of the same dtype and size from an earlier turn of a loop.

        The result is keyed by the buffer's number. It is None if some buffer has no such replacement.
        """
        if max(sketch.loads()) > 1 and not sketch.fits_in_parts:  # scaling would change the sizes
            return None
        choosing, borrowed = self._choosing[sketch.structure], {}
        for view in reversed(sketch.inputs):  # a buffer has the dtype of its first input
            if (size := sketch.sizes[view.buffer]) > LARGE_BUFFER:
                if view.buffer in choosing or (view.dtype, size) not in self._to_borrow:
                    return None
                borrowed[view.buffer] = self._to_borrow[view.dtype, size]
        return borrowed

    def _note_turn(self, case: Case) -> None:
        self._bytes_of_turns += sum(len(buffer.data) for buffer in case.buffers)
        self._to_borrow |= {(buffer.dtype, buffer.size): buffer for buffer in case.buffers}

    def _add_piece(self, piece: Piece) -> None:
        sketch, events = sketch_of(piece), [node.event for node in piece]
        if (key := self._key(piece, sketch)) not in self._known:
            site = events[0].place, events[0].stack
            turn = self._turns[site] = self._turns[site] + 1
            # The turns 1, 2, 4, 8, ... always get their own data, so that some late ones have a Case.
            is_rationed = self._bytes_of_turns > MAX_BYTES_OF_TURNS and turn.bit_count() > 1
            if (borrowed := self._borrowed(sketch) if is_rationed else {}) is None:
                self._skipped[events[0].place] += 1
                return
            found = self._known[key] = self._make(piece, sketch, borrowed)
            if found and turn > 1 and not is_rationed:
                self._note_turn(found.case)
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
                f"NOT CHECKED: {count} turns of the loop in {place} differ in their large tensors, "
                f"and have no Case, since those of other turns hold {MAX_BYTES_OF_TURNS >> 20} MiB already"
            )
        cases = [replace(found.case, outputs=outputs_of(found.pieces, found.case)) for found in self._found]
        origins = [
            Origin(tuple(node.event.place for node in found.pieces[0]), len(found.pieces), found.true_shapes)
            for found in self._found
        ]
        return cases, origins
