"""Lets a Python function replace the built-in C++ kernel of a PyTorch operator for a while."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.patches import Original, Patch

NamedArguments = dict[str, Any]


def overriding(device: str, *ops: str) -> Callable[[Original], Patch]:
    """Return a decorator that makes a patch under which a function replaces these ops on "CPU" or "XLA".

    The function is called as `function(own, call)`. `call` is a dict of the op's arguments. `own()` runs the
    original kernel on them, and `own(dim=0)` does so with one changed. On XLA, PyTorch has by then replaced
    views by copies, so `view` arrives as `view_copy`.
    """

    def in_front_of(op: str, function: Original) -> Original:
        own = torch.library.get_kernel(f"aten::{op}", device)
        name, _, overload = op.partition(".")
        parameters = torch._C._get_schema(f"aten::{name}", overload).arguments
        defaults = {parameter.name: parameter.default_value for parameter in parameters}

        def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
            call = defaults | dict(zip(defaults, arguments, strict=False)) | keywords
            return function(lambda **changes: own.call_boxed(keys, **call | changes), call)

        return kernel

    def decorate(function: Original) -> Patch:
        @functools.wraps(function)
        @contextmanager
        def patch() -> Iterator[None]:
            with torch.library._scoped_library("aten", "IMPL") as library:
                with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
                    for op in ops:
                        kernel = in_front_of(op, function)
                        library.impl(op, kernel, device, with_keyset=True, allow_override=True)
                yield

        return patch

    return decorate
