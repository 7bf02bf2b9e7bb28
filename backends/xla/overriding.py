"""Puts a function of ours in front of one of torch_xla's kernels, which are compiled C++."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.backends.patches import Patch

Kernel = Callable[..., Any]
Call = dict[str, Any]


def overriding(*ops: str) -> Callable[[Callable[..., Any]], Patch]:
    """Makes a Patch from a function, which then gets each call of these ATen ops on XLA tensors.

    It is given torch_xla's own kernel, which takes the arguments to change as keywords, and the call's
    arguments by name. It runs below functionalization, where a view op arrives as its `_copy` twin.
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
