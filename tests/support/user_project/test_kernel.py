"""Another project's tests. .ci/check-installs runs them against an installed copy of Stridewise."""

from importlib.resources import files

import numpy as np

import backends
import oracle as own_oracle
import strategies
import stridewise
from stridewise import oracle


def conv_transpose1d(x, weight, bias, stride):
    out = np.zeros((len(x), weight.shape[1], (x.shape[2] - 1) * stride[0] + weight.shape[2]), x.dtype)
    for tap in range(weight.shape[2]):
        out[..., tap :: stride[0]][..., : x.shape[2]] += np.einsum("nil,io->nol", x, weight[..., tap])
    return out if bias is None else out + bias[:, None]


def test_kernel():
    plain = {"padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "unbatched": False}
    assert stridewise.check(conv_transpose1d, op="conv_transpose1d", max_examples=100, **plain)["pass"] == 100


def test_oracle():
    assert oracle.unfold([[1, 2, 3]], (2,)).tolist() == [[1, 2], [2, 3]]


def test_installed_copy_is_typed_and_keeps_to_its_own_name():
    assert "site-packages" in stridewise.__file__
    assert files("stridewise").joinpath("py.typed").is_file()
    assert backends.OWNER == strategies.OWNER == own_oracle.OWNER == "user"
