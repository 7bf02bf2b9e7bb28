"""Backends that fail on strided unfolds in ways that a test chooses, for baselines and for `diff`."""

import numpy as np
from planted_backends import Right, strided_unfold

from stridewise import strategies
from stridewise.engine.referee import Referee
from stridewise.engine.search import SearchPlan
from stridewise.engine.worker.executor import Executor

PATH = "windows/unfold"
UNFOLDS = strategies.cases("unfold1d", strategies.Domain(dtypes=["float32"]))


def one_ulp(observed, position=-1):
    output = observed.outputs[0]
    value = output.flat[position]
    output.flat[position] = np.nextafter(value, np.float32(np.inf)) if np.isfinite(value) else value


def one_ulp_in_the_first(observed):
    one_ulp(observed, 0)


def garbage(observed):
    observed.outputs[0].flat[-1] = -7777


def nan(observed):
    observed.outputs[0].flat[-1] = np.nan


def destroyed_input(observed):
    observed.buffers[0][:] = -7777


def aliased(observed):
    observed.storages[:] = [0] * len(observed.storages)


def wrong_shape(observed):
    observed.outputs[0] = observed.outputs[0][None]


def wrong_dtype(observed):
    observed.outputs[0] = observed.outputs[0].astype("float64")


def refusal(observed):
    raise NotImplementedError(f"no kernel for {observed.outputs[0].shape} at {id(observed):#x}")


def other_refusal(observed):
    raise NotImplementedError("out of registers")


class Failing(Right):
    """Applies `faults` to the results of strided unfolds, and `elsewhere` to those of the others."""

    def __init__(self, *faults, elsewhere=(), declines=False):
        self.faults, self.elsewhere, self.declines = faults, elsewhere, declines

    def unsupported(self, case):
        return "no strides" if self.declines and strided_unfold(case) else None

    def run(self, program, case):
        observed = super().run(program, case)
        if observed.outputs[0].size:
            for fault in self.faults if strided_unfold(case) else self.elsewhere:
                fault(observed)
        return observed


def referee_and_plan(backend, seed=0, examples=20, shrink_seconds=60):
    plan = SearchPlan(PATH, examples, seed, shrink_seconds=shrink_seconds, max_failures=99)
    return Referee.of(Executor(backend)), plan


class Exporter(Right):
    """Refuses everything, for two reasons that come after the same long advice."""

    def build(self, case):
        what = "fold" if any(step.op == "fold" for step in case.steps) else "the rest"
        raise RuntimeError(
            "Export failed.\n" + "Read the manual, and try again.\n" * 15 + f"{what} is not implemented"
        )
