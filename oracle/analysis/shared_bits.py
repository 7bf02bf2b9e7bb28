"""Decides whether a Case has a single right result when its inputs view one storage as two dtypes."""

from itertools import chain

import numpy as np

from stridewise.case import Case, numpy_dtype
from stridewise.case.compound_steps import plain_steps
from stridewise.case.dtypes import FLOATS, Array
from stridewise.oracle.gradients.exactness import computes, is_exact
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.storage import as_float64


def _has_negative_zero(values: Array) -> bool:
    return bool(((values == 0) & np.signbit(values)).any())


def _holds_a_nan(case: Case, machine: Machine) -> bool:
    """Tell whether any buffer holds a NaN in one of the floating dtypes that the Case views it as."""
    seen_as = {(view.buffer, view.dtype) for view in case.inputs}
    seen_as.update(enumerate(buffer.dtype for buffer in case.buffers))
    floats = (machine.storages[n].data.view(numpy_dtype(dtype)) for n, dtype in seen_as if dtype in FLOATS)
    return any(np.isnan(values).any() for values in floats)


def shares_uncertain_bits(case: Case) -> bool:
    """Tell whether correct backends may leave different bits in a storage that is seen as two dtypes.

    They may round differently, give a computed zero another sign, or change the payload of a NaN.
    """
    machine = Machine(case.buffers, case.inputs)
    with np.errstate(all="ignore"):
        for step in chain.from_iterable(map(plain_steps, case.steps)):
            arguments = machine.arguments(step)
            if _holds_a_nan(case, machine) or not is_exact(step.op, arguments):
                return True
            operands = [machine.values[name] for name in step.operands]
            signed_before = any(_has_negative_zero(as_float64(tensor)) for tensor in operands)
            results = machine.execute(step) or (arguments["input"],)
            if computes(step.op, arguments) and (signed_before or _has_negative_zero(as_float64(results[0]))):
                return True
        return _holds_a_nan(case, machine)
