"""Lists the suite's properties. Each draws one kind of Case, whose results must match the oracle's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hypothesis import strategies as st

from stridewise.case import Case
from stridewise.case.features import CPU_THREADS, WARM_CACHE, Feature
from stridewise.case.validation import validate_option
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices, Drawing, Maker, strategy
from stridewise.strategies.families import (
    aliasing,
    calls,
    chains,
    dynamic,
    flows,
    fusion,
    gradients,
    invalid,
    layouts,
    neighbours,
    parallel,
    schedules,
    successive,
    windows,
)
from stridewise.strategies.families.half_limits import near_limits
from stridewise.strategies.ops.convolutions import conv_transpose
from stridewise.strategies.ops.layouts import layout_transform
from stridewise.strategies.ops.windows import fold, unfold

FAMILIES = ("windows", "conv_transpose", "layout", "aliasing")


@dataclass(frozen=True)
class Property:
    """Names one kind of Case, holds the function that draws it, and says which backends it applies to."""

    family: str
    name: str
    make: Maker
    weight: int  # its share of the family's examples
    feature: str | None = None  # it runs only on backends that have this feature
    rules: tuple[str, ...] = ()  # it runs only on backends that enforce a rule of one of these sections

    def strategy(
        self, dtypes: Sequence[str], variants: Mapping[str, Sequence[Any]]
    ) -> st.SearchStrategy[Case]:
        domain = Domain(dtypes=dtypes, asymmetric_padding=True)
        for name, values in variants.items():
            for value in values:
                validate_option(name, value)

        def make(choices: Choices) -> Case:
            options = {name: choices.pick(values) for name, values in variants.items()}
            case = self.make(Drawing(choices, domain))
            # A backend's variants cannot switch off an option that the property itself has set.
            kept = {name: value for name, value in options.items() if value or name not in case.options}
            return replace(case, options={**case.options, **kept})

        return strategy(make)


def _rewrite(draw: Drawing) -> Case:
    """Draw a 2-D unfold or fold that the backend must run with the replacements in `stridewise.rewrites`."""
    make = draw.pick((unfold, fold))
    case = make(draw.within(asymmetric_padding=False), 2, gradients=draw.chance(50))
    return case.with_options(rewrites=True)


def _symbolic(draw: Drawing, makers: Sequence[Maker]) -> Case:
    plain = draw.within(contiguous=True, size=(1, 9), batch=(1, 3), channels=(1, 12))
    return draw.pick(makers)(plain).with_options(symbolic=True)


def _scheduled(*makers: Maker) -> Maker:
    return partial(schedules.scheduled, makers=makers)


_half_sums = partial(near_limits, make=conv_transpose)

PROPERTIES = (
    Property("windows", "unfold", unfold, 6),
    Property("windows", "fold", fold, 6),
    Property("windows", "tensor_unfold", windows.tensor_unfold, 4),
    Property("windows", "pipelines", windows.pipeline, 3),
    Property("windows", "fused", fusion.windows, 4, "fusion"),
    Property("windows", "identities", windows.identity, 2),
    Property("windows", "gradients", windows.gradient, 4, "gradients"),
    Property("windows", "rewrites", _rewrite, 3, "rewrites"),
    Property("windows", "symbolic", partial(_symbolic, makers=[unfold, fold]), 2, "symbolic"),
    Property("windows", "dynamic", dynamic.window, 1, Feature.DYNAMIC_SHAPES),
    Property("windows", "half_limits", partial(near_limits, make=fold), 1),
    Property("windows", "schedules", _scheduled(unfold, fold, windows.pipeline), 2, "schedules"),
    Property("windows", "invalid", invalid.window, 3, rules=("UNFOLD", "FOLD")),
    Property("conv_transpose", "forward", conv_transpose, 12),
    Property("conv_transpose", "gradients", partial(conv_transpose, gradients=True), 6, "gradients"),
    Property("conv_transpose", "symbolic", partial(_symbolic, makers=[conv_transpose]), 1, "symbolic"),
    Property("conv_transpose", "dynamic", dynamic.conv_transpose, 1, Feature.DYNAMIC_SHAPES),
    Property("conv_transpose", "half_limits", _half_sums, 1),
    Property("conv_transpose", "half_cancelling", partial(_half_sums, cancelling=True), 1, "wide_sums"),
    Property("conv_transpose", "schedules", _scheduled(conv_transpose), 1, "schedules"),
    Property("conv_transpose", "invalid", invalid.conv_transpose, 3, rules=("CONVT",)),
    Property("layout", "transform", layout_transform, 6),
    Property("layout", "memory_formats", layouts.memory_formats, 6),
    Property("layout", "chains", chains.chain, 6),
    Property("layout", "heads", neighbours.heads, 6),
    Property("layout", "pools", windows.pool, 4),
    Property("layout", "lists_of_one", windows.lists_of_one, 2),
    Property("layout", "pool_gradients", partial(windows.pool, gradients=True), 4, "gradients"),
    Property("layout", "conv_gradients", windows.convolution_gradient, 2, "gradients"),
    Property("layout", "chain_gradients", gradients.chain_gradients, 3, Feature.PROGRAM_GRADIENTS),
    Property("layout", "shuffles", layouts.shuffles, 2),
    Property("layout", "rearrangements", flows.rearrangements, 10),
    Property("layout", "fused", fusion.rearrangements, 24, "fusion"),
    Property("layout", "schedules", _scheduled(layout_transform, layouts.memory_formats), 2, "schedules"),
    Property("layout", "dynamic", dynamic.layout, 1, Feature.DYNAMIC_SHAPES),
    Property("layout", "strides", calls.compiled_strides, 4, Feature.COMPILED_STRIDES),
    Property("layout", "parallel", parallel.copies, 2, CPU_THREADS),
    Property("aliasing", "programs", aliasing.program, 12),
    Property("aliasing", "shared_inputs", partial(aliasing.program, shared=True), 6),
    Property("aliasing", "written_copies", flows.written_copies, 5),
    Property("aliasing", "indexed", flows.indexed, 5),
    Property("aliasing", "odd_views", flows.odd_views, 4),
    Property("aliasing", "destinations", flows.destinations, 3),
    Property("aliasing", "sequences", flows.sequences, 4),
    Property("aliasing", "equal_results", fusion.equal_results, 7, "fusion"),
    Property("aliasing", "reduced_writes", neighbours.after_writes, 7),
    Property("aliasing", "reduced_views", neighbours.of_views, 5),
    Property("aliasing", "custom_operators", neighbours.custom_operators, 3, Feature.CUSTOM_OPERATORS),
    Property("aliasing", "mixed_dtypes", calls.mixed_dtypes, 1, Feature.MIXED_DTYPES),
    Property("aliasing", "same_object", calls.same_object, 1, Feature.SAME_OBJECT),
    Property("aliasing", "gradients", gradients.program_gradients, 3, Feature.PROGRAM_GRADIENTS),
    Property("aliasing", "graph_breaks", calls.graph_breaks, 2, Feature.GRAPH_BREAKS),
    Property("aliasing", "dynamic", dynamic.program, 2, Feature.DYNAMIC_SHAPES),
    Property("aliasing", "successive_calls", successive.successive_calls, 4, "recompiles"),
    Property("aliasing", "warm_cache", successive.warm_cache, 2, WARM_CACHE),
    Property("aliasing", "parallel", parallel.writes, 3, CPU_THREADS),
    Property("aliasing", "grids", parallel.grid_writes, 20, "grids"),
    Property("aliasing", "atomics", parallel.atomics, 4, "grids"),
    Property("aliasing", "schedules", _scheduled(aliasing.program), 1, "schedules"),
    Property("aliasing", "invalid", aliasing.overlapping_write, 1, rules=("OVERLAP",)),
)
