"""Further ways to shrink a Case of `check`."""

from stridewise.strategies.kernels.fitting import further_changes

__all__ = ["further_changes"]
