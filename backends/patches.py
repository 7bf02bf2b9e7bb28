"""Temporary patches to a running framework, which repair a known defect or switch a compiler stage off."""

import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Protocol
from unittest import mock

# Called in the worker, around each `build` and `run`. Leaving it must put the framework back as it was.
# If entering it raises, it does not fit this version of the framework.
Patch = Callable[[], AbstractContextManager[object]]
# The framework's own function, which a patch replaces and may call.
Original = Callable[..., Any]


class Trial(Protocol):
    """A function that runs a failing Case again under given patches, and returns whether it passes."""

    def __call__(self, *patches: Patch, environ: Mapping[str, str] | None = None) -> bool:
        """Rerun the Case under these patches. `environ` sets environment variables, in a new process."""


def unchanged() -> AbstractContextManager[None]:
    """A patch that changes nothing. Like any patch, it forces the Case to be compiled again."""
    return nullcontext()


def _redirected(target: str, wrapper: Callable[..., Any]) -> AbstractContextManager[object]:
    module, _, path = target.partition(":")
    owner_path, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_path}")
    original = getattr(owner, attribute)

    def replacement(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    if module.startswith("torch._inductor"):  # it pickles some of its functions for a cache's key
        replacement.__module__, replacement.__qualname__ = module, path
    return mock.patch.object(owner, attribute, replacement)


def wrapping(*targets: str) -> Callable[[Callable[..., Any]], Patch]:
    """Return a decorator that turns a function `f` into a patch that intercepts calls of the `targets`.

    While the patch is active, a call `target(*args)` runs `f(original_target, *args)`. A target is written
    "package.module:function" or "package.module:Class.method".
    """

    def decorate(wrapper: Callable[..., Any]) -> Patch:
        @functools.wraps(wrapper)
        @contextmanager
        def patch() -> Iterator[None]:
            with ExitStack() as stack:
                for target in targets:
                    stack.enter_context(_redirected(target, wrapper))
                yield

        return patch

    return decorate
