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
from stridewise.backends.lazy import torch
from stridewise.backends.patches import Patch
from stridewise.backends.registry import install_advice

# The cures patch modules that all threads share, so they are on while any block or compile needs them.
_lock = threading.RLock()
_users: dict[Patch, tuple[int, ExitStack]] = {}


def _is_of_pytorch(defect: KnownDefect) -> bool:
    return any(name.startswith("torch") for name in defect.backends)


def _other_version(defect: KnownDefect) -> str | None:
    """Say which package is missing or not at a major.minor version recorded for the defect, if any."""
    for package, recorded in defect.versions.items():
        if not find_spec(package):
            return f"needs {package}, which is not installed"
        version = str(import_module(package).__version__)
        if version.split(".")[:2] not in [each.split(".")[:2] for each in recorded]:
            untried = f"it is recorded only on {package} {' and '.join(recorded)}, and untried on any other"
            return f"does not fit {package} {version}: {untried}"
    return None


def _failure_to_apply(defect: KnownDefect) -> str | None:
    assert defect.cure
    try:
        with _on(defect.cure):
            return None
    except Exception as error:
        return f"has a cure that cannot be applied ({type(error).__name__}: {error})"


def _all_that_fit() -> list[KnownDefect]:
    """Return the defects that can be cured in the installed PyTorch. Warn of cures that fail to apply."""
    fitting = []
    for defect in CATALOGUE:
        if defect.cure and _is_of_pytorch(defect) and not _other_version(defect):
            if reason := _failure_to_apply(defect):
                warnings.warn(f"{defect.id} is left uncured: it {reason}", RuntimeWarning, stacklevel=4)
            else:
                fitting.append(defect)
    if not fitting:
        raise ValueError(f"no cure fits torch {torch.__version__}; `stridewise known ID` gives the versions")
    return fitting


def _with_id(name: str) -> KnownDefect:
    """Return the known defect with this id, or raise a ValueError that says why it cannot be cured here."""
    entries = [defect for defect in CATALOGUE if defect.id == name]
    if not entries:
        raise ValueError(f"no known defect has the id {name!r}; `stridewise known` lists them")
    defect = max((each for each in entries if each.cure), key=_is_of_pytorch, default=None)
    if defect is None:
        raise ValueError(f"{name} has no cure; `stridewise known {name}` says what is known about it")
    if reason := _other_version(defect) or _failure_to_apply(defect):
        raise ValueError(f"{name} {reason}")
    return defect


@contextmanager
def _on(cure: Patch) -> Iterator[None]:
    """Keep a cure applied within the block. Nested or concurrent blocks apply it only once."""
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
    """Hash a cure's source code, so that caches do not reuse what was compiled under an older cure."""
    source = inspect.getsource(sys.modules[cure.__module__])
    return hashlib.sha256(f"{getattr(cure, '__name__', '')} {source}".encode()).hexdigest()[:8]


@contextmanager
def _compiling_with(cures: Sequence[Patch]) -> Iterator[None]:
    """Apply these cures within the block, and keep what is compiled apart in PyTorch's disk caches."""
    with ExitStack() as stack:
        for cure in cures:
            stack.enter_context(_on(cure))
        own_tag = torch.compiler.config.cache_key_tag.partition("+stridewise")[0]
        tag = "-".join([f"{own_tag}+stridewise", *sorted(map(_fingerprint, _users))])
        stack.enter_context(torch.compiler.config.patch(cache_key_tag=tag))
        # By default a backward graph is compiled at its first use, which may come after the block.
        autograd_config = import_module("torch._functorch.config")
        stack.enter_context(autograd_config.patch(force_non_lazy_backward_lowering=True))
        yield


class _CuredConversion:
    """Wraps the function with which Dynamo compiles Python code, so that cures are active while it runs."""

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
    """Return a context manager. A function given to torch.compile inside it always compiles with `cures`."""
    conversion = import_module("torch._dynamo.convert_frame")
    wrap: Callable[..., Any] = conversion.catch_errors_wrapper

    def wrap_with_cures(convert: Any, *arguments: Any) -> Any:
        is_compile = hasattr(convert, "_torchdynamo_orig_backend")
        return wrap(_CuredConversion(convert, cures) if is_compile else convert, *arguments)

    return mock.patch.object(conversion, "catch_errors_wrapper", wrap_with_cures)


@contextmanager
def cured(*ids: str) -> Iterator[tuple[str, ...]]:
    """Apply the cures of these known defects to PyTorch within the block, and yield the cured ids.

    With no ids, it applies every cure that is recorded for the installed version of PyTorch. An id that has
    no cure for that version raises a ValueError. Entering and leaving the block both reset Dynamo.
    docs/models.md has the details.
    """
    if not find_spec("torch"):
        raise BackendUnavailable(f"stridewise.cured needs PyTorch; {install_advice(['torch'])}")
    if not all(isinstance(each, str) for each in ids):
        raise TypeError('cured takes each id as an argument of its own, as in cured("A2", "A21")')
    defects = list(map(_with_id, ids)) or _all_that_fit()
    cures = list(dict.fromkeys(defect.cure for defect in defects if defect.cure))
    torch.compiler.reset()
    try:
        with _compiling_with(cures), _staying_cured(cures):
            yield tuple(dict.fromkeys(defect.id for defect in defects))
    finally:
        torch.compiler.reset()
