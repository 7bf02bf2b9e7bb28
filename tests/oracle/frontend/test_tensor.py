"""Values worked out by hand, with no framework. Several are inputs on which real backends are wrong."""

import numpy as np
import pytest

from stridewise import oracle, trace
from stridewise.engine.compare import promised_strides
from stridewise.oracle.interpreter import evaluate


def count(*shape):
    return oracle.tensor(np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape))


def test_write_through_windows_leaves_the_gaps():
    x = count(4)
    x.unfold(0, 1, 2).add_(10)
    assert x.tolist() == [11, 2, 13, 4]


def test_shift_through_a_clone():
    x = count(4)
    x[1:] = x[:-1].clone()
    assert x.tolist() == [1, 1, 2, 3]


def test_view_sees_a_write_to_its_base():
    base = count(3, 2)
    tail = base[1:]
    base.mul_(10)
    assert tail[0].tolist() == [30, 40]


def test_overlapping_views_see_each_other():
    t = count(4)
    t[:3].add_(10)
    assert (t[1:] * 2).tolist() == [24, 26, 8]


def test_as_strided_starts_at_the_views_own_offset():
    assert count(5)[2:].as_strided((2,), (1,)).tolist() == [3, 4]
    assert count(5)[2:].as_strided((2,), (1,), 0).tolist() == [1, 2]


def test_assignment_to_even_columns():
    a = count(2, 4)
    a[:, ::2] = -count(2, 2)
    assert a.tolist() == [[-1, 2, -2, 4], [-3, 6, -4, 8]]


def test_contiguous_copies_only_when_it_must():
    x = count(2, 2)
    x.t().contiguous().add_(10)
    assert x.tolist() == [[1, 2], [3, 4]]
    assert x.contiguous() is x


def test_permute_of_an_empty_tensor():
    assert oracle.tensor(np.zeros((2, 0, 3))).permute(1, 0, 2).shape == (0, 2, 3)


def test_memory_formats_and_their_strides():
    assert count(2, 3, 4, 5).contiguous(memory_format="channels_last").stride() == (60, 1, 15, 3)
    assert count(1, 2, 3, 4, 5).to(memory_format="channels_last_3d").stride() == (120, 1, 40, 10, 2)
    one_channel = count(2, 1, 4, 5)
    assert one_channel.contiguous(memory_format="channels_last") is one_channel
    assert one_channel.to(memory_format="channels_last").stride() == (20, 1, 5, 1)


def test_clone_keeps_the_stride_order():
    assert count(4, 6).t()[::2].clone().stride() == (1, 3)


def test_integer_beside_a_list_is_applied_first():
    assert count(2, 3, 4)[0, :, [0, 1]].tolist() == [[1, 2], [5, 6], [9, 10]]


def test_integers_truncate_in_a_copy_but_refuse_float_arithmetic():
    x = oracle.tensor([1, 2])
    assert x.copy_(oracle.tensor([1.9, -1.9])).tolist() == [1, -1]
    with pytest.raises(oracle.InvalidArgument, match="WRITE-2"):
        x.add_(0.5)


def test_dtype_view_shares_the_bytes():
    x = oracle.tensor([0.0, 2.0])
    x.view("int32")[0] = 0x3F800000
    assert x.tolist() == [1, 2]


def test_scalar_fill_of_an_expanded_tensor_is_defined():
    assert count(1).expand(3).fill_(5).tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x: x[:1].expand(3).add_(1), r"OVERLAP-1.*shape \(3,\), strides \(0,\)"),
        (lambda x: x[:1].expand(3).__setitem__(..., 5), "OVERLAP-1"),
        (lambda x: x[1:].copy_(x[:-1]), r"OVERLAP-2.*offset 1.*offset 0"),
        (lambda x: x.view(2, 3).t().view(6), r"VIEW-8.*strides=\(1, 3\)"),
        (lambda x: x[6], "VIEW-4.*position=6, size=6"),
        (lambda x: x[::-1], "VIEW-5.*step=-1"),
        (lambda x: x.as_strided((4,), (2,)), "VIEW-11.*storage=6"),
        (lambda x: x.narrow(0, "1", 2), "VIEW-14.*start='1'"),
    ],
)
def test_refusal_names_the_rule_and_the_values_and_changes_nothing(write, message):
    x = count(6)
    with pytest.raises(oracle.InvalidArgument, match=message):
        write(x)
    assert x.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[2::2].copy_(x[:-2:2]),
        lambda x: x.unfold(0, 2, 1).add_(1),
        lambda x: x.__setitem__([0, 0], count(2)),
    ],
)
def test_order_dependent_write_is_undefined_not_invalid(write):
    assert not issubclass(oracle.UndefinedBehavior, oracle.InvalidArgument)
    with pytest.raises(oracle.UndefinedBehavior):
        write(count(6))


@pytest.mark.parametrize(
    ("shape", "strides", "promised"),
    [
        ((2, 2, 1, 2), (4, 2, 2, 1), (6, 3, None, 1)),
        ((2, 2, 1, 2), (4, 1, 4, 2), (6, 1, None, 2)),
        ((2, 2, 1, 1), (2, 1, 2, 2), (None,) * 4),
    ],
    ids=["contiguous", "channels_last", "both at once"],
)
def test_memory_format_that_a_convolution_promises(shape, strides, promised):
    x = count(8).as_strided(shape, strides)
    case = trace(lambda x, w: oracle.conv_transpose(x, w, groups=2), x, count(2, 1, 1, 2))
    assert promised_strides(evaluate(case).outputs[0]) == promised
