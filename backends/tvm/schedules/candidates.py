"""Samples schedules from TVM's tuner MetaSchedule. Scripts get a copy of this file, so it uses only TVM."""

import random
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule

# A tuner too draws again when its postprocessors reject a sample, as they do most tilings of a small tensor.
SAMPLING_ATTEMPTS = 20


def design_space(module: Any, target: Any) -> tuple[list[Any], list[Any]]:
    """Return MetaSchedule's schedule templates for a module, and the passes it runs on a filled-in one."""
    kind = target.kind.name
    limits = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 << 10}
    described = tvm.target.Target({**(limits if kind == "cuda" else {"num-cores": 4}), **target.export()})
    generator = meta_schedule.space_generator.PostOrderApply(sch_rules=kind, postprocs=kind, mutator_probs={})
    # Not the class TuneContext, whose constructor spends a minute on importing the tensor-core intrinsics.
    api = meta_schedule._ffi_api
    api.TuneContextInitialize(api.TuneContext(module, described, generator, None, "main", 1, 1, ignore_log))
    return list(generator.generate_design_space(module)), list(generator.postprocs)


def ignore_log(*entry: Any) -> None:
    pass


def sample(module: Any, sketch: Any, decisions: Sequence[int], attempt: int) -> Any:
    """Fill in a schedule template of TVM's tuner. Each number of `decisions` seeds one random choice.

    If the number is 0 or missing, the choice is the simplest one, such as inner tiles of size 1.
    """
    schedule = s_tir.Schedule(module, seed=1, error_render_level="fast")
    remaining = list(decisions)

    def decide(instruction: Any, inputs: Any, attributes: Any, decision: Any) -> Any:
        kind = instruction.kind.name
        if not kind.startswith("Sample"):
            return None
        if number := remaining.pop(0) if remaining else 0:
            # Small seeds of TVM's generator all give nearly the same first number.
            schedule.seed(random.Random(f"{number} {attempt}").randrange(1, 2**31 - 1))
            return None
        if kind == "SamplePerfectTile":
            return [1] * int(attributes[0])  # TVM gives the outermost tile what is left
        return -1 if kind == "SampleComputeLocation" else 0

    s_tir.Trace(sketch.trace.insts, {}).apply_to_schedule(schedule, True, decide)
    return schedule


def sample_candidate(function: Any, target: Any, sketch: int, decisions: Sequence[int]) -> Any:
    """Sample a schedule for a TIR function as TVM's tuner would. Return None if TVM rejects every attempt."""
    module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    sketches, postprocessors = design_space(module, target)
    for attempt in range(SAMPLING_ATTEMPTS if any(decisions) else 1):
        try:
            schedule = sample(module, sketches[sketch % len(sketches)], decisions, attempt)
            schedule.enter_postproc()
            if all(postprocessor.apply(schedule) for postprocessor in postprocessors):
                return schedule
        except s_tir.ScheduleError:
            continue
    return None
