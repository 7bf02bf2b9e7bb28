"""Patches for known defects in exporting unfold and fold to ONNX, and conditions for meeting them."""

from typing import Any

from stridewise.backends.onnxruntime.defects.overriding import Original, described, translating
from stridewise.backends.predicates import history
from stridewise.case import Case


@translating("aten.im2col.default")
def unfold_a_batch_of_one(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Exports an unbatched unfold by adding a batch axis of size 1, and removing it from the result."""
    if len(x.shape) == 4:
        return translate(x, *window)
    batch = described(op.Unsqueeze(x, [0]), x.dtype, type(x.shape)([1, *x.shape]))
    return op.Squeeze(translate(batch, *window), [0])


@translating("aten.col2im.default")
def fold_a_batch_of_one(translate: Original, op: Any, x: Any, *window: Any) -> Any:
    """Exports an unbatched fold by adding a batch axis of size 1, and removing it from the result."""
    if len(x.shape) == 3:
        return translate(x, *window)
    return op.Squeeze(translate(op.Unsqueeze(x, [0]), *window), [0])


def unfolds_without_a_batch(case: Case) -> bool:
    return any(e.step.op == "unfold" and len(e.input.shape) == e.step.rank + 1 for e in history(case))


def unfolds_nothing(case: Case) -> bool:
    return any(event.step.op == "unfold" and 0 in event.input.shape for event in history(case))


def shuffles_nothing(case: Case) -> bool:
    shuffles = ("pixel_shuffle", "pixel_unshuffle")
    return any(event.step.op in shuffles and 0 in event.input.shape for event in history(case))
