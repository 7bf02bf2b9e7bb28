"""The right values of programs that real backends get wrong, worked out with no framework."""

import numpy as np
import pytest

from stridewise import oracle
from stridewise.backends.catalogue import recorded_on
from stridewise.oracle.interpreter import evaluate


def count(*shape):
    return oracle.tensor(np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape))


def test_scatter_that_is_copied_back_keeps_its_own_storage():
    a = count(2, 2) * 2
    view = a[1:]
    scattered = view.slice_scatter(oracle.tensor([[10.0]]), dim=1, start=1)
    view.copy_(scattered)
    assert (a.tolist(), scattered.tolist()) == ([[2, 4], [6, 10]], [[6, 10]])
    assert not scattered.shares_storage(a)


def test_fill_through_expand_and_a_shift_after_it():
    x = count(3)
    x.expand(2, 3).fill_(7)
    assert x.tolist() == [7, 7, 7]
    x[1:] = x[:-1].clone()
    assert x.tolist() == [7, 7, 7]


def test_float16_terms_cancel_before_they_overflow():
    x, weight = np.array([[[400, -400]]], "float16"), np.array([[[200, 200]]], "float16")
    assert oracle.conv_transpose(x, weight).tolist() == [[[np.inf, 0, -np.inf]]]


def test_bool_windows_copied_onto_their_neighbours():
    rows = [[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0], [0, 0, 1], [1, 1, 1]]
    x = oracle.tensor(rows, "bool").view(6, 3, 1, 1)
    windows = x.unfold(1, 3, 5)
    windows[1::2].copy_(windows[0:24:2])
    assert x.view(6, 3).tolist() == [rows[0], rows[0], rows[2], rows[2], rows[4], rows[4]]


def test_repeated_positions_are_defined_only_if_they_store_one_value():
    t, at = count(6), oracle.arange(6) % 3
    t[at] = t[at] + 10
    assert t.tolist() == [11, 12, 13, 4, 5, 6]
    with pytest.raises(oracle.UndefinedBehavior, match="twice"):
        t[at] = count(6)
    assert t.tolist() == [11, 12, 13, 4, 5, 6]


def test_write_to_a_cat_leaves_its_parts():
    a, y = count(2) + 1, count(2)
    joined = oracle.cat([a, y])
    joined[[0, 1]] = y * 10
    assert (joined[:2] + a).tolist() == [12, 23]


def test_index_add_to_an_expanded_tensor_changes_one_row():
    rows = (count(1, 2) * 2).expand(3, 2).index_add(0, oracle.tensor([1]), count(1, 2) * 10)
    assert rows.tolist() == [[2, 4], [12, 24], [2, 4]]


def test_index_select_of_channels_last_is_contiguous():
    y = count(2, 2, 1, 2).permute(0, 3, 1, 2).index_select(0, oracle.tensor([1]))
    assert y.stride() == (4, 2, 1, 1)
    assert y.view(-1).tolist() == [5, 7, 6, 8]


def test_unbatched_pad_of_three_axes_keeps_channels_last():
    x = count(3, 2, 2, 2).permute(0, 3, 1, 2)
    assert oracle.pad(x, (0, 1) * 3, mode="replicate").stride() == (27, 1, 9, 3)


def test_result_of_indexing_is_laid_out_like_its_index():
    y = count(4)[oracle.tensor([[0, 1], [2, 3]]).t()]
    y.contiguous().add_(1)
    assert (y.stride(), y.tolist()) == ((1, 2), [[1, 3], [2, 4]])


def test_pixel_shuffle_keeps_two_batch_axes():
    shuffled = oracle.pixel_shuffle(count(1, 4, 4, 1, 1), 2)
    assert shuffled.shape == (1, 4, 1, 2, 2)
    assert shuffled.flatten().tolist() == list(range(1, 17))


def test_output_padding_below_the_dilation_but_not_the_stride():
    result = oracle.conv_transpose([[[1.0, 2, 3]]], [[[1.0, 10]]], padding=1, output_padding=1, dilation=2)
    assert result.tolist() == [[[2, 13, 20, 30]]]


def test_write_through_dropout_reaches_its_input():
    x = count(2)
    y = oracle.dropout(x, 0.5, training=False)
    y += y
    assert x.tolist() == [2, 4]


def test_list_is_written_from_a_reversed_copy():
    x = count(4)
    oracle._foreach_add_([x], [x.flip(0)])
    assert x.tolist() == [5, 5, 5, 5]


def test_resize_of_a_view_leaves_the_shape_of_its_base():
    base = count(4)
    assert base.view(-1).resize_(2).tolist() == [1, 2]
    assert base.shape == (4,)


def test_cat_of_all_parts_is_a_copy():
    x = count(2, 3)
    joined = oracle.cat(list(x.split((1, 2), 1)), 1)
    joined[1] = 9
    assert (x.tolist(), joined.tolist()) == ([[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [9, 9, 9]])


def test_restrided_view_writes_beyond_its_former_elements():
    x = count(4)
    x[::2].as_strided_((2,), (1,)).add_(10)
    assert x.tolist() == [11, 12, 3, 4]


def test_scatter_keeps_the_addresses_of_its_operand():
    x = count(6)
    assert x[2:].select_scatter(x[0], 0, 0).as_strided((2,), (1,), 2).tolist() == [1, 4]


def test_index_add_to_every_row_still_adds():
    assert count(2).index_add(0, oracle.arange(0, 2), count(2) * 10).tolist() == [11, 22]


def test_gradient_follows_a_transpose_in_place_past_a_later_write():
    (defect,) = (defect for defect in recorded_on("torch-aot-eager") if defect.id == "A217")
    case = defect.pinned_case()
    assert case.buffers[-1].array().tolist() == [1, 2, 3, 4]  # the upstream gradient
    assert evaluate(case).outputs[-1].array.tolist() == [[1, 3], [2, 4]]
