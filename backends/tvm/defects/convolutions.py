"""A convolution as dlight sees it: the loops and the indexing from which it picks a schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from stridewise.backends.predicates import Predicate, some_step
from stridewise.backends.tvm.lowering.functions import (
    data_layout,
    extents_of,
    kernel_layout,
    transposed_edges,
)
from stridewise.case import Step
from stridewise.case.layouts import parse_layout
from stridewise.oracle.interpreter import Event


@dataclass(frozen=True)
class Convolution:
    step: Step
    batch: int
    inputs: int  # channels of one group
    outputs: int
    kernel: tuple[int, ...]
    positions: tuple[int, ...]  # of Relax's result, to which the adapter may append zeros
    zeros: tuple[int, ...]  # appended on each axis

    @classmethod
    def of(cls, event: Event) -> "Convolution":
        step, shape = event.step, event.results[0].shape
        layout, letters, groups = data_layout(step), "DHW"[-step.rank :], step["groups"]
        if len(shape) < len(parse_layout(layout)):
            layout = layout.replace("N", "")
        result = extents_of(shape, layout)
        weight = extents_of(event.operands[step["weight"].name].shape, kernel_layout(step))
        transposed = step.op == "conv_transpose"
        zeros = transposed_edges(step)[2] if transposed else (0,) * step.rank
        return cls(
            step,
            batch=result.get("N", 1),
            inputs=weight["I"] // groups if transposed else weight["I"],
            outputs=result["C"] // groups,
            kernel=tuple(weight[letter] for letter in letters),
            positions=tuple(result[letter] - n for letter, n in zip(letters, zeros, strict=True)),
            zeros=zeros,
        )

    @property
    def appends_zeros(self) -> bool:
        return any(self.zeros)

    @property
    def terms(self) -> int:
        return self.inputs * math.prod(self.kernel)

    @property
    def is_matmul(self) -> bool:
        rows = self.batch * math.prod(self.positions)
        return self.step["groups"] == 1 and 1 not in (rows, self.outputs, self.terms)

    @property
    def spatial_loops(self) -> int:
        return sum(n != 1 for n in (self.batch, self.outputs * self.step["groups"], *self.positions))

    @property
    def is_gemv(self) -> bool:
        """Once loops of extent 1 are dropped, the rule takes blocks that have two or three."""
        reduction_loops = sum(n != 1 for n in (self.inputs, *self.kernel))
        return not self.is_matmul and self.spatial_loops + reduction_loops <= 3

    @property
    def reads_from_origin(self) -> bool:
        """The Reduction rule needs an index into the input that has no constant term."""
        step = self.step
        transposed = step.op == "conv_transpose"
        padding = transposed_edges(step)[0] if transposed else step.padding_pairs()
        window = (self.kernel, step.per_axis("dilation"), step.per_axis("stride"))
        # In a transposed one, a constant below the stride vanishes in the quotient.
        return all(
            (0 <= before - dilation * (taps - 1) < stride if transposed else before == 0)
            or taps == positions == 1
            for (before, _), taps, dilation, stride, positions in zip(
                padding, *window, self.positions, strict=True
            )
        )

    @property
    def divides_positions(self) -> bool:
        """The index into the input divides an output position by the stride."""
        axes = zip(self.step["stride"], self.positions, strict=True)
        return self.step.op == "conv_transpose" and any(stride > 1 and n > 1 for stride, n in axes)

    @property
    def splits_a_loop(self) -> bool:
        """A quotient in the index takes several values, at which the GEMV rule gives up."""
        axes = zip(self.step["stride"], self.positions, strict=True)
        return self.divides_channels or (self.divides_positions and any(n > stride > 1 for stride, n in axes))

    @property
    def divides_channels(self) -> bool:
        """The index into the input divides the output channel by the size of a group."""
        return bool(self.step["groups"] > 1 and self.outputs > 1)


def some_convolution(test: Callable[[Convolution], object], ops: str = "conv conv_transpose") -> Predicate:
    return some_step(ops, lambda event: test(Convolution.of(event)))


def folds_onto_one_position(test: Callable[[int, int], object]) -> Predicate:
    """On such an axis a fold reads the column (padding - tap) // stride. `test` gets padding and stride."""

    def has_such_an_axis(event: Event) -> bool:
        step = event.step
        window = (
            step["kernel_size"],
            step.per_axis("dilation"),
            step.per_axis("stride"),
            step.padding_pairs(),
        )
        return any(
            extent == 1 and taps > 1 and dilation < stride and stride % dilation == 0 and test(before, stride)
            for extent, taps, dilation, stride, (before, _) in zip(step["output_size"], *window, strict=True)
        )

    return some_step("fold", has_such_an_axis)
