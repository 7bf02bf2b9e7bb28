"""Applies a drawn sequence of TVM's schedule primitives. Scripts get a copy, so this file uses only TVM.

A function's blocks and loops are unknown when the primitives are drawn. So a primitive names a block or a
loop by a number, which counts back from the last suitable block or innermost loop, and wraps around.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from tvm import s_tir, tirx


class Declined(Exception):
    """Raised if a schedule primitive has nothing to apply to, or would break a requirement of TVM's."""


def from_end(options: Sequence[Any], number: int) -> Any:
    if not options:
        raise Declined
    return options[-1 - number % len(options)]


def all_blocks(schedule: Any) -> list[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def loops_of(schedule: Any, block: int) -> list[Any]:
    return list(schedule.get_loops(from_end(all_blocks(schedule), block)))


def constant_extent(schedule: Any, loop: Any) -> int | None:
    extent = schedule.get(loop).extent
    return int(extent.value) if isinstance(extent, tirx.IntImm) else None


def has_affine_bindings(schedule: Any, block: Any) -> bool:
    """Are the TIR block's indices affine in the loop variables? `vectorize` and `bind` silently need that."""
    return bool(schedule.state._get_cached_flags(schedule.get_sref(block)).affine_binding)


def split(schedule: Any, block: int, loop: int, factor: int) -> None:
    """Split a loop in two. A positive factor is the inner loop's extent, and a negative one the outer's."""
    factors = [None, factor] if factor > 0 else [-factor, None]
    schedule.split(from_end(loops_of(schedule, block), loop), factors)


def fuse(schedule: Any, block: int, loop: int, count: int) -> None:
    """Fuse a loop with the loops that enclose it, so that at most `count` loops become one."""
    loops = loops_of(schedule, block)
    end = from_end(range(2, len(loops) + 1), loop)
    schedule.fuse(*loops[max(end - max(count, 2), 0) : end])


def reorder(schedule: Any, block: int, loop: int, other: int) -> None:
    """Swap two of the loops that enclose a TIR block."""
    loops = loops_of(schedule, block)
    first = from_end(range(len(loops)), loop)
    second = from_end([position for position in range(len(loops)) if position != first], other)
    schedule.reorder(loops[max(first, second)], loops[min(first, second)])


def compute_at(schedule: Any, block: int, loop: int) -> None:
    """Move a TIR block into a loop of the first block that reads its result."""
    producer = from_end([b for b in all_blocks(schedule) if schedule.get_consumers(b)], block)
    loops = schedule.get_loops(schedule.get_consumers(producer)[0])
    schedule.compute_at(producer, from_end(loops, loop))


def reverse_compute_at(schedule: Any, block: int, loop: int) -> None:
    """Move a TIR block into a loop of the last block whose result it reads."""
    consumer = from_end([b for b in all_blocks(schedule) if schedule.get_producers(b)], block)
    loops = schedule.get_loops(schedule.get_producers(consumer)[-1])
    schedule.reverse_compute_at(consumer, from_end(loops, loop))


def compute_inline(schedule: Any, kept: int) -> None:
    """Merge each TIR block into the blocks that read its result, if TVM can, except the last `kept` ones."""
    blocks = all_blocks(schedule)
    producers = [block for block in blocks if schedule.get_consumers(block)]
    for producer in producers[: max(len(producers) - kept, 0)]:
        with contextlib.suppress(s_tir.ScheduleError):
            schedule.compute_inline(producer)
    if len(all_blocks(schedule)) == len(blocks):
        raise Declined


def cache_read(schedule: Any, block: int, operand: int) -> None:
    reader = from_end(all_blocks(schedule), block)
    schedule.cache_read(reader, from_end(range(len(schedule.get(reader).reads)), operand), "local")


def cache_write(schedule: Any, block: int) -> None:
    schedule.cache_write(from_end(all_blocks(schedule), block), 0, "local")


def vectorize(schedule: Any, block: int, loop: int, lanes: int) -> None:
    """Vectorize a loop. If it may be longer than `lanes`, split off and vectorize a loop of that length."""
    chosen = from_end(loops_of(schedule, block), loop)
    extent = constant_extent(schedule, chosen)
    if extent is None or extent > lanes:
        chosen = schedule.split(chosen, [None, lanes])[1]
    if not all(has_affine_bindings(schedule, inner) for inner in schedule.get_child_blocks(chosen)):
        raise Declined
    schedule.vectorize(chosen)


def apply_primitives(function: Any, target: Any, primitives: Sequence[Sequence[Any]]) -> Any:
    """Apply in order the schedule primitives that TVM accepts. Return the schedule, or None if all fail."""
    accepted = [s_tir.Schedule(function, error_render_level="fast")]
    for name, *numbers in primitives:
        attempt = accepted[-1].copy()  # a declined primitive must leave nothing behind
        try:
            globals()[name](attempt, *numbers)  # each primitive is a function of this file
        except (Declined, s_tir.ScheduleError):
            continue
        except ValueError as error:
            # compute_at and reverse_compute_at raise this for indices that they cannot invert.
            if "pattern match failed" not in str(error):
                raise
            continue
        accepted.append(attempt)
    if len(accepted) == 1:
        return None
    return last_that_binds(*accepted) if target.kind.name == "cuda" else accepted[-1]


def last_that_binds(unscheduled: Any, *schedules: Any) -> Any:
    """Return the last of `schedules` on which `bind_to_threads` succeeds, with that applied, or else None."""
    for schedule in reversed(schedules):
        with contextlib.suppress(s_tir.ScheduleError):
            bind_to_threads(schedule)
            return schedule
    bind_to_threads(unscheduled)  # if this raises too, the primitives are not the cause
    return None


def loop_nests(schedule: Any) -> list[list[Any]]:
    """Group the TIR blocks by their outermost loop. Each group, a *loop nest*, becomes one GPU kernel."""
    nests: dict[Any, list[Any]] = {}
    for block in all_blocks(schedule):
        outermost = [*schedule.get_loops(block), block][0]
        nests.setdefault(schedule.get_sref(outermost), []).append(block)
    return list(nests.values())


def place_buffers(schedule: Any, nest: list[Any]) -> None:
    """Make the temporary buffers of one GPU kernel thread-local, or global if another kernel reads them."""
    inside = {schedule.get_sref(block) for block in nest}
    allocated = list(schedule.get(schedule.get_sblock("root")).alloc_buffers)
    for block in nest:
        is_private = all(schedule.get_sref(consumer) in inside for consumer in schedule.get_consumers(block))
        scope = "local" if is_private else "global"
        for number, written in enumerate(schedule.get(block).writes):
            is_temporary = any(map(written.source.same_as, allocated))
            if is_temporary and written.source.scope() != scope:
                schedule.set_scope(block, number, scope)


def parallel_loops(schedule: Any, nest: list[Any]) -> list[Any]:
    """Return the outer loops that enclose all the TIR blocks in `nest`, and may iterate in any order."""
    if not all(has_affine_bindings(schedule, block) for block in nest):
        return []
    loops = []
    for level in zip(*map(schedule.get_loops, nest), strict=False):
        loop = level[0]
        is_common = len({schedule.get_sref(other) for other in level}) == 1
        if not is_common or schedule.get(loop).kind != tirx.ForKind.SERIAL:
            break
        if constant_extent(schedule, loop) is None:
            break
        try:
            schedule.copy().bind(loop, "blockIdx.x")  # unlike threadIdx, it declines a reduction's loop
        except s_tir.ScheduleError:
            break
        loops.append(loop)
    return loops


def bind_to_threads(schedule: Any) -> None:
    """Spread a schedule's loops over GPU threads, without splitting a loop or using shared memory.

    The innermost parallel loops of each loop nest become threads, and the outermost ones thread blocks.
    A nest with no parallel loop runs in one thread. Temporary buffers move to local or global memory.
    """
    for nest in loop_nests(schedule):
        place_buffers(schedule, nest)
        outermost = [*schedule.get_loops(nest[0]), nest[0]][0]
        loops = parallel_loops(schedule, nest) or [schedule.add_unit_loop(outermost)]
        room = 1024
        for axis in ("threadIdx.x", "threadIdx.y"):
            if loops and (extent := constant_extent(schedule, loops[-1]) or 1) <= room:
                schedule.bind(loops.pop(), axis)
                room //= extent
        for loop, axis in zip(loops, ("blockIdx.x", "blockIdx.y", "blockIdx.z"), strict=False):
            if axis == "blockIdx.x" or (constant_extent(schedule, loop) or 1) <= 65535:
                schedule.bind(loop, axis)
