"""Standalone reproducers for the TVM backends."""

import inspect
import textwrap
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from stridewise.backends import poison
from stridewise.backends.embedding import helpers_for
from stridewise.backends.tvm import cuda_emulator
from stridewise.backends.tvm.base import TvmBackend, load_calling, load_runtime

_EMULATED_RUN = """\
install()
try:
    with checked():
{body}
except KernelFault as fault:
    print(f"{{fault.kernel_source}}\\nlaunched with grid {{fault.grid}}, block {{fault.block}}")
    raise"""


def quote(module: ModuleType) -> str:
    """The source of a module, without its one-line docstring."""
    return inspect.getsource(module).partition("\n")[2]


def frame_script(
    backend: TvmBackend, definitions: list[str], module: str, signature: Mapping[str, Any]
) -> str:
    """A reproducer in which the expression `module`, given the `definitions`, is the Relax module."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in signature.items())
    body = (
        f'executable = compile_module({module}, "{backend.target}", emulated={backend.emulated})\n'
        f'return with_poisoned_heap(execute, executable, "{backend.target}", buffers, {arguments})'
    )
    if backend.emulated:
        body = _EMULATED_RUN.format(body=textwrap.indent(body, " " * 8))
    elif backend.target == "cuda":
        body = f"switch_off_fast_math()\n{body}"
    run = f"def run(buffers):\n{textwrap.indent(body, '    ')}"
    parts = [quote(load_runtime()), quote(load_calling()), *definitions, *helpers_for(run, poison), run]
    if backend.emulated:
        parts.append(cuda_emulator.standalone_source())
    return "\n\n\n".join(part.strip() for part in parts) + "\n"
