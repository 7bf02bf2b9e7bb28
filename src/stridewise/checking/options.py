"""Validates the arguments of `check`, `check_schedule` and `check_model`, and holds those they share."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, keyword_names, positional_names
from stridewise.case.arguments import Role
from stridewise.case.files import StrPath
from stridewise.case.operations import Operation
from stridewise.strategies.domain import Domain
from stridewise.strategies.kernels.ops import op_named

# Arguments that change no value, and so always have their defaults.
_NEVER_DRAWN = (("to", "copy"), ("repeat_interleave", "output_size"))


def _seconds(value: Any) -> float:
    """Return the value as a float. Anything but a number gives NaN, which fails every comparison."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def require_whole(name: str, value: Any, lowest: float = 1) -> None:
    """Raise a ValueError unless the option `name` is an integer of at least `lowest`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        limit = f" from {lowest} up" if math.isfinite(lowest) else ""
        raise ValueError(f"{name} must be a whole number{limit}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """The options that all checks share, such as `seed` and `timeout`. A bad value raises a ValueError."""

    seed: int
    max_examples: int | None
    time_budget: float | None
    timeout: float
    shrink_time: float
    failures_dir: StrPath | None
    workers: int = 1

    def __post_init__(self) -> None:
        require_whole("seed", self.seed, -math.inf)
        require_whole("workers", self.workers)
        if self.max_examples is not None:
            require_whole("max_examples", self.max_examples)
        if self.time_budget is not None and not 0 < _seconds(self.time_budget) < math.inf:
            raise ValueError(f"time_budget must be a positive, finite number, not {self.time_budget!r}")
        if not 0 < _seconds(self.timeout) <= 1e6:
            raise ValueError(f"timeout must be a positive number, at most 1,000,000, not {self.timeout!r}")
        if not _seconds(self.shrink_time) >= 0:
            raise ValueError(f"shrink_time must be a number of seconds from 0 up, not {self.shrink_time!r}")
        if not isinstance(self.failures_dir, str | os.PathLike | None):
            raise ValueError(f"failures_dir must be a path or None, not {self.failures_dir!r}")

    def examples(self, default: int) -> float:
        """Return `max_examples` if it is set, else infinity if there is a time budget, else `default`."""
        return self.max_examples or (default if self.time_budget is None else math.inf)


def with_limits(domain: Domain, operation: Operation, limits: Mapping[str, Any]) -> Domain:
    """Return the domain with `limits` applied. Each names a field of Domain or an argument of `operation`."""
    fields = Domain.__dataclass_fields__
    arguments = {name: value for name, value in limits.items() if name not in fields}
    if unknown := arguments.keys() - operation.signature.keys():
        raise TypeError(f"check takes no {min(unknown)}; a domain has {', '.join(fields)}")
    domain = replace(domain, **{name: value for name, value in limits.items() if name in fields})
    return replace(domain, arguments={**domain.arguments, **arguments})


def require_signature(function: Kernel, op: str, domain: Domain, keywords: Sequence[str]) -> None:
    """Raise TypeError if the user's function cannot take the arguments that `check` will pass for `op`.

    `keywords` names what is passed beside the operation's own arguments, such as `out` or a tile size.
    """
    operation, caller = op_named(op).operation, Caller("fn", function)
    taken = list(filter(caller.takes, (*keyword_names(operation), *keywords)))
    for name in keyword_names(operation):
        argument = operation.signature[name]
        is_drawn = argument.role is not Role.CONSTANT and (operation.name, name) not in _NEVER_DRAWN
        if argument.role is Role.EXTRA:
            is_drawn = name in domain.arguments
        if is_drawn and name not in taken and not domain.fixes(name):
            value = "..." if argument.required else repr(argument.default)
            raise TypeError(
                f"{op} is called with the keyword {name}, which the function does not take; "
                f"if it has just one, pass {name}={value} to check"
            )
    for name in keywords:
        if name not in taken:
            raise TypeError(f"the function is called with the keyword {name}, which it does not take")
    for name, own in caller.outer_signature.parameters.items():
        if own.kind is own.KEYWORD_ONLY and own.default is own.empty and name not in taken:
            raise TypeError(f"the function needs the keyword {name}; give its values in `parameters`")
    if "bias" in operation.signature and domain.bias is not False and not caller.fits(3, taken):
        raise TypeError(f"{op} gets a bias as its third argument; if it has none, pass bias=False to check")
    tensors = [name for name in positional_names(operation) if name != "bias"]
    if not caller.fits(len(tensors), taken):
        call = ", ".join([*tensors, *(f"{name}=..." for name in taken)])
        raise TypeError(f"{op} is called as fn({call}), which does not fit the function's signature")
