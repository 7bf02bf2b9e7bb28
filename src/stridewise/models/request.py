"""The arguments of one call of `check_model`, and the model that they describe."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stridewise.backends import Backend
from stridewise.checking.options import Settings, require_whole
from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import ModelTrace, require_call, trace_quietly

Build = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class Request:
    """Holds the arguments of one call of `check_model`. `ranges` is its argument `sizes`."""

    build: Build
    backend: str | Backend
    ranges: Ranges
    calls: int
    options: Mapping[str, Any]
    allow: Collection[str]
    settings: Settings

    def __post_init__(self) -> None:
        if not callable(self.build) or hasattr(self.build, "named_parameters"):
            wanted = "a function that returns (model, args), such as `lambda: (model, (x,))`"
            raise TypeError(f"build is {wanted}, not a {type(self.build).__name__}")
        try:
            with suppress(ValueError):  # a built-in function may have no signature
                inspect.signature(self.build).bind(**self.ranges)
        except TypeError as error:
            raise TypeError(f"build is called with the names in sizes {[*self.ranges]}: {error}") from None
        require_whole("calls", self.calls)
        if not 0 <= self.seed < 1 << 32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, not {self.seed!r}")
        if not isinstance(self.options, Mapping) or not all(isinstance(name, str) for name in self.options):
            raise TypeError(f"options maps the compiler's keywords to values, and cannot be {self.options!r}")

    @property
    def seed(self) -> int:
        return int(self.settings.seed)

    def built(self, sizes: Drawn) -> tuple[Any, Sequence[Any], Mapping[str, Any]]:
        """Seed the global random generators, call `build`, and return the model, its args and its kwargs."""
        from stridewise.models.recording.state import seed_everything

        seed_everything(self.seed)
        returned: Any = self.build(**sizes)
        if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
            got = f"{len(returned)} values" if type(returned) is tuple else f"a {type(returned).__name__}"
            raise TypeError(
                f"build must return (model, args) or (model, args, kwargs), but it returned {got}"
            )
        model, args, *rest = returned
        kwargs = rest[0] if rest and rest[0] is not None else {}
        require_call(model, args, kwargs)
        return model, args, kwargs

    def trace_at(self, sizes: Drawn) -> ModelTrace:
        """Build the model at these sizes, and trace it. The caller's random state stays as it was."""
        from stridewise.models.recording.state import kept_random_state

        try:
            with kept_random_state():
                return trace_quietly(*self.built(sizes))
        except Exception as error:
            if sizes:
                error.add_note(f"with {described(sizes)}; build may raise stridewise.Unsupported to decline")
            raise
