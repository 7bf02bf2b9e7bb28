"""Slips of one line that are planted in the real compilers while they run. All are model-written."""

from benchmarks.detection.regressions import in_torch, in_tvm
from benchmarks.detection.regressions.planting import Regression

REGRESSIONS: tuple[Regression, ...] = (*in_torch.REGRESSIONS, *in_tvm.REGRESSIONS)
