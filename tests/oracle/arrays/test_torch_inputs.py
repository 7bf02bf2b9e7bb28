"""The array functions read torch's tensors, also those that NumPy cannot."""

import numpy as np
import pytest

from stridewise import oracle

torch = pytest.importorskip("torch")

CALLS = {
    "unfold": lambda x: oracle.unfold(x, 2),
    "fold": lambda x: oracle.fold(x[0], (3, 3), 2),
    "conv": lambda x: oracle.conv(x, x, x[:, 0, 0, 0]),
    "conv_transpose": lambda x: oracle.conv_transpose(x, x),
    "max_pool": lambda x: oracle.max_pool(x, 2),
    "avg_pool": lambda x: oracle.avg_pool(x, 2),
    "layout_transform": lambda x: oracle.layout_transform(x, "NCHW", "NHWC2c", x[0, 0, 0, 0]),
    "fold_backward": lambda x: oracle.fold_backward(x, 2),
    "conv_transpose_backward": lambda x: oracle.conv_transpose_backward(x, x, x[..., :1, :1])[1],
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_strided_tensor_that_requires_gradients_counts_as_its_values(name, dtype):
    values = np.arange(17).astype(dtype)[1:].reshape(1, 1, 4, 4).mT
    tensor = torch.arange(17).to(getattr(torch, dtype)).requires_grad_()[1:].view(1, 1, 4, 4).mT
    np.testing.assert_array_equal(CALLS[name](tensor), CALLS[name](values), strict=True)


def test_dtypes_outside_a_case_are_still_read():
    assert oracle.unfold(torch.tensor([[1j, 2]]), (2,)).tolist() == [[1j], [2]]
