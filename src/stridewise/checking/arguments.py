"""Reads the limits given to `check`, and refuses a function whose signature does not fit the operation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, keyword_names, positional_names
from stridewise.case.arguments import Role
from stridewise.case.operations import Operation
from stridewise.strategies.domain import Domain
from stridewise.strategies.kernels.ops import op_named

# Arguments that change no value, and so always have their defaults.
_NEVER_DRAWN = (("to", "copy"), ("repeat_interleave", "output_size"))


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
