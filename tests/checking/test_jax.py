"""`check` on JAX functions. Each test has its own process, since one that holds JAX can no longer fork."""

import sys
from importlib.util import find_spec

import pytest
from commands import run

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs jax")

OPENING = """
import jax, numpy as np, pytest, stridewise
from jax import lax, numpy as jnp

def failure_of(*arguments, **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        stridewise.check(*arguments, arrays="jax", shrink_time=5, **options)
    return caught.value
"""


def run_program(program, folder):
    result = run([sys.executable, "-c", OPENING + program], folder)
    assert result.returncode == 0, result.stderr


def test_patches_spread_an_infinity_and_the_script_shows_it(tmp_path):
    program = """
def unfold(x, kernel_size):
    return lax.conv_general_dilated_patches(x, kernel_size, (1,), "VALID")

assert np.isnan(unfold(jnp.array([[[1, np.inf]]]), (2,))[0, 0, 0])
failure = failure_of(unfold, "unfold1d", unbatched=False, stride=1, padding=0, dilation=1, failures_dir=".")
assert np.isnan(failure.verdict.difference.got).any(), failure
"""
    run_program(program, tmp_path)
    assert "MISMATCH" in run([sys.executable, *tmp_path.glob("*.py")], tmp_path).stderr


def test_subnormal_data_fail_a_wrong_function_but_not_a_right_one(tmp_path):
    program = """
def unfold(x, kernel_size):
    return lax.conv_general_dilated_patches(x, kernel_size, (1,), "VALID")

for dtype in (jnp.bfloat16, "float64", "float32"):
    tiny = jnp.finfo(dtype).smallest_subnormal
    data = np.array([[[tiny, -tiny, 2]]], dtype)
    case = stridewise.trace(lambda x: stridewise.oracle.unfold(x, (2,)), data)
    stridewise.assert_matches(unfold, case, "jax")
    with pytest.raises(stridewise.Mismatch):
        stridewise.assert_matches(lambda x, kernel_size: abs(unfold(x, kernel_size)), case, "jax")

assert unfold(jnp.array([[[tiny, 2]]]), (2,)).view("int32")[0, 0, 0] == 0
with pytest.raises(stridewise.Mismatch):
    stridewise.assert_matches(unfold, case, "jax", subnormals=True)
"""
    run_program(program, tmp_path)


def test_dtypes_gradients_and_devices(tmp_path):
    program = """
def take(x, dim, index):
    return jnp.take(x, index, dim) + jnp.zeros(())  # float64, if the 64-bit mode were always on

options = {"max_examples": 10, "special_values": False, "failures_dir": None}
assert stridewise.check(take, "index_select", "jax", ["float32", "float64"], **options)["pass"] == 10
assert not jax.config.jax_enable_x64

through_float32 = lambda x: (-x).astype("float32").astype(x.dtype)
assert failure_of(through_float32, "neg", dtypes=["float64"], failures_dir=None).verdict.symptom == "values"

def unfold(x, kernel_size):
    return lax.stop_gradient(x) * 1

fixed = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1, "gradients": True}
assert ".grad is wrong" in str(failure_of(unfold, "unfold1d", **fixed, **options))

assert "must return a jax.Array, not ndarray" in str(failure_of(lambda x: -np.array(x), "neg", **options))

with pytest.raises(Exception, match="JAX cannot use the device tpu"):
    stridewise.check(jnp.negative, "neg", "jax:tpu")
"""
    run_program(program, tmp_path)
