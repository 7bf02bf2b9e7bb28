"""Lists this package's validity rules, for the specification, and its functions, for the interpreter."""

from collections.abc import Callable

from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait, names_with
from stridewise.oracle.arrays import convolution, layout, pooling, windows
from stridewise.oracle.arrays.arguments import GradientRule
from stridewise.oracle.arrays.convolution_checks import UNSPECIFIED as UNSPECIFIED

_MODULES = (windows, convolution, pooling, layout)
_NAMES = names_with(Trait.NO_METHOD)

SECTIONS = {title: rules for module in _MODULES for title, rules in module.RULES.items()}
SECTIONS["gradients"] = GradientRule

# An operation's array function is the one that has its name.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    name: getattr(module, name) for name in _NAMES for module in _MODULES if hasattr(module, name)
}
