"""`trace_model` runs a model once, and turns its window, layout and in-place operations into Cases."""

import gc
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stridewise.case import Case
from stridewise.models.collecting import Collector, Origin
from stridewise.models.events import ModelEvent

_NAMES_SHOWN = 8


class ModelWarning(UserWarning):
    """A part of a model was not checked, or not at its true size."""


@dataclass(frozen=True)
class Summary:
    """Counts the operations of a model's run that its Cases hold, and lists what was not checked."""

    operations: int
    kept: int
    cut_out: Counter[str] = field(default_factory=Counter)  # the others, by name
    warnings: tuple[str, ...] = ()  # a line for each thing that is NOT CHECKED

    @property
    def share_kept(self) -> float:
        return self.kept / self.operations if self.operations else 0.0

    def lines(self) -> list[str]:
        lines = [f"Kept {self.kept} of {self.operations} operations ({self.share_kept:.0%})."]
        if self.cut_out:
            commonest = [f"{name} ({count})" for name, count in self.cut_out.most_common(_NAMES_SHOWN)]
            more = ", ..." if len(self.cut_out) > _NAMES_SHOWN else ""
            lines.append(f"Cut out: {', '.join(commonest)}{more}")
        return [*lines, *self.warnings]

    def __str__(self) -> str:
        return "\n".join(self.lines())


class ModelTrace(tuple[Case, ...]):
    """A tuple of a model's Cases. `origins[i]` says where in the model Case i comes from."""

    origins: tuple[Origin, ...]
    summary: Summary

    @classmethod
    def of(cls, cases: Sequence[Case], origins: Sequence[Origin], summary: Summary) -> "ModelTrace":
        trace = cls(cases)
        trace.origins, trace.summary = tuple(origins), summary
        return trace

    @property
    def share_kept(self) -> float:
        """The fraction of the model's operations that are in some Case, counting each repeat of a layer."""
        return self.summary.share_kept

    def __repr__(self) -> str:
        lines = [f"{len(self)} {'Case' if len(self) == 1 else 'Cases'}. {self.summary}"]
        for number, (case, origin) in enumerate(zip(self, self.origins, strict=True)):
            times = f", {origin.occurrences} times" if origin.occurrences > 1 else ""
            ops = " ".join(dict.fromkeys(step.op for step in case.steps))
            lines.append(f"[{number}] {origin.place}{times}: {ops}")
        return "\n".join(lines)


def _unknown_writes(events: Sequence[ModelEvent]) -> Iterator[str]:
    """Yield a warning for each operation and source line in `events`: writes that no Case can express."""
    alike: dict[tuple[str, str, int], list[ModelEvent]] = {}
    for event in events:
        alike.setdefault((event.name, event.place.file, event.place.line), []).append(event)
    for repeats in alike.values():
        views = [view for event in repeats for view in event.writes]
        lasting = [view.name or "a tensor from outside" for view in views if view.record.existed_before]
        target = " and ".join(dict.fromkeys(lasting)) or "an intermediate result"
        times = f" ({len(repeats)} times)" if len(repeats) > 1 else ""
        line = f"NOT CHECKED: {repeats[0].name} writes {target} in {repeats[0].place}{times}"
        yield f"{line}; later steps take what it wrote as an input"


def require_call(model: object, args: object, kwargs: object) -> None:
    if not callable(model):
        raise TypeError(f"a model is a module or another callable, not {type(model).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args is a tuple of the model's arguments, such as (x,), not {type(args).__name__}")
    if not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs maps the model's keywords to values, and cannot be {type(kwargs).__name__}")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Switch garbage collection off. Scanning a trace's many live objects can take longer than the model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _trace(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> ModelTrace:
    from stridewise.models.recording.recorder import ModelRecorder
    from stridewise.models.recording.state import kept_random_state

    collector = Collector()
    recorder = ModelRecorder(model, collector.add)
    with kept_random_state():
        found = collector.finish(recorder.run(model, args, kwargs))
    others = [event for event in collector.events if event not in collector.kept]
    lines = [*collector.warnings, *_unknown_writes([event for event in others if event.writes])]
    for name in recorder.written_unseen:
        lines.append(f"NOT CHECKED: something wrote {name or 'a tensor'} without PyTorch's dispatcher")
    cut_out = Counter(event.name for event in others)
    summary = Summary(len(collector.events), len(collector.kept), cut_out, tuple(dict.fromkeys(lines)))
    return ModelTrace.of([case for case, _ in found], [origin for _, origin in found], summary)


@_without_garbage_collection()
def trace_quietly(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> ModelTrace:
    """Trace a model into Cases as `trace_model` does, but only list the warnings in the trace's summary."""
    require_call(model, args, kwargs)
    import torch

    # Autograd would keep every intermediate result, so only a model that asks for gradients runs with it.
    try:
        with torch.no_grad():
            return _trace(model, args, kwargs)
    except RuntimeError as error:
        if not re.search("not require grad|n't require grad", str(error)):
            raise
    with torch.enable_grad():
        return _trace(model, args, kwargs)


def trace_model(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> ModelTrace:
    """Run `model(*args, **kwargs)` once, and return its window, layout and in-place operations as Cases.

    Other operations are cut out, and their results become inputs. The Cases keep the data, strides, offsets
    and shared storages that the model's tensors had. The model, its inputs and the random state are left as
    they were. docs/model-traces.md describes the cuts and the limits.
    """
    trace = trace_quietly(model, args, {} if kwargs is None else kwargs)
    if trace.summary.warnings:
        warnings.warn("\n".join(trace.summary.warnings), ModelWarning, stacklevel=2)
    return trace
