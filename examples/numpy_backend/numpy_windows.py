"""A complete backend: NumPy's sliding_window_view as an unfold kernel.

stridewise run --backend=numpy_windows:NumpyWindows --only=windows/unfold
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stridewise import Case
from stridewise.backends import Backend, Environment, Observation


class NumpyWindows(Backend):
    name = "numpy-windows"
    dtypes = ("float32", "float64", "int32")

    def start(self) -> Environment:
        return Environment("cpu", {"numpy": np.__version__})

    def unsupported(self, case: Case) -> str | None:
        """Return why this backend cannot run the Case, or None. An exception in `run` is always a failure."""
        if [step.op for step in case.steps] != ["unfold"]:
            return "it has only unfold"
        return None

    def run(self, program: Any, case: Case) -> Observation:
        (step,) = case.steps
        buffers = [buffer.array() for buffer in case.buffers]
        view = case.input(step["input"].name)
        image = view.on(buffers[view.buffer])  # with the drawn offset and strides

        rank, lead = step.rank, image.ndim - step.rank
        kernel, stride, dilation = map(step.per_axis, ("kernel_size", "stride", "dilation"))
        padded = np.pad(image, [(0, 0)] * lead + list(step.padding_pairs()))
        spans = [gap * (taps - 1) + 1 for taps, gap in zip(kernel, dilation, strict=True)]
        windows = sliding_window_view(padded, spans, axis=tuple(range(lead, image.ndim)))
        windows = windows[(..., *(slice(None, None, n) for n in (*stride, *dilation)))]

        # (..., C, *positions, *taps) becomes (..., C * taps, positions).
        taps_first = np.moveaxis(windows, range(-rank, 0), range(lead, lead + rank))
        rows = image.shape[lead - 1] * math.prod(kernel)
        columns = taps_first.reshape(*image.shape[: lead - 1], rows, math.prod(taps_first.shape[-rank:]))

        # The buffers go back too, so that a write to an input shows.
        return Observation(outputs=[columns], buffers=buffers)
