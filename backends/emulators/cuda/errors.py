"""The exceptions that the CUDA emulator raises."""

from dataclasses import dataclass
from typing import Any

from stridewise.backends.protocol import AdapterLimit, Fault


class MissingCompiler(RuntimeError):
    """There is no usable g++. The message says what to install."""


class UnsupportedConstruct(AdapterLimit, RuntimeError):
    """The emulator cannot run some CUDA code, or has itself failed. The kernel may well be correct."""


class InvalidCuda(RuntimeError):
    """NVRTC or nvcc rejects the CUDA source."""


@dataclass(eq=False, repr=False)
class KernelFault(Fault, RuntimeError):
    """Emulated CUDA code did something that is illegal or undefined on a GPU.

    ``kind`` is one of those in docs/cuda-emulation.md, such as "out-of-bounds read" or "data race". A
    "host access to device memory" involves no kernel, so the fields after ``detail`` are then empty.

    ``lines`` holds the number of the faulty line of ``kernel_source``, counted from 1, if there is one.
    For a race or a divergent barrier it also holds the line that the other thread was running.
    ``evidence`` is a text that quotes those lines and the launch sizes.
    """

    kind: str
    detail: str
    kernel_name: str = ""
    kernel_source: str = ""
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    lines: tuple[int, ...] = ()
    evidence: str = ""
    by_emulator = True

    def __post_init__(self) -> None:
        where = f" in {self.kernel_name}" if self.kernel_name else ""
        Fault.__init__(self, self.kind, f"{self.kind}{where}: {self.detail}", self.evidence)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.detail, self.kernel_name), vars(self) | {"args": self.args}
