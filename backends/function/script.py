"""Writes the short script for a user's function: the call that ran, on inputs that have no margins."""

from collections.abc import Sequence
from dataclasses import replace

from stridewise.backends.data_source import numpy_source
from stridewise.backends.reproducer import Readout, ScriptParts
from stridewise.backends.torch.source import is_row_major
from stridewise.backends.torch.statements import TorchStatements, strided_inputs
from stridewise.case import Case, Input, numpy_dtype
from stridewise.case.dtypes import FLOATS

# A tensor made from a pointer into a buffer has a storage of its own, and yet aliases that buffer.
_STARTS_WITHIN = "0 <= {1}.data_ptr() - {0}.data_ptr() < {0}.nbytes()"


def _numpy_inputs(case: Case, inputs: Sequence[Input]) -> tuple[list[str], list[str]]:
    """Write statements that make the inputs as arrays, and an expression for each buffer's flat contents."""
    lines, contents = [], []
    for number, buffer in enumerate(case.buffers):
        flat, base = buffer.array(), f"buffer{number}"
        views = [view for view in inputs if view.buffer == number]
        if len(views) == 1 and flat.size and views[0].covers(buffer) and is_row_major(views[0]):
            lines.append(f"{views[0].name} = {numpy_source(flat.reshape(views[0].shape))}")
            contents.append(f"{views[0].name}.ravel()")
            continue
        lines.append(f"{base} = {numpy_source(flat)}")
        contents.append(base)
        for view in views:
            offset = 0 if 0 in view.shape else view.offset * flat.itemsize
            strides = tuple(stride * flat.itemsize for stride in view.strides)
            place = f"offset={offset}, strides={strides}"
            lines.append(f"{view.name} = np.ndarray({view.shape}, {base}.dtype, {base}, {place})")
    return lines, contents


def _out_line(out: Input, device: str | None) -> str:
    """Write the statement that makes `out`, filled with NaN or 90 so that unwritten elements show."""
    fill = "nan" if out.dtype in FLOATS else "90"
    if device:
        empty = f"torch.empty_strided({out.shape}, {out.strides}, dtype=torch.{out.dtype}, device={device!r})"
        return f"out = {empty}.fill_({fill})"
    dtype = "ml_dtypes.bfloat16" if out.dtype == "bfloat16" else repr(out.dtype)
    if is_row_major(out):
        return f"out = np.full({out.shape}, {fill}, {dtype})"
    strides = tuple(stride * numpy_dtype(out.dtype).itemsize for stride in out.strides)
    return f"out = np.ndarray({out.shape}, {dtype}, np.full({out.shape}, {fill}, {dtype}), strides={strides})"


def short_script_parts(
    case: Case,
    inputs: Sequence[Input],
    out: Input | None,
    device: str | None,
    opening: Sequence[str],
    call: Sequence[str],
) -> ScriptParts:
    """Write the inputs and the call. The statements of `opening` import the user's functions.

    The inputs are torch tensors on `device`, or NumPy arrays if that is None.
    """
    if out:
        call = [_out_line(out, device), *call]
    if device:
        tensors = strided_inputs(case, inputs, device)
        statements = TorchStatements(definitions=["\n".join(opening)], inputs=tensors, call=call)
        return replace(statements.script_parts(case, None), helper_modules=(), share_storage=_STARTS_WITHIN)
    lines, buffers = _numpy_inputs(case, inputs)
    outputs = [f"outputs[{position}]" for position in range(len(case.output_names))]
    return ScriptParts(
        setup=["\n".join(opening), "\n".join(lines)],
        call=call,
        results=[Readout.of_numpy(array) for array in (*outputs, *buffers)],
        share_storage="np.may_share_memory({}, {})",
    )
