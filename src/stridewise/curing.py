"""Applies the cures of known defects in the user's own process."""

import functools
import hashlib
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest import mock

from stridewise.backends import BackendUnavailable, KnownDefect
from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.patches import Patch
from stridewise.backends.registry import install_advice

# The cures patch modules that all threads share, so they are on while any block or compile needs them.
_lock = threading.RLock()
_users: dict[Patch, tuple[int, ExitStack]] = {}


def _is_of_pytorch(defect: KnownDefect) -> bool:
    return any(name.startswith("torch") for name in defect.backends)


def _misfit(defect: KnownDefect, torch_version: str) -> str | None:
    """Say why the defect's cure cannot be used with this PyTorch, or return None if it can."""
    recorded = defect.versions.get("torch", ()) if _is_of_pytorch(defect) else ()
    minors = [".".join(version.split(".")[:2]) for version in recorded]
    if minors and ".".join(torch_version.split(".")[:2]) not in minors:
        return f"it is recorded only on torch {' and '.join(recorded)}, and its cure is untried on any other"
    assert defect.cure
    try:
        with _on(defect.cure):
            return None
    except Exception as error:
        return f"its cure cannot be applied ({type(error).__name__}: {error})"


def _chosen(ids: Sequence[str], torch_version: str) -> list[KnownDefect]:
    """Return the known defects to cure for these ids, or raise an error that says why one does not fit."""
    if not ids:
        curable = (defect for defect in CATALOGUE if defect.cure and _is_of_pytorch(defect))
        if fitting := [defect for defect in curable if not _misfit(defect, torch_version)]:
            return fitting
        raise ValueError(f"no cure fits torch {torch_version}; `stridewise known ID` gives the versions")
    chosen = []
    for name in ids:
        entries = [defect for defect in CATALOGUE if defect.id == name]
        if not entries:
            raise ValueError(f"no known defect has the id {name!r}; `stridewise known` lists them")
        curable_entries = sorted((each for each in entries if each.cure), key=_is_of_pytorch, reverse=True)
        if not curable_entries:
            raise ValueError(f"{name} has no cure; `stridewise known {name}` says what is known about it")
        if reason := _misfit(curable_entries[0], torch_version):
            raise ValueError(f"{name} does not fit torch {torch_version}: {reason}")
        chosen.append(curable_entries[0])
    return chosen


@contextmanager
def _on(cure: Patch) -> Iterator[None]:
    """Apply the cure, unless it is applied already."""
    with _lock:
        count, stack = _users.get(cure, (0, ExitStack()))
        if not count:
            with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
                stack.enter_context(cure())
        _users[cure] = count + 1, stack
    try:
        yield
    finally:
        with _lock:
            count, stack = _users.pop(cure)
            if count > 1:
                _users[cure] = count - 1, stack
            else:
                stack.close()


@functools.cache
def _fingerprint(cure: Patch) -> str:
    """Hash a cure's source, so that code which an older version of it compiled is not used again."""
    source = inspect.getsource(sys.modules[cure.__module__])
    return hashlib.sha256(f"{getattr(cure, '__name__', '')} {source}".encode()).hexdigest()[:8]


@contextmanager
def _compiling_with(cures: Sequence[Patch]) -> Iterator[None]:
    """Apply the cures, and keep what is compiled with them apart in the caches on disk."""
    import torch

    with ExitStack() as stack:
        for cure in cures:
            stack.enter_context(_on(cure))
        own_tag = torch.compiler.config.cache_key_tag.partition("+stridewise")[0]
        tag = "-".join([f"{own_tag}+stridewise", *sorted(map(_fingerprint, _users))])
        stack.enter_context(torch.compiler.config.patch(cache_key_tag=tag))
        # By default a backward graph is compiled at its first use, which may come after the block.
        stack.enter_context(
            import_module("torch._functorch.config").patch(force_non_lazy_backward_lowering=True)
        )
        yield


class _CuredConversion:
    """Takes the place of Dynamo's compile of one frame, and keeps the cures on whenever that runs."""

    def __init__(self, convert: Any, cures: Sequence[Patch]) -> None:
        self._convert, self._cures = convert, cures
        # Dynamo finds its cached code by the innermost backend, so this one never gets uncured code.
        self._torchdynamo_orig_backend = functools.partial(convert._torchdynamo_orig_backend)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._convert, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with _compiling_with(self._cures):
            return self._convert(*arguments, **keywords)


def _staying_cured(cures: Sequence[Patch]) -> Any:
    """Make what torch.compile returns keep the cures, since it may first be called after the block."""
    conversion = import_module("torch._dynamo.convert_frame")
    wrap: Callable[..., Any] = conversion.catch_errors_wrapper

    def wrap_with_cures(convert: Any, *arguments: Any) -> Any:
        is_compile = hasattr(convert, "_torchdynamo_orig_backend")
        return wrap(_CuredConversion(convert, cures) if is_compile else convert, *arguments)

    return mock.patch.object(conversion, "catch_errors_wrapper", wrap_with_cures)


@contextmanager
def cured(*ids: str) -> Iterator[tuple[str, ...]]:
    """Apply the cures of these known defects to PyTorch within the block, and give the ids that are on.

    With no ids, these are all cures of PyTorch that fit its version. An id that does not fit raises a
    ValueError. Entering and leaving the block both reset Dynamo. docs/models.md has the details.
    """
    if not find_spec("torch"):
        raise BackendUnavailable(f"stridewise.cured needs PyTorch; {install_advice(['torch'])}")
    if not all(isinstance(each, str) for each in ids):
        raise TypeError('cured takes each id as an argument of its own, as in cured("A2", "A21")')
    import torch

    defects = _chosen(ids, str(torch.__version__))
    cures = list(dict.fromkeys(defect.cure for defect in defects if defect.cure))
    torch.compiler.reset()
    try:
        with _compiling_with(cures), _staying_cured(cures):
            yield tuple(dict.fromkeys(defect.id for defect in defects))
    finally:
        torch.compiler.reset()
