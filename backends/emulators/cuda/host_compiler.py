"""Finds and runs g++."""

import functools
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import MissingCompiler

# This is the first version whose -fsanitize=thread tells volatile accesses from others.
_OLDEST_GCC = 11


class CompileError(RuntimeError):
    """g++ failed; the message is its output."""


@dataclass(frozen=True)
class HostCompiler:
    command: tuple[str, ...]
    identity: str = ""  # its version, target and defaults, for cache keys

    def run(self, arguments: Sequence[str], source: str = "") -> str:
        """Run g++ on `source`, and return what it prints."""
        done = subprocess.run(
            [*self.command, *arguments],
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},  # its messages are parsed, so they must be in English
        )
        if done.returncode < 0:
            raise CompileError(f"{self.command[0]} was killed by signal {-done.returncode}")
        if done.returncode:
            raise CompileError(done.stderr.strip() or f"{self.command[0]} exited with {done.returncode}")
        return done.stdout

    @functools.cache  # noqa: B019 (compilers live as long as the process)
    def tool(self, name: str) -> str:
        """Return the command of a program that comes with g++, such as "ld"."""
        return self.run([f"-print-prog-name={name}"]).strip()


def first_error(log: str) -> str:
    """Return the line of a compiler's output that best says what is wrong."""
    lines = log.strip().splitlines()
    line = next((line for line in lines if re.search(r"[Ee]rror:|error #|catastrophic", line)), lines[0])
    return re.sub(r"\S*/module\.cu", "module.cu", line).strip()


def require_compiler() -> None:
    """Raise ``MissingCompiler`` unless ``$CXX``, or else ``g++``, can build for the emulator."""
    host_compiler()


def host_compiler() -> HostCompiler:
    return _probe_host_compiler(os.environ.get("CXX", "").strip() or "g++")


@functools.cache
def _probe_host_compiler(command_line: str) -> HostCompiler:
    def missing(problem: str) -> MissingCompiler:
        return MissingCompiler(
            f"Running CUDA kernels without a GPU needs g++ {_OLDEST_GCC} or newer, but {command_line!r} "
            f"{problem}. Install it (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++; "
            "conda: conda install -c conda-forge gxx), or set CXX to its path."
        )

    try:
        compiler = HostCompiler(tuple(shlex.split(command_line)))
        version, macros = compiler.run(["--version"]), compiler.run(["-dM", "-E", "-x", "c++", "-"])
    except FileNotFoundError:
        raise missing("was not found") from None
    except (OSError, ValueError, CompileError):
        raise missing("does not run as a C++ compiler") from None
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    if major is None or "__clang__" in macros:
        raise missing("is not g++")
    if int(major[1]) < _OLDEST_GCC:
        raise missing(f"is version {major[1]}")
    return HostCompiler(compiler.command, "\n".join([command_line, version, *sorted(macros.splitlines())]))
