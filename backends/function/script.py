"""Writes the short script for a failure of a user's function, which just calls it on plain inputs."""

from collections.abc import Sequence
from dataclasses import replace

from stridewise.backends.data_source import numpy_source
from stridewise.backends.function.convention import inputs_by_role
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


def _fill_of(out: Input) -> str:
    """Return the text of the value that a script first fills `out` with, so that unwritten elements show."""
    return "nan" if out.dtype in FLOATS else "90"


def _numpy_out(out: Input) -> str:
    dtype = "ml_dtypes.bfloat16" if out.dtype == "bfloat16" else repr(out.dtype)
    filled = f"np.full({out.shape}, {_fill_of(out)}, {dtype})"
    if is_row_major(out):
        return f"out = {filled}"
    strides = tuple(stride * numpy_dtype(out.dtype).itemsize for stride in out.strides)
    return f"out = np.ndarray({out.shape}, {dtype}, {filled}, strides={strides})"


def numpy_script_parts(case: Case, opening: str, call: Sequence[str], out: Input | None) -> ScriptParts:
    """Write script code that makes NumPy inputs and runs `call`. `opening` imports the user's functions."""
    lines, buffers = _numpy_inputs(case, inputs_by_role(case))
    outputs = [f"outputs[{position}]" for position in range(len(case.output_names))]
    return ScriptParts(
        setup=[opening, "\n".join(lines)],
        call=[_numpy_out(out), *call] if out else call,
        results=[Readout.of_numpy(array) for array in (*outputs, *buffers)],
        share_storage="np.may_share_memory({}, {})",
    )


def jax_script_parts(case: Case, opening: str, call: Sequence[str], device: str, x64: bool) -> ScriptParts:
    """Write script code that makes a Case's inputs as JAX arrays on `device`, and then runs `call`."""
    settings = [f'jax.config.update("jax_default_device", jax.devices({device!r})[0])']
    if x64:
        settings.append('jax.config.update("jax_enable_x64", True)')
    settings += [f"{view.name} = jax.numpy.array({view.name})" for view in inputs_by_role(case)]
    parts = numpy_script_parts(case, opening, call, None)
    return replace(parts, imports={"jax": "import jax"}, setup=[*parts.setup, "\n".join(settings)])


def torch_script_parts(
    case: Case, opening: str, call: Sequence[str], out: Input | None, device: str
) -> ScriptParts:
    """Write script code that makes a Case's inputs as torch tensors on `device`, and then runs `call`."""
    if out:
        empty = f"torch.empty_strided({out.shape}, {out.strides}, dtype=torch.{out.dtype}, device={device!r})"
        call = [f"out = {empty}.fill_({_fill_of(out)})", *call]
    inputs = strided_inputs(case, inputs_by_role(case), device)
    parts = TorchStatements(definitions=[opening], inputs=inputs, call=call).script_parts(case, None)
    return replace(parts, helper_modules=(), share_storage=_STARTS_WITHIN)
