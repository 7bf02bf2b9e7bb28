"""Optional abilities of a backend, such as dynamic shapes, and which of them a Case needs."""

from enum import StrEnum

from stridewise.case.operations import Kind, Trait
from stridewise.case.program import Case


class Feature(StrEnum):
    MIXED_DTYPES = "mixed_dtypes"
    SAME_OBJECT = "same_object"
    PROGRAM_GRADIENTS = "program_gradients"
    CUSTOM_OPERATORS = "custom_operators"
    # These are also the names of the options that ask for them.
    DYNAMIC_SHAPES = "dynamic_shapes"
    GRAPH_BREAKS = "graph_breaks"
    COMPILED_STRIDES = "compiled_strides"

    @property
    def lack(self) -> str:
        """The reason to report when a backend without this feature is given a Case that needs it."""
        return {
            Feature.MIXED_DTYPES: "it takes no input that shows its storage as another dtype",
            Feature.SAME_OBJECT: "it takes no tensor object as two arguments",
            Feature.PROGRAM_GRADIENTS: "it computes no gradients of whole programs",
            Feature.CUSTOM_OPERATORS: "it cannot call a custom operator of PyTorch's",
            Feature.DYNAMIC_SHAPES: "it has no compile that serves several shapes",
            Feature.GRAPH_BREAKS: "it has no graph to break",
            Feature.COMPILED_STRIDES: "it is no compiler that promises the strides of its results",
        }[self]


# The option dynamic_shapes is True, or this: only the sizes that change between calls become symbols.
AUTOMATIC = "automatic"
# The values of the option graph_breaks, which names the writes before which the graph breaks.
FIRST_WRITE, LAST_WRITE, EACH_WRITE = "first write", "last write", "each write"
# Options that say how torch.compile is run. Without them it gets fullgraph=True and dynamic=False, one
# thread and no caches. Other backends ignore them.
PLAIN_COMPILE, CPU_THREADS, WARM_CACHE = "plain_compile", "cpu_threads", "warm_cache"


def steps_after_breaks(case: Case) -> list[int]:
    """Return the indices of the steps at which the option `graph_breaks` makes Dynamo start a new graph."""
    where = case.options.get(Feature.GRAPH_BREAKS)
    writes = [number for number, step in enumerate(case.steps) if step.operation.kind is Kind.WRITE]
    if where == FIRST_WRITE:
        return writes[:1]
    if where == LAST_WRITE:
        return writes[-1:]
    return writes if where == EACH_WRITE else []


def needed_features(case: Case) -> list[Feature]:
    asked_for = (Feature.DYNAMIC_SHAPES, Feature.GRAPH_BREAKS, Feature.COMPILED_STRIDES)
    needs = {
        Feature.MIXED_DTYPES: case.mixes_dtypes,
        Feature.SAME_OBJECT: case.repeats_objects,
        Feature.PROGRAM_GRADIENTS: case.differentiates_program,
        Feature.CUSTOM_OPERATORS: case.has(Trait.OPAQUE),
        **{option: case.options.get(option) for option in asked_for},
    }
    return [feature for feature, needed in needs.items() if needed]
