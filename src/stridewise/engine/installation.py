"""Hashes the packages, compilers, hardware and variables that decide how a built-in backend behaves.

A file is represented by its size and its ctime, which no program can set back. That takes a fraction of a
second for a large environment, where reading the files would take many seconds.
"""

import hashlib
import os
import pkgutil
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

_IMPORTED_AT = time.time_ns()
# Only the variables that shells, terminals and pytest keep for themselves are left out of the key.
_INCIDENTAL_VARIABLE = re.compile(r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|(PYTEST|SSH|TERM|TMUX)(_.*)?")
_VARYING_CPU_LINE = re.compile(r"cpu MHz|bogomips", re.IGNORECASE)
_SITE_FOLDERS = ("site-packages", "dist-packages")
# These count wherever they are installed. Python itself imports the last two, which can patch anything.
_OTHER_MODULES = ("stridewise", "numpy", "sympy", "triton", "tvm_ffi", "sitecustomize", "usercustomize")
# The loader's cache is written anew whenever a library of the system is installed, such as a GPU's driver.
_LOADER_CACHE = "/etc/ld.so.cache"
_GPU_DRIVER = Path("/proc/driver/nvidia/version")


def relevant_variables() -> dict[str, str]:
    """Return the environment variables that could change what a framework does."""
    return {name: value for name, value in os.environ.items() if not _INCIDENTAL_VARIABLE.fullmatch(name)}


def _files_at(path: str) -> Iterator[str]:
    """Yield the path of a file, or the paths of all files below a folder, without Python's caches."""
    if not os.path.isdir(path):
        yield path
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = [name for name in inner if name != "__pycache__"]
        yield from (f"{folder}/{name}" for name in names)


def _places_of(module: str) -> list[str]:
    spec = find_spec(module)
    return list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []


def _editable_modules() -> list[str]:
    """Name the modules in the folders that .pth files have put on the path, as editable installs do."""
    added = dropwhile(lambda entry: Path(entry).name not in _SITE_FOLDERS, sys.path)
    folders = [entry for entry in added if Path(entry).name not in _SITE_FOLDERS]
    return [module.name for module in pkgutil.iter_modules(folders)]


def _is_self_contained(place: str) -> bool:
    """Tell whether the package at this path is in site-packages, or at least holds its own .so files."""
    return Path(place).parent.name in _SITE_FOLDERS or any(Path(place).rglob("*.so"))


def _searched_places(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the paths of the code that PYTHONPATH, LD_PRELOAD and the library path variables can load."""
    for name, value in variables.items():
        for entry in map(Path, filter(None, value.split(os.pathsep))):
            if name == "PYTHONPATH":
                packages = (file.parent for file in entry.glob("*/__init__.py"))
                yield from map(str, (*packages, *entry.glob("*.py"), *entry.glob("*.so")))
            elif name.endswith("LIBRARY_PATH"):
                yield from map(str, entry.glob("*.so*"))
            elif name == "LD_PRELOAD":
                yield str(entry)


def _compilers(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the paths of the C++ and CUDA compilers, and of the programs that g++ runs."""
    command = shlex.split(variables.get("CXX", "")) or ["g++"]
    programs = [*command, "clang++", "nvcc", "as", "ld"]
    if shutil.which(command[0]):
        asked = subprocess.run([*command, "-print-prog-name=cc1plus"], capture_output=True, text=True)
        programs.append(asked.stdout.strip())
    return filter(None, map(shutil.which, programs))


def _hardware() -> list[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    driver = _GPU_DRIVER.read_text() if _GPU_DRIVER.exists() else ""
    return [*platform.uname()[:5], driver, *(line for line in lines if not _VARYING_CPU_LINE.match(line))]


def _stamps(places: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    """Yield the path, the size and the time of the last change of each file in these places."""
    for path in sorted({path for place in places for path in _files_at(place)}):
        with suppress(FileNotFoundError):
            status = os.stat(path)
            yield path, status.st_size, status.st_ctime_ns


def installation_key(frameworks: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """Return a text that changes with the installed packages, the compilers, the machine or the variables.

    `frameworks` names the modules that the backend tests. The result is None where a change could go unseen.
    """
    sites = [entry for entry in sys.path if Path(entry).name in _SITE_FOLDERS]
    try:
        if not all(_is_self_contained(place) for module in frameworks for place in _places_of(module)):
            return None
        modules = [*frameworks, *_OTHER_MODULES, *_editable_modules()]
        places = [place for module in modules for place in _places_of(module)]
        programs = [sys.executable, _LOADER_CACHE, *_compilers(variables)]
        stamps = list(_stamps([*sites, *places, *_searched_places(variables), *programs]))
        hardware = _hardware()
    except (OSError, ValueError):
        return None
    # This process or its worker may still run the earlier version of a file that has changed since.
    if any(changed_at > _IMPORTED_AT for _, _, changed_at in stamps):
        return None
    parts = [places, sites, stamps, hardware, sorted(variables.items())]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
