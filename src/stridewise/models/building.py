"""Calls a user's `build` so that it gives the same model each time."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.backends import Backend
from stridewise.case.files import StrPath
from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import ModelTrace, require_call, trace_quietly

Build = Callable[..., tuple[Any, ...]]


def require_build(build: Any, ranges: Ranges) -> None:
    """Raise a TypeError unless it is a function that takes the sizes."""
    if not callable(build) or hasattr(build, "named_parameters"):
        raise TypeError(
            f"build is a function that returns (model, args), such as `lambda: (model, (x,))`, "
            f"not a {type(build).__name__}"
        )
    try:
        signature = inspect.signature(build)
    except ValueError:  # a built-in function may have none
        return
    try:
        signature.bind(**dict.fromkeys(ranges, 0))
    except TypeError as error:
        raise TypeError(
            f"build is called with the names in sizes ({', '.join(ranges) or 'none'}): {error}"
        ) from None


def built(build: Build, sizes: Drawn, seed: int) -> tuple[Any, Sequence[Any], Mapping[str, Any]]:
    """Seed the global random generators, call `build`, and return the model, its args and its kwargs."""
    from stridewise.models.recording.state import seed_everything

    seed_everything(seed)
    returned: object = build(**sizes)
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        got = (
            f"{len(returned)} values"
            if isinstance(returned, tuple | list)
            else f"a {type(returned).__name__}"
        )
        raise TypeError(f"build must return (model, args) or (model, args, kwargs), but it returned {got}")
    model, args, *rest = returned
    kwargs = rest[0] if rest and rest[0] is not None else {}
    require_call(model, args, kwargs)
    return model, args, kwargs


@dataclass(kw_only=True)
class Request:
    """The arguments of one call of `check_model`, which mean the same here."""

    build: Build
    backend: str | Backend
    ranges: Ranges
    allow: Collection[str]
    seed: int
    shrink_time: float
    timeout: float
    failures_dir: StrPath | None
    _latest: tuple[Drawn, ModelTrace] | None = None

    def trace_at(self, sizes: Drawn) -> ModelTrace:
        """Build the model at these sizes, and trace it. The caller's random state stays as it was."""
        from stridewise.models.recording.state import kept_random_state

        if self._latest is None or self._latest[0] != sizes:
            try:
                with kept_random_state():
                    self._latest = sizes, trace_quietly(*built(self.build, sizes, self.seed))
            except Exception as error:
                if sizes:
                    error.add_note(
                        f"with {described(sizes)}; build may raise stridewise.Unsupported to decline"
                    )
                raise
        return self._latest[1]
