"""A patch that runs Inductor without vectorization, and builds its C++ quickly, without PyTorch's headers."""

import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any
from unittest import mock

_FLAGS = ("-std=c++20", "-O0", "-w", "-pipe", "-shared", "-fPIC", "-nostdinc", "-nostdlib", "-fno-exceptions")
_INCLUDE = re.compile(r"^#include .*", re.MULTILINE)


def _load_kernel(argument_types: Sequence[str], source: str) -> Callable[..., None]:
    """Compile the C++ source, and return its function `kernel`, wrapped to take tensors for pointers."""
    prefix = resources.files(__package__).joinpath("prefix.h").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
        library = str(Path(scratch, "kernel.so"))
        command = [os.environ.get("CXX", "g++"), *_FLAGS, "-x", "c++", "-", "-o", library]
        built = subprocess.run(
            command, input=prefix + _INCLUDE.sub("", source), capture_output=True, text=True
        )
        if built.returncode:
            raise RuntimeError(built.stderr)
        kernel = ctypes.CDLL(library).kernel

    def as_c_value(kind: str, value: Any) -> Any:
        if kind.endswith("*"):
            return ctypes.c_void_p(value.data_ptr())
        return ctypes.c_float(value) if "float" in kind else ctypes.c_int64(value)

    return lambda *arguments: kernel(*map(as_c_value, argument_types, arguments))


@contextmanager
def with_scalar_code() -> Iterator[None]:
    """Make Inductor write scalar loops, and compile them against prefix.h alone. Needing more is an error."""
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import PyCodeCache

    with (
        config.patch({"cpp.simdlen": 1}),
        mock.patch.object(AsyncCompile, "cpp_pybinding", staticmethod(_load_kernel)),
        # The whole compiler may write the same module, and must not find these kernels in it.
        mock.patch.multiple(PyCodeCache, modules=[], modules_no_attr={}),
    ):
        yield
