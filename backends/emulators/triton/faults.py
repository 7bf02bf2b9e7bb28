"""Describes where a Triton kernel went wrong: the source line, the position in the grid and the launch."""

import linecache
import os
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import triton

# The one name that is added to a kernel's code when it is rewritten. It also marks that code's frames.
HOOKS = "_stridewise"
_TRITON_FOLDER = os.path.dirname(triton.__file__) + os.sep


@dataclass(frozen=True)
class Launch:
    """Describes a kernel launch for reports: its grid, its constexpr values, and other arguments as text."""

    kernel: str
    grid: tuple[int, ...]
    constants: dict[str, Any]
    arguments: dict[str, str]

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in (self.arguments | self.constants).items())
        return f"{self.kernel}[{self.grid}]({values})"


class KernelLine(NamedTuple):
    """A source line of a Triton kernel, and the grid position of the kernel instance that ran it."""

    program: tuple[int, ...]
    file: str
    line: int

    def __str__(self) -> str:
        return f"line {self.line} of {os.path.basename(self.file)}, program {self.program}"

    def quoted(self) -> str:
        return f"{self}:\n    {linecache.getline(self.file, self.line).strip()}"


def place_of(program: tuple[int, ...], frame: FrameType | None = None) -> KernelLine:
    """Find the line now running in the innermost `triton.jit` function that is not part of Triton itself."""
    frame = frame or sys._getframe()
    while frame:
        code = frame.f_code
        if HOOKS in code.co_freevars and not code.co_filename.startswith(_TRITON_FOLDER):
            return KernelLine(program, code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return KernelLine(program, "the kernel", 0)
