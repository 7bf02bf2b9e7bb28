"""What is asked of eager PyTorch beyond the CPU. The CUDA rows are what an H100 does."""

import numpy as np
import pytest

import stridewise
from stridewise import oracle
from stridewise.backends.torch.eager import EagerBackend


def judges_strides(backend, program, dtype):
    case = stridewise.trace(program, np.ones((1, 2, 2, 2), dtype), np.ones((2, 2, 2, 2), dtype))
    return '"strides"' in backend.definitions(case)[-1]


@pytest.mark.parametrize(
    ("device", "dtype", "output_padding", "judged"),
    [
        ("cpu", "float64", 1, True),
        ("cuda", "float32", 0, True),
        ("cuda", "float64", 0, False),
        ("cuda", "float32", 1, False),
        ("mps", "float32", 0, False),
    ],
)
def test_format_of_a_convolution_is_judged_only_where_promised(device, dtype, output_padding, judged):
    backend = EagerBackend(device)
    backend.has_cudnn = device == "cuda"

    def convolve(x, w):
        return oracle.conv_transpose(x, w, dilation=2, output_padding=output_padding)

    assert judges_strides(backend, convolve, dtype) == judged
    assert judges_strides(backend, lambda x, w: x.transpose(0, 1) + w, dtype)
