"""Lets a Python function intercept the calls of one of torch_xla's kernels, which are compiled C++."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.patches import Patch

Kernel = Callable[..., Any]
Call = dict[str, Any]


def overriding(*ops: str) -> Callable[[Callable[..., Any]], Patch]:
    """Return a decorator that turns a function into a Patch which handles these ATen ops on XLA tensors.

    The function gets `own`, which runs torch_xla's kernel with any arguments changed by keyword, and a dict
    of the call's arguments. It runs after functionalization, so `view` arrives as `view_copy`, and so on.
    """

    def decorate(function: Callable[..., Any]) -> Patch:
        def in_front_of(op: str) -> Callable[..., Any]:
            import torch

            own = torch.library.get_kernel(f"aten::{op}", "XLA")
            name, _, overload = op.partition(".")
            parameters = torch._C._get_schema(f"aten::{name}", overload).arguments

            def kernel(keys: Any, *arguments: Any) -> Any:
                named = {parameter.name: parameter.default_value for parameter in parameters}
                named.update(zip(list(named), arguments, strict=False))
                return function(lambda **changes: own.call_boxed(keys, *(named | changes).values()), named)

            return kernel

        @functools.wraps(function)
        @contextmanager
        def patch() -> Iterator[None]:
            import torch

            with torch.library._scoped_library("aten", "IMPL") as library:
                with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
                    for op in ops:
                        library.impl(op, in_front_of(op), "XLA", with_keyset=True, allow_override=True)
                yield

        return patch

    return decorate
