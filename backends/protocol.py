"""The interface between Stridewise and a backend, which runs Cases on one framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from stridewise.backends.known import KnownDefect
from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import Trial
from stridewise.backends.reproducer import Reproducer
from stridewise.case import DTYPES, Case
from stridewise.case.dtypes import Array


class BackendUnavailable(Exception):
    """The backend cannot run on this machine. The message says what to install or change."""


class AdapterLimit(Exception):
    """Raised when Stridewise's own adapter or emulator cannot run a Case. The framework is not blamed."""

    symptom = "limit of stridewise"  # the symptom that the verdict gets


class Unsupported(Exception):
    """Raised by a user's kernel or backend to decline a Case, which is then counted but is no failure."""


class Postponed(BaseException):
    """Raised by `build` or `run` to set a Case aside until the kernels of its whole batch are built.

    It does not derive from Exception, so that the framework's handlers do not catch it.
    """


class Fault(Exception):
    """Raised when a backend does something illegal, like a write out of bounds. The outcome is `mismatch`."""

    by_emulator = False  # whether an emulated device found it

    def __init__(self, symptom: str, message: str, evidence: str = "") -> None:
        super().__init__(message)
        self.symptom = symptom
        self.evidence = evidence


@dataclass(frozen=True)
class Environment:
    """The device and the versions that a backend runs on, as headers and reports show them."""

    device: str = "cpu"
    versions: Mapping[str, str] = field(default_factory=dict)
    emulated: bool = False
    why_emulated: str = ""  # what is missing for the real device, and what to install
    missing_dtypes: Sequence[str] = ()  # those of `Backend.dtypes` that this device lacks
    max_workers: int | None = None  # how many workers this machine's devices can serve at once
    architecture: int | None = None  # of a real NVIDIA GPU: 75 for compute capability 7.5

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        device = f"{self.device} (emulated)" if self.emulated else self.device
        return f"{device}; {versions}" if versions else device


@dataclass(frozen=True)
class Observation:
    """What running a Case gave: its outputs and final buffers. Fields that are None are not compared."""

    outputs: Sequence[Array]  # one for each of Case.output_names
    buffers: Sequence[Array]  # the whole final contents of each of Case.buffers, flat
    strides: Sequence[tuple[int, ...]] | None = None  # of each output
    storages: Sequence[int] | None = None  # of each buffer, then each output; equal numbers alias
    fallbacks: Sequence[str] = ()  # ops that the framework ran somewhere else


class Backend(ABC):
    """Runs Cases on one framework.

    The object is made in the main process and copied to a worker. `preload`, `warm_up`, `start`,
    `build`, `run` and `script` are called only there, so that is where frameworks are imported.
    """

    name: str = ""
    dtypes: Sequence[str] = DTYPES
    # "gradients", "rewrites" (it runs torch code) and "symbolic" switch on the properties that need them.
    features: frozenset[str] = frozenset()
    # The backend must refuse a Case that breaks a rule whose number starts with one of these.
    enforces: tuple[str, ...] = ()
    # Values that the search draws for Case.options, simplest first.
    variants: Mapping[str, Sequence[Any]] = {}
    # Programs drawn for each family in a default run.
    examples: int = 200
    # Maps a family to a factor by which its number of programs is multiplied.
    family_weights: Mapping[str, float] = {}
    # The same for one property, such as "windows/fold". It does not change its part of a time budget.
    property_weights: Mapping[str, float] = {}
    # True if running a Case costs far more than drawing one. The search then draws more than it runs.
    selective: bool = False
    # For each family, the share of its programs that are put into one program with others.
    joined: Mapping[str, float] = {}
    # The most Cases that are run in one `batch`. With 1, there are no batches.
    batch_size: int = 1
    # The most sets of data on which a deep run tries one program. Raise it if `build_key` reuses compiles.
    fills: int = 1
    # Whether `build` gets the Case with other data than `run` does. Set it to False if `build` compiles the
    # data in on purpose, or to save a little time if it never reads them.
    example_data: bool = True
    # Seconds before a case counts as hung.
    timeout: float = 60
    # True if convolutions may use Winograd or FFT, whose error is not bounded element by element.
    transforms_convolutions: bool = False
    known_defects: Sequence[KnownDefect] = ()
    # Built-in backends whose known defects this one may have too. Each counts only if it shows here.
    inherits_from: tuple[str, ...] = ()
    # Set by the harness before `start`: whether to emulate the device although there may be a real one,
    # and which of this machine's workers this is, so that they can spread over several devices.
    emulate: bool = False
    worker_index: int = 0

    def unsupported(self, case: Case) -> str | None:
        """Say why this backend cannot express the Case, without running it, or return None if it can."""
        return None

    def preload(self) -> None:  # noqa: B027
        """Import the framework without touching a device. Workers are forked after this."""

    def warm_up(self) -> None:  # noqa: B027
        """Do the slow one-off work of a first compile, without a device, so that later workers can skip it.

        It runs once, in the process from which workers are forked, the first time a worker must be restarted.
        """

    def start(self) -> Environment:
        """Prepare a fresh worker, or raise BackendUnavailable."""
        return Environment()

    def build(self, case: Case) -> Any:
        """Compile the Case, and return a program for `run`, which may be given other input data."""
        return None

    def build_key(self, case: Case) -> Hashable | None:
        """Return a key that is equal for Cases that can share a compiled program, or None to never share."""
        return None

    @abstractmethod
    def run(self, program: Any, case: Case) -> Observation: ...

    def batch(self) -> AbstractContextManager[Callable[[], None]]:
        """Return a context manager within which `build` and `run` may put off a Case by raising Postponed.

        It yields a function that builds the kernels for which those Cases wait. They are then tried again.
        """
        return nullcontext(lambda: None)

    def can_wait(self, case: Case) -> bool:
        """Tell, in the worker, whether compiling this Case may wait until its whole `batch` is built."""
        return True

    def is_worth_joining(self, case: Case) -> bool:
        """Tell whether the Case may run in one program with other Cases. Say no if it is likely to fail."""
        return True

    def script(self, case: Case) -> str | None:
        """Return source that imports only NumPy (as np) and the framework, and defines `run(buffers)`.

        `run` takes one flat array for each buffer (float32 in place of bfloat16), compiles the program with
        the data in `case`, runs it on those arrays, and returns a dict with "outputs", "buffers" and so on.
        """
        return None

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer | None:
        """Return the statements that run the Case, for a short failure script, or None to use `script()`.

        If the program was compiled with other data than it ran on, `example` is the Case with that data.
        """
        return None

    def model_compiler(self) -> ModelCompiler | None:
        """Return the object with which `check_model` compiles a whole torch model, or None if it cannot."""
        return None

    def simpler_options(self, case: Case) -> Iterable[tuple[str, Case]]:
        """Yield copies of a failing Case with one backend option made simpler, for shrinking to try.

        Each item is a pair (phrase, Case). If that Case passes and the phrase is not empty, the report says
        "It passes <phrase>". This method is called in the main process.
        """
        return ()

    def locate(self, case: Case, passes: Trial) -> str | None:
        """Name the first compiler stage at fault for a failing Case, or return None if none is found.

        This runs in the main process. `passes(*patches)` reruns the Case in a worker, with patches that
        switch stages off, and tells whether it passed.
        """
        compiler = self.model_compiler()  # a Case passes through the same stages as a whole model
        return compiler.locate(passes) if compiler else None
