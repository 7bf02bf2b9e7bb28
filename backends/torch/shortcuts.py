"""Speeds up PyTorch's compilers by patching out work that has no effect on the compiled program.

docs/backends.md lists the patches, with the time that each one saves.
"""

import functools
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest import mock

# In place of -Wall: no line tables, and g++ collects no garbage below 1 GB. The machine code is the same.
_QUICK_FLAGS = ("g0", "-param=ggc-min-heapsize=1000000")
# For a name in one of PyTorch's modules: what takes its place, given the original.
_SHORTCUTS: dict[tuple[str, str], Callable[[Any], Any]] = {
    # It flushes the processor's caches to time the guards, for a log.
    ("torch._dynamo.guards", "profile_guard_manager"): lambda original: lambda *arguments: 0.0,
    # One export looks up all composite operators some 50 times, and none is added meanwhile.
    ("torch._export.utils", "_materialize_cpp_cia_ops"): functools.cache,
    # An annotation is evaluated for each kernel that export registers. Only typing's Callable caches that.
    ("torch._ops", "Callable"): lambda original: typing.Callable,
    ("torch._inductor.cpp_builder", "_get_warning_all_cflag"): lambda original: lambda *_: list(_QUICK_FLAGS),
}


@contextmanager
def without_bookkeeping() -> Iterator[None]:
    """Within the block, skip work of PyTorch's compilers that has no effect on the compiled program."""
    with ExitStack() as patches:
        for (home, name), shorten in _SHORTCUTS.items():
            module = import_module(home)
            if hasattr(module, name):
                patches.enter_context(mock.patch.object(module, name, shorten(getattr(module, name))))
        yield
