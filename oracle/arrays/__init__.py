"""Pure functions on NumPy arrays: windows, convolutions, pools and layouts."""

from collections.abc import Callable

from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait, names_with
from stridewise.oracle.arrays import convolution, layout, pooling, windows

# An operation's array function is the one that has its name.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    name: getattr(module, name)
    for name in names_with(Trait.NO_METHOD)
    for module in (windows, convolution, pooling, layout)
    if hasattr(module, name)
}
