"""Runs one-step Cases on a user's own schedule for CUDA."""

import pickle
from collections.abc import Collection
from typing import Any

from stridewise.backends.data_source import data_call
from stridewise.backends.embedding import public_names
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, inputs_by_role
from stridewise.backends.function.importing import binding_source, pickled
from stridewise.backends.protocol import Observation
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.tvm.base import TvmBackend
from stridewise.backends.tvm.lowering.program import enters_directly
from stridewise.backends.tvm.statements import CHECKS, ModuleCall
from stridewise.case import Case

_HELPERS = "tvm.schedules.kernel_calls"


def _calling_kernel(case: Case) -> ModuleCall:
    """Write statements that call a user's compiled kernel on the Case's operands and on result tensors."""
    shapes = {view.buffer: view.shape for view in case.inputs}
    arrays = [data_call(n, shapes.get(n, (buffer.size,))) for n, buffer in enumerate(case.buffers)]
    operands = [f"buffer{view.buffer}" for view in inputs_by_role(case)]
    count = len(case.steps[0].results)
    written = ", ".join(f"buffer{case.input(name).buffer}" for name in case.outputs if not count)
    outputs = "results" if count else f"[{written}]"
    statements = [
        f'results = new_results(module["main"], {len(operands)}, {count}, device)',
        f'executable["main"]({", ".join(operands)}, *results)',
        f"outputs = [tensor.numpy() for tensor in {outputs}]",
    ]
    return ModuleCall(arrays, statements)


class ScheduleBackend(TvmBackend):
    """Compiles and runs what a user's schedule function returns, for `stridewise.check_schedule`."""

    def __init__(self, schedule: Kernel, tir_pipeline: str, fixed: Collection[str]) -> None:
        """Make a backend that tests the user's function. It need not take the arguments in `fixed`."""
        super().__init__("cuda")
        self.name = getattr(schedule, "__name__", type(schedule).__name__)
        self._tir_pipeline, self._fixed = tir_pipeline, fixed
        # Unpickling it imports TVM, which in a worker must wait until `preload` has prepared for that.
        self._pickled = pickled(schedule)

    def preload(self) -> None:
        super().preload()
        public_names(_HELPERS)
        self._schedule: Kernel = pickle.loads(self._pickled)
        self._caller = Caller("schedule", self._schedule, self._fixed)

    def unsupported(self, case: Case) -> str | None:
        if not all(map(enters_directly, case.inputs)):
            return "a schedule gets contiguous tensors that own their storage"
        return None

    def _building(self, case: Case) -> list[str]:
        """Write statements that get a TVM module from the user's function, check it and compile it."""
        operands = inputs_by_role(case)
        call = self._caller.source(case)
        if self._caller.takes("dtype") and "dtype" not in case.steps[0].operation.signature:
            call = f'{call.removesuffix(")")}, dtype="{operands[0].dtype}")'
        return [
            *(f"{view.name} = {view.shape}" for view in operands),
            f"with target:\n    module = as_module({call})",
            CHECKS["unbound stage"],
            f"executable = tvm.compile(module, target, tir_pipeline={self._tir_pipeline!r})",
        ]

    def build(self, case: Case) -> dict[str, Any]:
        source = ["from math import inf, nan", *self._building(case)]
        with self.checking():
            scope = self.execute(source, _HELPERS, schedule=self._schedule)
        return {"module": scope["module"], "executable": scope["executable"]}

    def run(self, program: dict[str, Any], case: Case) -> Observation:
        return self.observe(case, _calling_kernel(case), _HELPERS, **program)

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        return self.reproducer_of(
            case,
            definitions=["\n".join(binding_source("schedule", self._schedule))],
            building=self._building(case),
            call=_calling_kernel(case),
            helper_modules=[_HELPERS],
        )
