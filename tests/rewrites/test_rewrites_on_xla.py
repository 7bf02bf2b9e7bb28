"""On XLA, the drop-in unfold and fold are right and run nothing on the CPU, forward and backward."""

import pytest

torch_xla = pytest.importorskip("torch_xla")

import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch_xla.debug import metrics  # noqa: E402

from stridewise import rewrites  # noqa: E402

# An XLA tensor must exist before this process runs any backward on the CPU, or XLA's backwards assert.
torch.zeros(1, device="xla")

WINDOWS = {
    "overlapping": ((2, 3, 6, 7), {"kernel_size": 3, "padding": 1}),
    "side by side": ((2, 3, 4, 6), {"kernel_size": 2, "stride": 2}),
    "side by side with a tail": ((2, 2, 5, 6), {"kernel_size": (2, 3), "stride": (2, 3), "padding": 1}),
    "side by side on one axis": ((1, 2, 6, 5), {"kernel_size": 2, "stride": (2, 1)}),
    "with gaps": ((2, 2, 9, 8), {"kernel_size": (1, 2), "stride": (3, 4)}),
    "dilated": (
        (1, 2, 9, 8),
        {"kernel_size": (2, 3), "dilation": (3, 2), "stride": (2, 1), "padding": (0, 3)},
    ),
    "few large windows": ((2, 1, 9, 6), {"kernel_size": (4, 5), "dilation": (2, 1), "stride": (2, 1)}),
    "one dilated window": ((1, 2, 3, 3), {"kernel_size": 2, "dilation": 2}),
    "identity": ((2, 2, 3, 3), {"kernel_size": 1}),
    "unbatched": ((2, 4, 5), {"kernel_size": 2, "padding": 2}),
    "empty batch": ((0, 2, 4, 5), {"kernel_size": 2, "padding": 1}),
}


def data(shape, dtype=torch.float32):
    """Small integers, whose sums are exact, with a few values that a multiplication by 0 would spread."""
    pool = torch.tensor([*range(-20, 21), float("inf"), float("nan")], dtype=dtype)
    return pool[torch.randint(len(pool), tuple(shape), generator=torch.Generator().manual_seed(0))]


def forward_and_backward(function, input, device, **arguments):
    """The result, the gradient, and the operations that fell back to the CPU."""
    metrics.clear_all()
    leaf = input.clone().to(device).requires_grad_()
    result = function(leaf, **arguments)
    result.backward(data(result.shape, result.dtype).to(device))
    torch_xla.sync()
    return result.detach().cpu(), leaf.grad.cpu(), metrics.executed_fallback_ops()


def assert_lowered(name, input, **arguments):
    *actual, fallbacks = forward_and_backward(getattr(rewrites, name), input, "xla", **arguments)
    *expected, _ = forward_and_backward(getattr(F, name), input, "cpu", **arguments)
    assert fallbacks == []
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("shape", "arguments"), WINDOWS.values(), ids=WINDOWS)
def test_nothing_falls_back(shape, arguments):
    image = data(shape)
    assert_lowered("unfold", image, **arguments)
    assert_lowered("fold", data(F.unfold(image, **arguments).shape), output_size=shape[-2:], **arguments)


def test_nothing_falls_back_in_bfloat16():
    assert_lowered("unfold", data((1, 2, 4, 4), torch.bfloat16), kernel_size=2)
    assert_lowered("fold", data((1, 8, 9), torch.bfloat16), output_size=4, kernel_size=2)


def test_torchs_own_unfold_does_fall_back():
    *_, fallbacks = forward_and_backward(F.unfold, data((1, 2, 4, 4)), "xla", kernel_size=2)
    assert {"aten::im2col", "aten::col2im"} <= set(fallbacks)


def test_the_result_never_aliases_the_input():
    image = torch.ones(1, 2, 2, 3, device="xla")
    columns = rewrites.unfold(image, 1)
    rewrites.fold(columns, (2, 3), 1).zero_()
    assert columns.cpu().all()
    columns.zero_()
    assert image.cpu().all()
