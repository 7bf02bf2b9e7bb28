"""A backend's part of a short standalone script."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reproducer:
    source: str
