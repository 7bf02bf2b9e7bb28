"""A per-user folder of compiled files, each named by the hash of everything that went into it."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

MAX_CACHE_BYTES = 256 << 20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32

Loaded = TypeVar("Loaded")


def cache_folder() -> Path:
    if chosen := os.environ.get("STRIDEWISE_CACHE_DIR"):
        root = Path(chosen)
    else:
        root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "stridewise")
    return root.absolute() / "cuda-emulator"


def load_cached(
    inputs: Iterable[str], suffix: str, build: Callable[[Path], object], load: Callable[[Path], Loaded]
) -> Loaded:
    """Return ``load(path)`` of the file that ``build(path)`` makes from ``inputs``, reusing it if cached.

    A cached file has a checksum appended, so ``load`` must tolerate extra bytes at the end.
    """
    digest = hashlib.sha256("\0".join(inputs).encode()).hexdigest()
    entry = cache_folder() / (digest + suffix)
    # An entry that is absent, damaged or just evicted by another process is built again.
    with contextlib.suppress(OSError, RuntimeError):
        # Checked first: loading a truncated library does not fail, it kills the process.
        if _is_intact(entry):
            with contextlib.suppress(OSError):  # A read-only cache can still be used.
                os.utime(entry)
            return load(entry)

    with tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
        built = Path(scratch, entry.name)
        build(built)
        try:
            _publish(built, entry)
            # Listing the folder is slow, so only one new entry in 256 triggers a clean-up.
            if digest.startswith("00"):
                evict_oldest(entry.parent, MAX_CACHE_BYTES)
            return load(entry)
        except (OSError, RuntimeError):
            # The folder may be read-only, full, or mounted without the right to execute.
            return load(built)


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()


def _is_intact(entry: Path) -> bool:
    stored = entry.read_bytes()
    return stored[-_CHECKSUM_BYTES:] == _checksum(entry, stored[:-_CHECKSUM_BYTES])


def _publish(built: Path, entry: Path) -> None:
    """Copy a file into the cache, such that no other process sees it half written."""
    content = built.read_bytes()
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=entry.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content + _checksum(entry, content))
        os.replace(partial, entry)
    finally:
        Path(partial).unlink(missing_ok=True)


def evict_oldest(folder: Path, max_bytes: int) -> None:
    """Delete the least recently used files until the rest fit in ``max_bytes``."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > max_bytes:
            path.unlink(missing_ok=True)
