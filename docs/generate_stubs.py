"""Writes oracle/__init__.pyi, which tells editors and type checkers what the oracle makes at run time."""

import ast
import inspect
import re
import textwrap

from stridewise import oracle
from stridewise.case.arguments import AXES, SIZES
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle.frontend.functional import FUNCTIONS, TORCH_FUNCTIONS

HEAD = '''\
# Written by docs/generate.py from the table of operations. Do not edit it.
# mypy: disable-error-code="overload-overlap, override"
"""What is right, in NumPy. No framework is imported or called from here."""

import builtins
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stridewise.case.dtypes import Array
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.convolution import conv_transpose_backward as conv_transpose_backward
from stridewise.oracle.arrays.windows import fold_backward as fold_backward
from stridewise.oracle.arrays.windows import tensor_unfold_backward as tensor_unfold_backward
from stridewise.oracle.arrays.windows import unfold_backward as unfold_backward
from stridewise.oracle.errors import InvalidArgument as InvalidArgument
from stridewise.oracle.errors import UndefinedBehavior as UndefinedBehavior
from stridewise.oracle.errors import UnsupportedOperation as UnsupportedOperation
from stridewise.oracle.frontend.element_type import ElementType

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...
    @property
    def itemsize(self) -> int: ...

_Ints: TypeAlias = Sequence[SupportsIndex]
_DType: TypeAlias = DTypeLike | _TorchDType | None
_IndexItem: TypeAlias = ArrayLike | SupportsIndex | slice | EllipsisType | None
'''
# By the description of an argument in the table. A memory format is missing, since torch's has no type here.
TYPES = {
    **dict.fromkeys(("tensor", "tensor or number", "tensor of positions", "int or tensor"), "ArrayLike"),
    **dict.fromkeys(("int", "axis"), "SupportsIndex"),
    **dict.fromkeys(("ints", "axes"), "_Ints"),
    **dict.fromkeys(("int or ints", "axis or axes"), "SupportsIndex | _Ints"),
    **dict.fromkeys(("int per axis", "int, or int per axis"), "SupportsIndex | _Ints"),
    "int, or int or pair per axis": "SupportsIndex | Sequence[SupportsIndex | _Ints]",
    "tensors": "Sequence[ArrayLike]",
    "number": "SupportsFloat",
    "bool": "bool",
    "layout": "str",
    "dtype": "_DType",
    "constant, reflect, replicate, circular": "str",
}
# The types of the parameters for which a hand-written method's source says Any, by their names.
TYPES_BY_NAME = {
    **dict.fromkeys(("data", "index", "indices", "mask", "other", "src", "the_template"), "ArrayLike"),
    **dict.fromkeys(("fill_value", "value", "values"), "ArrayLike"),
    **dict.fromkeys(("min", "max"), "SupportsFloat"),
    "dims": "_Ints",
    "dtype": "_DType",
    "indices_or_sections": "SupportsIndex | _Ints",
}
INDEX = "index: _IndexItem | tuple[_IndexItem, ...]"
# The keywords that PyTorch spells otherwise than the table does. Both spellings work.
TORCH_KEYWORDS = {"position": "index", "shape": "size", "strides": "stride"}

CREATION = "dtype: _DType = None, device: Any = None, requires_grad: bool = False"
OUT = "out: Tensor | None = None"
LIKE = f"*, {CREATION}, memory_format: Any = ..., {OUT}"
BY_SIZE = [f"size: _Ints, *, {CREATION}", f"*size: SupportsIndex, {CREATION}"]
SCATTER = "dim: SupportsIndex, index: ArrayLike, {}: ArrayLike, *, reduce: str | None = None"
TO = "non_blocking: bool = False, copy: bool = False, memory_format: Any = ..."
CONVERSIONS = ("bfloat16", "half", "float", "double", "byte", "char", "short", "int", "long", "bool")

# The parameters, for each overload, where neither the table nor the source shows them.
METHODS = {
    "view": ["size: _Ints", "*size: SupportsIndex", "dtype: _DType"],
    "to": [f"target: Any = None, /, dtype: _DType = None, *, device: Any = None, {TO}"],
    "new_full": [f"size: _Ints, fill_value: SupportsFloat, *, {CREATION}"],
    "tile": ["dims: _Ints", "*dims: SupportsIndex"],
    "index_put": ["indices: Sequence[ArrayLike], values: ArrayLike, accumulate: bool = False"],
    "__getitem__": [INDEX],
    "__setitem__": [f"{INDEX}, value: ArrayLike"],
    "new_tensor": [f"data: ArrayLike, {CREATION}"],
    **dict.fromkeys(("new_zeros", "new_ones", "new_empty"), BY_SIZE),
    **{name: [SCATTER.format("src"), SCATTER.format("value")] for name in ("scatter", "scatter_")},
    **{name: ["*, memory_format: Any = ..."] for name in CONVERSIONS},
}
OWN_FUNCTIONS = {
    **{name: [f"{parameters}, {OUT}" for parameters in BY_SIZE] for name in ("zeros", "ones", "empty")},
    **{f"{name}_like": [f"input: ArrayLike, {LIKE}"] for name in ("zeros", "ones", "empty")},
    "full": [f"size: _Ints, fill_value: SupportsFloat, *, {CREATION}, {OUT}"],
    "full_like": [f"input: ArrayLike, fill_value: SupportsFloat, {LIKE}"],
    "arange": [
        f"end: SupportsFloat, *, {CREATION}, {OUT}",
        f"start: SupportsFloat, end: SupportsFloat, step: SupportsFloat = 1, *, {CREATION}, {OUT}",
    ],
    "eye": [f"n: SupportsIndex, m: SupportsIndex | None = None, *, {CREATION}, {OUT}"],
    "where": [f"condition: ArrayLike, input: ArrayLike, other: ArrayLike, *, {OUT}"],
    "relu": ["input: ArrayLike, inplace: bool = False"],
    "dropout": ["input: ArrayLike, p: float = 0.5, training: bool = True"],
    "div": [f"input: ArrayLike, other: ArrayLike, *, rounding_mode: str | None = None, {OUT}"],
    "scatter": [f"input: ArrayLike, {parameters}, {OUT}" for parameters in METHODS["scatter"]],
}
# The methods whose source says Any, and that give no tensor.
RESULTS = {"__setitem__": "None", "tolist": "Any", "item": "Any", "tensor_split": "tuple[Tensor, ...]"}
BY_AXIS = [("dim: None = None", "Sizes"), ("dim: int", "int")]


def definitions(name, overloads, doc, decorator=""):
    """The source of one function. Each overload is its parameters and its result."""
    decorator = "@overload\n" if len(overloads) > 1 else decorator
    body = textwrap.indent(f'"""{inspect.cleandoc(doc)}"""', "    ") if doc else "    ..."
    return "".join(f"{decorator}def {name}({own}) -> {result}:\n{body}\n" for own, result in overloads)


def parameter(operation, name, spelling=None):
    argument = operation.signature[name]
    annotation = TYPES.get(argument.description, "Any")
    if argument.required:
        return f"{spelling or name}: {annotation}"
    optional = " | None" if argument.default is None and annotation not in ("Any", "_DType") else ""
    return f"{spelling or name}: {annotation}{optional} = {argument.default!r}"


def table_parameters(operation):
    """The parameters after the input, for each way to call the operation."""
    names = [name for name in operation.signature if name not in ("input", "others")]
    forms = [
        ", ".join(parameter(operation, name, spellings.get(name)) for name in names)
        for spellings in ({}, TORCH_KEYWORDS)
    ]
    return list(dict.fromkeys(forms))


def result_of(operation):
    return "tuple[Tensor, ...]" if operation.has(Trait.SEVERAL_RESULTS) else "Tensor"


def joined(*parts):
    return ", ".join(filter(None, parts))


def table_method(name, operation):
    forms, (_, *arguments) = table_parameters(operation), operation.signature.values()
    if arguments in ([SIZES], [AXES]) or operation.name in ("squeeze", "squeeze_"):
        forms.append(f"*{list(operation.signature)[1]}: SupportsIndex")
    if name.startswith("__"):  # an operator takes its operand alone
        forms = ["other: ArrayLike" if arguments else ""]
    return definitions(
        name, [(joined("self", form), result_of(operation)) for form in forms], operation.meaning
    )


def written_function(function):
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    for each in (*definition.args.args, *definition.args.kwonlyargs):
        if each.annotation and ast.unparse(each.annotation) == "Any":
            each.annotation = ast.Name(TYPES_BY_NAME.get(each.arg, "Any"))
    return ast.unparse(definition.args), ast.unparse(definition.returns)


def method(name, member):
    function = member.fget if isinstance(member, property) else member
    own_doc = None if name.startswith("__") else f"As PyTorch's `Tensor.{name}`."
    doc = function.__doc__ or (OPERATIONS[name].meaning if name in OPERATIONS else own_doc)
    if name in METHODS:
        return definitions(
            name, [(f"self, {form}", RESULTS.get(name, "Tensor")) for form in METHODS[name]], doc
        )
    if name in ("size", "stride"):
        return definitions(name, [(f"self, {form}", result) for form, result in BY_AXIS], doc)
    if function.__qualname__.startswith("_method."):
        return table_method(name, OPERATIONS[function.__name__])
    parameters, result = written_function(function)
    result = RESULTS.get(name, "Tensor" if result == "Any" else result)
    return definitions(name, [(parameters, result)], doc, "@property\n" if member is not function else "")


def tensor_class():
    members = {}
    for base in reversed(oracle.Tensor.__mro__[:-1]):
        members |= vars(base)
    methods = [
        method(name, member)
        for name, member in sorted(members.items())
        if inspect.isfunction(member) or isinstance(member, property)
        if not re.fullmatch(r"_[a-z].*|__(init|getattr|array_ufunc)__", name)
        if not getattr(member, "__qualname__", "").startswith("out_of_scope.")
    ]
    body = "".join(["device: str\nis_cuda: bool\nrequires_grad: bool\n", *methods])
    # Inside the class, these names are the methods that convert a tensor.
    body = re.sub(r"(?<=[:>|] )(int|float|bool)(?=[,:)= \n])", r"builtins.\1", body)
    return f'class Tensor:\n    """{oracle.Tensor.__doc__}"""\n\n{textwrap.indent(body, "    ")}'


def array_function(name):
    operation, function = OPERATIONS[name], FUNCTIONS[name]
    _, *names = inspect.signature(function).parameters
    layouts = [
        parameter(operation, name) for name in ("layout", "kernel_layout") if name in operation.signature
    ]
    rest = joined(*(parameter(operation, name) for name in names), *(["*", *layouts] if layouts else []))
    overloads = [(f"input: Tensor, {rest}", "Tensor"), (f"input: ArrayLike, {rest}", "Array")]
    return definitions(name, overloads, function.__doc__ or operation.meaning)


def torch_function(name):
    if name in OWN_FUNCTIONS:
        overloads = [(parameters, "Tensor") for parameters in OWN_FUNCTIONS[name]]
    else:
        operation = OPERATIONS[name]
        first = "tensors: Sequence[ArrayLike]" if operation.has(Trait.JOINS) else "input: ArrayLike"
        overloads = [
            (joined(first, form, "*", OUT), result_of(operation)) for form in table_parameters(operation)
        ]
    return definitions(name, overloads, TORCH_FUNCTIONS[name].__doc__)


def stubs():
    functions = [
        definitions("tensor", [written_function(oracle.tensor)], oracle.tensor.__doc__),
        *map(array_function, FUNCTIONS),
        *(torch_function(name) for name in TORCH_FUNCTIONS if not name.startswith("_")),
    ]
    return "\n".join([HEAD, tensor_class(), *functions])


PAGES = {"../oracle/__init__.pyi": stubs}
