"""Runs one-step Cases on a user's own schedule for CUDA."""

import pickle
import textwrap
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, inputs_by_role
from stridewise.backends.function.importing import binding_source, pickled
from stridewise.backends.protocol import Fault, Observation
from stridewise.backends.reproducer import Draft, Failure, Reproducer, Result, numpy_source
from stridewise.backends.tvm import script
from stridewise.backends.tvm.base import TvmBackend, load_runtime
from stridewise.case import Case
from stridewise.case.dtypes import Array
from stridewise.case.strides import is_contiguous

UNBOUND = "unbound stage"
_HELPERS = "tvm.schedules.kernel_calls"
_REQUIRE_BOUND = f"""\
if stages := unbound_stages(module["main"]):
    raise SystemExit(f"MISMATCH: {UNBOUND}: {{stages}}")"""


def _buffer_arrays(case: Case) -> list[Array]:
    """Each buffer in the shape of the input that owns it."""
    shapes = {view.buffer: view.shape for view in case.inputs}
    return [buffer.array().reshape(shapes.get(number, -1)) for number, buffer in enumerate(case.buffers)]


def _result_count(case: Case) -> int:
    return len(case.steps[0].results)


class ScheduleBackend(TvmBackend):
    """`schedule` and `tir_pipeline` are the arguments of `stridewise.check_schedule`."""

    def __init__(self, schedule: Kernel, tir_pipeline: str, fixed: Collection[str]) -> None:
        """`fixed` are the attributes that have only one value, which the function need not take."""
        super().__init__("cuda")
        self.name = getattr(schedule, "__name__", type(schedule).__name__)
        self._tir_pipeline, self._fixed = tir_pipeline, fixed
        # Unpickling it imports TVM, which in a worker must wait until `preload` has prepared for that.
        self._pickled = pickled(schedule)

    @cached_property
    def _schedule(self) -> Kernel:
        schedule: Kernel = pickle.loads(self._pickled)
        return schedule

    def preload(self) -> None:
        super().preload()
        self._helpers = public_names(_HELPERS)
        self._caller = Caller("schedule", self._schedule, self._fixed)

    def unsupported(self, case: Case) -> str | None:
        if not all(view.owns_storage and is_contiguous(*view.geometry) for view in case.inputs):
            return "a schedule gets contiguous tensors that own their storage"
        return None

    def _scheduling(self, case: Case) -> list[str]:
        """Statements that call the user's function, and leave what it made in `module`."""
        operands = inputs_by_role(case)
        call = self._caller.source(case)
        if self._caller.takes("dtype") and "dtype" not in case.steps[0].operation.signature:
            call = f'{call.removesuffix(")")}, dtype="{operands[0].dtype}")'
        return [*(f"{view.name} = {view.shape}" for view in operands), f"module = as_module({call})"]

    def build_key(self, case: Case) -> Hashable:
        return case.structure

    def build(self, case: Case) -> tuple[Any, Any]:
        import tvm

        target = load_runtime().make_target("cuda", self.emulated)
        namespace = {**self._helpers, "schedule": self._schedule, "inf": float("inf"), "nan": float("nan")}
        with target:
            exec("\n".join(self._scheduling(case)), namespace)
        module = namespace["module"]
        if stages := self._helpers["unbound_stages"](module["main"]):
            message = f"no loop is bound to threads around {' or '.join(stages)}, so it would run on the host"
            raise Fault(UNBOUND, message, module["main"].script())
        with self.checking():
            return module["main"], tvm.compile(module, target, tir_pipeline=self._tir_pipeline)

    def run(self, program: tuple[Any, Any], case: Case) -> Observation:
        import tvm

        (function, executable), device = program, tvm.cuda(0)
        buffers = [tvm.runtime.tensor(array, device) for array in _buffer_arrays(case)]
        operands = [buffers[view.buffer] for view in inputs_by_role(case)]
        results = self._helpers["new_results"](function, len(operands), _result_count(case), device)
        with self.checking():
            executable["main"](*operands, *results)
            finals = [buffer.numpy() for buffer in buffers]
            outputs = [result.numpy() for result in results]
        if not results:  # it writes in place
            outputs = [finals[case.input(name).buffer] for name in case.outputs]
        return Observation(outputs, [final.reshape(-1) for final in finals])

    def reproducer(self, case: Case) -> Reproducer:
        bindings = binding_source("schedule", self._schedule)
        return ScheduleReproducer(case, self.emulated, bindings, self._scheduling(case), self._tir_pipeline)


@dataclass(frozen=True)
class ScheduleReproducer(Reproducer):
    case: Case
    emulated: bool
    bindings: Sequence[str]  # statements that import the user's function as `schedule`
    scheduling: Sequence[str]
    tir_pipeline: str

    def draft_for(self, failure: Failure) -> Draft:
        case = self.case
        *shapes, scheduling = self.scheduling
        making = [*shapes, f"with target:\n{textwrap.indent(scheduling, '    ')}", _REQUIRE_BOUND]
        making.append(f"executable = tvm.compile(module, target, tir_pipeline={self.tir_pipeline!r})")
        operands = [f"buffer{view.buffer}" for view in inputs_by_role(case)]
        making.append(
            f'results = new_results(module["main"], {len(operands)}, {_result_count(case)}, device)'
        )
        written = [f"buffer{case.input(name).buffer}" for name in case.outputs if not _result_count(case)]
        call = [
            f'executable["main"]({", ".join(operands)}, *results)',
            f"outputs = [tensor.numpy() for tensor in {f'[{written[0]}]' if written else 'results'}]",
        ]
        setup, call = script.on_cuda(failure, self.emulated, call)
        for number, array in enumerate(_buffer_arrays(case)):
            setup.append(f"buffer{number} = tvm.runtime.tensor({numpy_source(array)}, device)")
        arrays = [f"outputs[{position}]" for position in range(len(case.outputs))]
        arrays += [f"buffer{number}.numpy().flatten()" for number in range(len(case.buffers))]
        return Draft(
            imports=script.IMPORTS,
            setup=["\n".join(self.bindings), *helpers_for("\n".join(making), _HELPERS), "\n".join(setup)],
            call=[*making, *call],
            results=[Result.of_numpy(array) for array in arrays],
            poisons_heap=False,
            companions={script.COMPANION: script.companion_source()},
        )
