"""Calls a user's function on JAX arrays. This code is also copied into failure scripts."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from stridewise.backends.function.calls import Kernel, View, as_result, numpy_view, observed_arrays


def call_on_jax(call: Kernel, fenced: Sequence[Any], views: Sequence[View], device: str, x64: bool) -> Any:
    """Run `call` on JAX copies of the inputs, and return its outputs. `x64` enables 64-bit dtypes."""
    buffers = [buffer.values for buffer in fenced]
    with jax.enable_x64(x64 or jax.config.jax_enable_x64), jax.default_device(jax.devices(device)[0]):
        results = call(*(jax.numpy.array(numpy_view(buffers, view)) for view in views))
        outputs = [np.asarray(as_result(result, jax.Array)) for result in results]
    # JAX's arrays cannot be written to, so it does not matter which of them share memory.
    return {**observed_arrays(outputs, buffers, []), "storages": None}
