"""The backends tvm-llvm and tvm-cuda, which write each Case directly as a Relax module, without torch."""

import textwrap
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from stridewise.backends.embedding import module_source
from stridewise.backends.patches import Trial
from stridewise.backends.protocol import AdapterLimit, Observation, Unsupported
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.tvm import stages, statements
from stridewise.backends.tvm.base import (
    TargetKind,
    TvmBackend,
    execute_statements,
    load_runtime,
    reporting_faults,
)
from stridewise.backends.tvm.lowering import Lowered, lower, why_inexpressible
from stridewise.backends.tvm.schedules import options
from stridewise.case import Case
from stridewise.case.operations import Trait

_BUILDING = "module = build_module()"
_MOST_JOINED_STEPS = 6
_CUDA_WEIGHTS = {
    # Once they are joined, these programs cost a third of what others do.
    **dict.fromkeys(("windows/unfold", "windows/fold", "layout/transform", "layout/memory_formats"), 4),
    "aliasing/destinations": 3,  # or some of its many operations would not be drawn
    # These cost the most, and aim at compilers that choose strides, which Relax does not have.
    **dict.fromkeys(("layout/heads", "aliasing/reduced_writes"), 0.5),
}


def _lower(case: Case) -> Lowered:
    """Write the Case as Relax source. An error here is Stridewise's own, so it is raised as AdapterLimit."""
    try:
        return lower(case)
    except Exception as error:
        raise AdapterLimit(f"cannot lower the case to Relax: {error!r}") from error


def build_module(lowered: Lowered) -> Any:
    """Make the Relax module of a lowered Case, before any pass has run on it."""
    return execute_statements([lowered.source, _BUILDING], "tvm.kernels")["module"]


def convert_layouts(module: Any, desired_layouts: Mapping[str, list[str]]) -> Any:
    """Run TVM's ConvertLayout if any layouts are asked for. Raise Fault if it skips a convolution."""
    with reporting_faults():
        return execute_statements(statements.converting_layouts(desired_layouts), module=module)["module"]


def _converted_module(lowered: Lowered) -> Any:
    return convert_layouts(build_module(lowered), lowered.desired_layouts)


def _may_convolve_in_blocks(case: Case, lowered: Lowered) -> bool:
    """Could the module hold a convolution in a layout such as NCHW4c, once ConvertLayout has run?"""
    layouts = [step["layout"] or "" for step in case.steps if step.has(Trait.CONVOLUTION)]
    desired = [data_layout for data_layout, _ in lowered.desired_layouts.values()]
    return bool(layouts) and any(character.isdigit() for character in "".join([*layouts, *desired]))


class RelaxBackend(TvmBackend):
    features = frozenset({"symbolic", "schedules"})
    # Where Relax's contract is PyTorch's. It allows empty tensors, bool and negative padding, takes
    # no bias, and has no unfold or fold whose arguments it could check.
    enforces = ("CONVT-5", "CONVT-6", "CONVT-8", "CONVT-9", "CONVT-12", "CONVT-13")
    fills = 16

    def __init__(self, target: TargetKind) -> None:
        super().__init__(target)
        self.name = f"tvm-{target}"
        self.examples = 200 if target == "llvm" else 150
        if target == "cuda":
            # Half of a short program's time goes into starting the compilers, which joined programs share.
            self.joined = dict.fromkeys(("windows", "layout", "aliasing"), 0.75)
            self.property_weights = _CUDA_WEIGHTS

    def is_worth_joining(self, case: Case) -> bool:
        """May the Case be compiled together with others? Only if it is short and unlikely to fail."""
        is_risky = any(step.has(Trait.CONVOLUTION) or "scatter" in step.op for step in case.steps)
        is_empty = any(0 in view.shape for view in case.inputs)
        return len(case.steps) <= _MOST_JOINED_STEPS and not (is_risky or is_empty or case.options)

    def unsupported(self, case: Case) -> str | None:
        if case.upstream is not None:
            return "this adapter builds no gradients"
        return why_inexpressible(case)

    def build_key(self, case: Case) -> Hashable:
        if case.options.get("symbolic") and (lowered := _lower(case)).symbolic:
            return lowered.source, repr(case.options)
        return case.structure

    def _scheduled(self, module: Any, case: Case) -> tuple[Any, dict[str, Any]]:
        """Apply the Case's schedule. Return the module, and a dict of the schedules by function name."""
        source = [statements.LEGALIZING_BLOCKED, *options.scheduling_statements(case)]
        helpers = (options.MODULE_HELPERS, *options.SCHEDULERS)
        scope = execute_statements(source, *helpers, module=module, target=self.make_target())
        return scope["module"], scope["schedules"]

    def build(self, case: Case) -> Any:
        module = _converted_module(_lower(case))
        if not options.is_scheduled(case):
            return self.compile(module)
        module, schedules = self._scheduled(module, case)
        if not schedules and "candidate" in case.options:
            raise Unsupported("MetaSchedule gave no candidate for any function")
        if not schedules:
            raise Unsupported("TVM accepted no primitive of the schedule")
        with load_runtime().tvm.transform.PassContext(config=options.pass_config(case)):
            return self.compile(module)

    def simpler_options(self, case: Case) -> Iterable[tuple[str, Case]]:
        return options.simpler_schedules(case)

    def run(self, program: Any, case: Case) -> Observation:
        return self.execute(program, case, lower(case).signature)

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        lowered = lower(case)
        definitions, compiling = [lowered.source.strip()], statements.compiling(self.target)
        building = [_BUILDING, *statements.converting_layouts(lowered.desired_layouts)]
        if _may_convolve_in_blocks(case, lowered):  # otherwise that statement changes nothing
            building.append(statements.LEGALIZING_BLOCKED)
        if options.is_scheduled(case):
            try:
                building += options.trace_statements(self._scheduled(_converted_module(lowered), case)[1])
            except Exception:  # scheduling itself fails and leaves no trace, so the script gets our scheduler
                building += options.scheduling_statements(case)
                definitions += map(module_source, options.SCHEDULERS)
            if config := options.pass_config(case):
                block = textwrap.indent("\n".join(compiling), "    ")
                compiling = [f"with tvm.transform.PassContext(config={config}):\n{block}"]
        return self.reproducer_of(
            case,
            definitions=definitions,
            building=[*building, *compiling, *statements.checking(self.target)],
            call=statements.calling_main(case, lowered.signature),
            helper_modules=["tvm.kernels", options.MODULE_HELPERS],
        )

    def locate(self, case: Case, passes: Trial) -> str | None:
        return stages.locate(self, case, passes)
