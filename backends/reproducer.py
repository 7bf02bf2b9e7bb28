"""Defines the pieces of source from which the standalone script of a failure is put together.

The built-in adapters run a Case by executing Python statements, and a script consists of those same
statements. The report adds a heading, the imports, and a check of the result that was wrong.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class HowItFailed(NamedTuple):
    """The facts about a failure that decide which statements its script needs. Most come from its verdict."""

    symptom: str
    message: str
    stage: str
    origin: str
    located: str | None = None  # the stage of the framework that is at fault, if it was found
    by_emulator: bool = False  # whether an emulated device's checks found the fault


class Readout(NamedTuple):
    """Source expressions with which a script reads the values, dtype, strides and storage of one result."""

    array: str  # its value has shape, flatten() and tolist()
    dtype: str  # its value is a name such as "float32"
    strides: str = ""
    storage: str = ""  # this expression is filled into `ScriptParts.share_storage`

    @classmethod
    def of_numpy(cls, array: str) -> "Readout":
        return cls(array, f"{array}.dtype.name", storage=array)

    @classmethod
    def of_torch(cls, tensor: str, owner: str) -> "Readout":
        """Make a Readout for the torch expression `tensor`. The dtype and storage are read from `owner`."""
        dtype = f'str({owner}.dtype).removeprefix("torch.")'
        return cls(tensor, dtype, f"{tensor}.stride()", f"{owner}.untyped_storage()")


class Reproducer(ABC):
    """Holds what is needed to write the script of any failure of one Case.

    It is made in the worker and used in the main process, where it must import no framework.
    """

    @abstractmethod
    def parts_for(self, failure: HowItFailed) -> "ScriptParts | str":
        """Return the code for a short script that shows this failure, or else a complete script as text."""


@dataclass(frozen=True, kw_only=True)
class ScriptParts(Reproducer):
    """The source code with which a script runs one Case. Imports of np, inf, nan, os and such are added."""

    imports: Mapping[str, str] = field(default_factory=dict)  # by the name they bind; unused ones are dropped
    helper_modules: Sequence[str] = ()  # the script gets a copy of each function of these that it calls
    setup: Sequence[str]  # paragraphs that define the program and its inputs
    call: Sequence[str]  # the statements that may fail; they leave the outputs in `outputs`
    # Maps a statement of `call` that only watches for one kind of failure to that failure's symptom, or to
    # the function that raises it. The scripts of other failures leave the statement out.
    only_for: Mapping[str, str] = field(default_factory=dict)
    results: Sequence[Readout] = ()  # for each output, then each buffer
    share_storage: str = "{}.data_ptr() == {}.data_ptr()"  # a condition on the `storage` of two results
    fallbacks: str = "[]"  # an expression for the ops that the framework ran on another device
    poisons_heap: bool = True  # whether the adapter fills new memory with 0xFF while it calls the program
    companions: Mapping[str, str] = field(default_factory=dict)  # files that it imports, by file name

    def parts_for(self, failure: HowItFailed) -> "ScriptParts":
        kept = (None, failure.symptom, failure.origin)
        return replace(self, call=[line for line in self.call if self.only_for.get(line) in kept])
