import re
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from sampling import sample

from stridewise import oracle, strategies, write_effects
from stridewise.case import DTYPES
from stridewise.case.validation import validate
from stridewise.engine.features import features
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.arrays.convolution import ConvTransposeRule
from stridewise.oracle.arrays.windows import FoldRule, UnfoldRule
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies import Domain
from stridewise.strategies.domain import window_quantities
from stridewise.strategies.draw.choices import Drawing, strategy
from stridewise.strategies.families import invalid, windows
from stridewise.strategies.properties import PROPERTIES


@pytest.mark.parametrize("prop", [p for p in PROPERTIES if not p.rules], ids=lambda p: f"{p.family}-{p.name}")
def test_cases_are_valid_by_construction(prop):
    cases = sample(prop.strategy(DTYPES, {}), 96)
    assert len(set(cases)) > 90
    for case in cases:
        validate(case)
        assert len(evaluate(case).outputs) == len(case.output_names) > 0


RULES = {"unfold": UnfoldRule, "fold": FoldRule, "conv_transpose": ConvTransposeRule}


@pytest.mark.parametrize(
    ("op", "rule"),
    [(op, rule) for op in RULES for rule in RULES[op]],
    ids=lambda v: getattr(v, "number", ""),
)
def test_each_rule_is_broken_alone(op, rule):
    for case in sample(strategy(lambda choices: invalid.broken_call(choices, op, rule)), 32):
        with pytest.raises(oracle.InvalidArgument) as caught:
            evaluate(case)
        assert caught.value.rules == (rule.number,)


@pytest.mark.parametrize("make", [windows.image_as_kernel, windows.views_as_unfold])
def test_both_sides_of_an_identity_are_equal(make):
    for case in sample(strategy(lambda choices: make(Drawing(choices, Domain(asymmetric_padding=True)))), 80):
        direct, other, *_ = evaluate(case).outputs
        assert (direct.shape, direct.array.tobytes()) == (other.shape, other.array.tobytes())


def test_conv_transpose_reaches_the_corners():
    reached = {name for case in sample(strategies.cases("conv_transpose2d"), 300) for name in features(case)}
    views = {"offset", "channels_last", "permuted", "gapped", "broadcast", "shared storage", "empty"}
    assert reached >= views | {"groups", "bias", "dilation", "output_padding >= stride", "extent > 64"}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_whole_number_data_are_judged_exactly(dtype):
    cases = sample(strategies.cases("conv_transpose2d", Domain(dtypes=[dtype], special_values=False)), 80)
    small = [
        c
        for c in cases
        if all(np.all(np.isin(b.array().astype("f8"), range(-7777, 7778))) for b in c.buffers)
    ]
    assert len(small) > 30
    assert sum(bool(np.any(tolerances(case)[0].bound)) for case in small) <= 2


@pytest.mark.parametrize(
    "op", [op for op in strategies.OPS if re.search("^(un)?fold|^conv|pool|^layout", op)]
)
def test_cases_lie_in_a_narrow_domain(op):
    ranges = {"batch": (2, 3), "channels": (6, 40), "size": (4, 9), "kernel_size": (2, 5), "stride": (2, 3)}
    if op == "layout_transform":  # its axes have no fixed meaning
        del ranges["batch"], ranges["channels"]
    domain = Domain(
        dtypes=["float64"], **ranges, dilation=1, padding=(1, 2), groups=(2, 3), bias=True, contiguous=True
    )
    cases = sample(strategies.cases(op, domain), 64)
    assert len(cases) > 56
    assert all(domain.admits(case) and all(view.owns_storage for view in case.inputs) for case in cases)


def test_most_programs_have_a_write_that_a_compiler_must_keep_in_place():
    cases = sample(strategies.aliasing_programs(), 160)
    assert all(write_effects(case) for case in cases)
    assert sum(not all(effect.safe for effect in write_effects(case)) for case in cases) > 120


@pytest.mark.parametrize(
    ("op", "seed"), [("unfold", 0), ("unfold", 1), ("unfold", 2), ("conv_transpose2d", 3), ("max_pool2d", 4)]
)
def test_hypothesis_shrinks_a_window_to_the_minimum(op, seed):
    def is_wide_and_strided(case):
        sizes = window_quantities(case)
        return sizes["size"][-1] >= 7 and max(sizes["stride"]) > 1

    shrinking = settings(database=None, phases=[Phase.generate, Phase.shrink])
    case = find(strategies.cases(op), is_wide_and_strided, settings=shrinking, random=Random(seed))
    sizes = window_quantities(case)
    assert case.input("x").shape in [(1, 1, 7), (1, 1, 1, 7)]
    assert (sizes["kernel_size"], sorted(sizes["stride"]), max(sizes["padding"])) == ((1, 1), [1, 2], 0)
