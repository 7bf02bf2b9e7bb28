"""Holds the emulator's C++ files. The headers ``cuda_*.h`` go into kernels, the others into its runtime."""

import functools
from pathlib import Path


@functools.cache
def native_sources() -> dict[str, str]:
    """Return the text of every C++ file, by name."""
    paths = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".h", ".cc"))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}
