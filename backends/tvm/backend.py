"""The backends tvm-llvm and tvm-cuda, which write each Case directly as a Relax module, without torch."""

from collections.abc import Hashable, Iterable
from typing import Any

from stridewise.backends.embedding import module_source
from stridewise.backends.protocol import AdapterLimit, Observation, Unsupported
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.tvm import stages, statements
from stridewise.backends.tvm.base import TargetKind, TvmBackend, execute_statements
from stridewise.backends.tvm.lowering import Lowered, lower, why_inexpressible
from stridewise.backends.tvm.schedules import options
from stridewise.case import Case
from stridewise.case.operations import Trait

_MOST_JOINED_STEPS = 6
_CUDA_WEIGHTS = {
    # Once they are joined, these programs cost a third of what others do.
    **dict.fromkeys(("windows/unfold", "windows/fold", "layout/transform", "layout/memory_formats"), 4),
    "aliasing/destinations": 3,  # or some of its many operations would not be drawn
    # These cost the most, and aim at compilers that choose strides, which Relax does not have.
    **dict.fromkeys(("layout/heads", "aliasing/reduced_writes"), 0.5),
}


def _lower(case: Case) -> Lowered:
    """Write Python source that builds the Case in Relax. Raise AdapterLimit if it cannot be written."""
    try:
        return lower(case)
    except Exception as error:
        raise AdapterLimit(f"cannot lower the case to Relax: {error!r}") from error


def _building(lowered: Lowered) -> list[str]:
    """Write statements that make `module`, and run and check ConvertLayout if the Case asks for layouts."""
    converting = [
        f"desired = {lowered.desired_layouts}",
        "module = relax.transform.ConvertLayout(desired)(module)",
        statements.CHECKS["not converted"],
    ]
    return ["module = build_module()", *(converting if lowered.desired_layouts else [])]


def build_module(lowered: Lowered) -> Any:
    """Build the Relax module from a Case's generated source. Only ConvertLayout runs on it, if asked for."""
    return execute_statements([lowered.source, *_building(lowered)], "tvm.kernels")["module"]


def _may_convolve_in_blocks(case: Case, lowered: Lowered) -> bool:
    """May the Case have a convolution in a layout that splits an axis, such as NCHW4c, or ask for one?"""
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

    def _scheduled(self, module: Any, case: Case) -> dict[str, Any]:
        """Schedule a Relax module as the Case asks. Return a dict of `module` and its `schedules`."""
        source = [statements.LEGALIZING_BLOCKED, *options.scheduling_statements(case)]
        return self.execute(source, *options.SCHEDULERS, module=module)

    def build(self, case: Case) -> Any:
        module = build_module(_lower(case))
        if not options.is_scheduled(case):
            return self.compile(module)
        scope = self._scheduled(module, case)
        if not scope["schedules"] and "candidate" in case.options:
            raise Unsupported("MetaSchedule gave no candidate for any function")
        if not scope["schedules"]:
            raise Unsupported("TVM accepted no primitive of the schedule")
        return self.compile(scope["module"], async_copy=bool(case.options.get("async_copy")))

    def simpler_options(self, case: Case) -> Iterable[tuple[str, Case]]:
        return options.simpler_schedules(case)

    def run(self, program: Any, case: Case) -> Observation:
        return self.observe(case, statements.calling_main(case, lower(case).signature), executable=program)

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        lowered = lower(case)
        definitions, building = [lowered.source.strip()], _building(lowered)
        if _may_convolve_in_blocks(case, lowered):  # otherwise that statement changes nothing
            building.append(statements.LEGALIZING_BLOCKED)
        if options.is_scheduled(case):
            try:
                schedules = self._scheduled(build_module(lowered), case)["schedules"]
                building += options.trace_statements(schedules)
            except Exception:  # scheduling itself fails and leaves no trace, so the script gets our scheduler
                building += options.scheduling_statements(case)
                definitions += map(module_source, options.SCHEDULERS)
        async_copy = options.is_scheduled(case) and bool(case.options.get("async_copy"))
        return self.reproducer_of(
            case,
            definitions=definitions,
            building=building + statements.compiling(self.target, async_copy=async_copy),
            call=statements.calling_main(case, lowered.signature),
            helper_modules=["tvm.kernels"],
        )

    locate = stages.locate
