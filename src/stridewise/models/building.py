"""Calls a user's `build` so that it gives the same model each time."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import require_call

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


def note_sizes(error: Exception, sizes: Drawn) -> None:
    if sizes:
        error.add_note(f"with {described(sizes)}; build may raise stridewise.Unsupported to decline")


def built(build: Build, sizes: Drawn, seed: int) -> tuple[Any, Sequence[Any], Mapping[str, Any]]:
    """The model, its arguments and its keywords. This seeds the global random generators."""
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
