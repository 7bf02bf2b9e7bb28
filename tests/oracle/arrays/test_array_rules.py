"""Every rule can be broken alone, and is then the only one cited."""

from functools import partial

import numpy as np
import pytest

from stridewise.oracle.arrays import convolution_checks
from stridewise.oracle.arrays.convolution import conv, conv_transpose, conv_transpose_backward
from stridewise.oracle.arrays.layout import layout_transform, pixel_shuffle, pixel_unshuffle
from stridewise.oracle.arrays.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from stridewise.oracle.arrays.windows import fold, tensor_unfold_backward, unfold, unfold_backward
from stridewise.oracle.errors import InvalidArgument, Rule, UndefinedBehavior, UndefinedCall
from stridewise.oracle.limits import TooLarge, size_limit


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


IMAGE = ones(1, 4, 3, 3)
WINDOW = {"kernel_size": 2, "stride": 1, "padding": 0}
CONVOLUTION = {
    "input": IMAGE,
    "weight": ones(4, 2, 2, 2),
    "bias": ones(4),
    "groups": 2,
    "stride": 1,
    "padding": 0,
}

# Valid calls, of which each case below changes a part.
UNFOLD = partial(unfold, input=IMAGE, dilation=1, **WINDOW)
FOLD = partial(fold, input=ones(1, 4, 4), output_size=3, dilation=1, **WINDOW)
CONVT = partial(conv_transpose, output_padding=0, dilation=1, **CONVOLUTION)
CONV = partial(conv, dilation=1, **CONVOLUTION)
MAX = partial(max_pool, input=IMAGE, dilation=1, ceil_mode=False, **WINDOW)
AVG = partial(avg_pool, input=IMAGE, ceil_mode=False, count_include_pad=True, **WINDOW)
ADAPTIVE = partial(adaptive_avg_pool, input=IMAGE, output_size=2)
LAYOUT = partial(layout_transform, input=IMAGE, src="NCHW", dst="NCHW3c", pad_value=0)
SHUFFLE = partial(pixel_shuffle, input=IMAGE, upscale_factor=2)
UNSHUFFLE = partial(pixel_unshuffle, input=IMAGE, downscale_factor=3)
D_UNFOLD = partial(unfold_backward, grad_output=ones(1, 4, 4), input_shape=(1, 1, 3, 3), **WINDOW)
D_VIEW = partial(
    tensor_unfold_backward, grad_output=ones(3, 2), input_shape=(4,), dimension=0, size=2, step=1
)
D_CONVT = partial(
    conv_transpose_backward, grad_output=ones(1, 1, 3), input=ones(1, 1, 2), weight=ones(1, 1, 2)
)
VALID = [UNFOLD, FOLD, CONVT, CONV, MAX, AVG, ADAPTIVE, LAYOUT, SHUFFLE, UNSHUFFLE, D_UNFOLD, D_VIEW, D_CONVT]

ALIKE = [("UNFOLD", UNFOLD), ("FOLD", FOLD), ("CONVT", CONVT), ("CONV", CONV), ("POOL", MAX)]
INVALID = [
    ("SHUFFLE-1", SHUFFLE, {"upscale_factor": 2.0}),
    ("SHUFFLE-2", UNSHUFFLE, {"input": ones(3, 3)}),
    ("SHUFFLE-3", SHUFFLE, {"upscale_factor": 0}),
    ("SHUFFLE-3", UNSHUFFLE, {"downscale_factor": -3}),
    ("SHUFFLE-4", SHUFFLE, {"upscale_factor": 4}),
    ("SHUFFLE-5", UNSHUFFLE, {"input": ones(1, 3, 4)}),
    ("SHUFFLE-5", UNSHUFFLE, {"input": ones(1, 4, 3)}),
    *[
        (f"{prefix}-{number}", call, change)
        for prefix, call in ALIKE
        for number, change in [
            (1, {"stride": (1, 1, 1)}),
            (1, {"stride": True}),
            (1, {"padding": [(0, 0, 0), (0, 0)]}),
            (2, {"input": ones(1, 1, 4, 3, 3)}),
            (3, {"input": ones(1, 4, 0) if call is FOLD else ones(1, 4, 0, 3)}),
            (4, {"weight": ones(4, 2, 0, 2)} if call in (CONV, CONVT) else {"kernel_size": (2, 0)}),
            (5, {"stride": (1, 0)}),
            (6, {"dilation": 0}),
            (6, {"dilation": -1}),
            (7, {"padding": [(0, -9), (0, 0)]}),
        ]
    ],
    *[
        (f"{prefix}-{number}", call, change)
        for prefix, call in [("CONVT", CONVT), ("CONV", CONV)]
        for number, change in [
            (2, {"weight": ones(4, 2)}),
            (4, {"weight": ones(0, 2, 2, 2)}),
            (4, {"weight": ones(4, 0, 2, 2)}),
            (8, {"groups": 0}),
            (8, {"groups": 3}),
            (9, {"input": ones(1, 2, 3, 3)}),
            (10, {"bias": ones(1)}),
            (10, {"bias": ones(4, 1)}),
            (11, {"weight": ones(4, 2, 2, 2, dtype=np.float64)}),
        ]
    ],
    ("UNFOLD-1", UNFOLD, {"stride": (1,)}),
    ("UNFOLD-1", UNFOLD, {"kernel_size": (1, 1, 1, 1)}),
    ("UNFOLD-3", UNFOLD, {"input": ones(1, 0, 3, 3)}),
    ("UNFOLD-8", UNFOLD, {"dilation": 3}),
    ("FOLD-8", FOLD, {"dilation": 3}),
    ("FOLD-9", FOLD, {"output_size": (3, 0)}),
    ("FOLD-10", FOLD, {"input": ones(1, 5, 4)}),
    ("FOLD-11", FOLD, {"input": ones(1, 4, 5)}),
    ("CONVT-12", CONVT, {"output_padding": (0, 2), "stride": (3, 2)}),
    ("CONVT-12", CONVT, {"output_padding": -9}),
    ("CONVT-13", CONVT, {"padding": 3}),
    ("CONVT-13", CONVT, {"padding": 3, "input": IMAGE[:0]}),
    ("CONV-12", CONV, {"dilation": 3}),
    ("POOL-1", MAX, {"input": IMAGE > 0}),
    ("POOL-8", MAX, {"padding": 2, "dilation": 4}),
    ("POOL-9", MAX, {"kernel_size": 4, "stride": 2}),
    ("POOL-9", AVG, {"kernel_size": 5, "stride": 2, "ceil_mode": True}),
    ("POOL-9", AVG, {"kernel_size": (5, 1, 1)}),
    ("POOL-10", AVG, {"kernel_size": (5, 1, 1), "padding": (1, 0, 0)}),
    ("POOL-1", AVG, {"divisor_override": 2.0}),
    ("POOL-11", AVG, {"divisor_override": 0}),
    ("POOL-11", AVG, {"input": IMAGE[0], "kernel_size": (2,), "divisor_override": 2}),
    ("ADAPTIVE-1", ADAPTIVE, {"input": IMAGE.astype(np.int64)}),
    ("ADAPTIVE-2", ADAPTIVE, {"output_size": (2,)}),
    ("ADAPTIVE-3", ADAPTIVE, {"input": IMAGE[..., :0]}),
    ("ADAPTIVE-4", ADAPTIVE, {"output_size": (2, -1)}),
    ("LAYOUT-1", LAYOUT, {"input": IMAGE.astype(np.int8), "pad_value": 0.5}),
    ("LAYOUT-1", LAYOUT, {"input": IMAGE.astype(np.uint8), "pad_value": -1}),
    ("LAYOUT-2", LAYOUT, {"src": "NCHH"}),
    ("LAYOUT-2", LAYOUT, {"dst": "NCHW0c"}),
    ("LAYOUT-3", LAYOUT, {"dst": "NCHD"}),
    ("LAYOUT-4", LAYOUT, {"src": "NCHW4c"}),
    ("LAYOUT-5", LAYOUT, {"src": "NCH4c", "dst": "NCH"}),
    ("GRAD-1", D_UNFOLD, {"grad_output": ones(1, 8, 2)}),
    ("GRAD-1", D_VIEW, {"grad_output": ones(2, 3)}),
    ("GRAD-1", D_CONVT, {"grad_output": ones(1, 3)}),
    ("GRAD-1", D_CONVT, {"grad_output": ones(1, 1, 3, dtype=np.int64)}),
    ("GRAD-2", D_VIEW, {"dimension": 1}),
    ("GRAD-2", D_VIEW, {"size": 5}),
    ("GRAD-2", D_VIEW, {"step": 0}),
]
NOT_JUDGED = [
    (CONVT, {"padding": 2}),
    (CONVT, {"input": IMAGE[:0], "output_padding": 1}),
    (CONVT, {"input": ones(0, 4, 0, 3)}),
    (CONV, {"input": IMAGE[:0], "dilation": 0}),
    (CONV, {"input": ones(0, 4, 3, 3, dtype=np.float64), "bias": None}),
    (CONV, {"input": ones(1, 0, 3, 3), "weight": ones(4, 0, 2, 2)}),
    (CONVT, {"weight": ones(4, 2, 1, 2), "dilation": (0, 1)}),
    (CONVT, {"input": ones(1, 4, 1, 3), "dilation": (0, 1)}),
    (CONVT, {"bias": ones(4, dtype=np.float64)}),
]


def cited(call, **change):
    with pytest.raises(InvalidArgument) as raised:
        call(**change)
    return raised.value.rules


@pytest.mark.parametrize(("number", "call", "change"), INVALID, ids=[case[0] for case in INVALID])
def test_one_mistake_cites_one_rule(number, call, change):
    assert cited(call, **change) == (number,)


def test_every_rule_is_broken_above_and_numbered_in_order():
    sections = [rules for rules in Rule.__subclasses__() if ".arrays." in rules.__module__]
    assert {rule.number for rules in sections for rule in rules} == {case[0] for case in INVALID}
    for rules in sections:
        assert [int(rule.number.split("-")[1]) for rule in rules] == list(range(1, len(rules) + 1))


@pytest.mark.parametrize("call", VALID, ids=lambda call: call.func.__name__)
def test_a_wrong_type_in_any_argument_cites_one_rule(call):
    assert len(call())
    for name in call.keywords:
        for junk in ("2", {}, [[1], [1, 2, 3]], [None, None], object()):
            assert len(cited(call, **{name: junk})) == 1, (name, junk)


def test_independent_mistakes_are_cited_together():
    assert set(cited(UNFOLD, stride=0, dilation=3)) == {"UNFOLD-5", "UNFOLD-8"}
    assert set(cited(FOLD, stride=1.0, input=ones(1, 5, 4))) == {"FOLD-1", "FOLD-10"}
    assert set(cited(CONVT, bias=ones(3), padding=-1, output_padding=1)) == {
        "CONVT-7",
        "CONVT-10",
        "CONVT-12",
    }


def test_the_message_gives_the_rule_and_the_values():
    with pytest.raises(InvalidArgument, match=r"^\[UNFOLD-5\] stride is at least 1; got stride=\(1, 0\)$"):
        UNFOLD(stride=[1, np.int64(0)])


def test_unspecified_corners_are_not_judged_and_all_are_listed():
    corners = set()
    for call, change in NOT_JUDGED:
        with pytest.raises(UndefinedBehavior) as raised:
            call(**change)
        corners.add(str(raised.value).split("; got")[0])
    listed = [value for value in vars(convolution_checks).values() if isinstance(value, UndefinedCall)]
    assert corners == {call.text for call in listed}


def test_a_broken_rule_outranks_an_unspecified_corner():
    assert cited(CONVT, padding=2, bias=ones(3)) == ("CONVT-10",)


@pytest.mark.parametrize(
    ("call", "change"),
    [
        (UNFOLD, {"padding": 10**9, "stride": 10**10}),
        (UNFOLD, {"padding": 20, "kernel_size": 20}),
        (FOLD, {"output_size": 10**9 + 2, "stride": 10**9}),
        (CONVT, {"stride": 10**9}),
        (CONV, {"padding": 10**9, "stride": 10**10}),
        (MAX, {"kernel_size": 10**9, "padding": 10**9 // 2}),
        (AVG, {"kernel_size": 10**9, "padding": 10**9 // 2}),
        (partial(adaptive_max_pool, IMAGE), {"output_size": 10**9}),
        (LAYOUT, {"dst": "NCHW1000000000000c"}),
        (SHUFFLE, {"input": ones(0, 1, 1), "upscale_factor": 10**12}),
        (D_VIEW, {"input_shape": (2 * 10**12 + 2,), "step": 10**12}),
    ],
)
def test_sizes_are_checked_before_any_work(call, change):
    with size_limit(10**5), pytest.raises(TooLarge):
        call(**change)
