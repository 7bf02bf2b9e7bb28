"""What ConvertLayout does to a pool, depending on where the convolution stands."""

import numpy as np
import pytest

from stridewise import oracle, trace
from stridewise.backends.tvm import layout_report
from stridewise.backends.tvm.backend import build_module
from stridewise.backends.tvm.lowering import lower

pytest.importorskip("tvm")


def pool(x):
    return oracle.max_pool(x, (2, 2), layout="NHWC")


def conv(x, w):
    return oracle.conv(x, w, padding=1, layout="NHWC", kernel_layout="HWIO")


def chain(function, desired=("NCHW", "OIHW"), channels=(9, 3)):
    x, w = np.ones((1, 4, 4, channels[0]), np.float32), np.ones((3, 3, *channels), np.float32)
    return trace(function, x, w).with_options(desired_layouts=(("conv", *desired),))


def layouts(report):
    return [(placement.op, placement.converted) for placement in report.placements]


def test_a_pool_alone_is_left():
    report = layout_report(chain(lambda x, w: pool(x)))
    assert layouts(report) == [("max_pool", "NHWC")]
    assert report.transforms == ()


def test_a_pool_after_a_conv_is_converted():
    assert str(layout_report(chain(lambda x, w: pool(conv(x, w))))).splitlines() == [
        "  transform x: NHWC -> NCHW",
        "  transform w: HWIO -> OIHW",
        "v0 = conv: NCHW (converted from NHWC)",
        "v1 = max_pool: NCHW (converted from NHWC)",
        "  transform v1: NCHW -> NHWC",
    ]


def test_a_pool_before_a_conv_is_left():
    assert str(layout_report(chain(lambda x, w: conv(pool(x), w)))).splitlines() == [
        "v0 = max_pool: NHWC (kept)",
        "  transform v0: NHWC -> NCHW",
        "  transform w: HWIO -> OIHW",
        "v1 = conv: NCHW (converted from NHWC)",
        "  transform v1: NCHW -> NHWC",
    ]


def test_layouts_are_followed_through_slices_and_permutes():
    report = layout_report(chain(lambda x, w: conv(x, w)[:, 1:].permute(0, 2, 1, 3)))
    assert [placement.written for placement in report.placements] == ["NHWC", "NHWC", "NWHC"]
    assert layouts(report) == [("conv", "NCHW"), ("getitem", "NCHW"), ("permute", "NWHC")]


def test_a_relu_passes_the_layout_on():
    report = layout_report(chain(lambda x, w: pool(conv(x, w).relu())))
    assert layouts(report) == [("conv", "NCHW"), ("relu", "NCHW"), ("max_pool", "NCHW")]


def test_transforms_stand_before_the_step_that_needs_them():
    report = layout_report(chain(lambda x, w: conv(x, w).contiguous()))
    assert [transform.before for transform in report.transforms] == ["v0", "v0", None]


def test_desired_layout_of_an_unknown_op_is_refused():
    with pytest.raises(ValueError, match="conv2d"):
        layout_report(chain(conv).with_options(desired_layouts=(("conv2d", "NCHW", "OIHW"),)))


def test_a_blocked_layout_needs_whole_blocks():
    blocked = ("NCHW4c", "OIHW4o")
    assert layouts(layout_report(chain(conv, blocked))) == [("conv", "NHWC")]
    report = layout_report(chain(conv, blocked, channels=(8, 4)))
    moves = [(transform.src, transform.dst) for transform in report.transforms]
    assert moves == [("NHWC", "NCHW4c"), ("HWIO", "OIHW4o"), ("NCHW4c", "NHWC")]


def test_a_convolution_that_was_left_alone_is_a_fault():
    from stridewise.backends.tvm import runtime

    lowered = lower(chain(conv))
    unconverted = build_module(lowered._replace(desired_layouts={}))
    with pytest.raises(runtime.BadModule, match=r"left relax\.nn\.conv2d in") as caught:
        runtime.require_converted(unconverted, lowered.desired_layouts)
    assert caught.value.symptom == "not converted"
