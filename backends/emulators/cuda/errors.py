"""The exceptions that the CUDA emulator raises."""

from typing import Any

from stridewise.backends.protocol import AdapterLimit, Fault


class MissingCompiler(RuntimeError):
    """There is no usable g++. The message says what to install."""


class UnsupportedConstruct(AdapterLimit, RuntimeError):
    """The emulator cannot run some CUDA code, or has itself failed. The kernel may well be correct."""


class InvalidCuda(RuntimeError):
    """NVRTC or nvcc rejects the CUDA source."""


class KernelFault(Fault, RuntimeError):
    """Emulated CUDA code did something that is illegal or undefined on a GPU.

    ``kind`` is one of those in docs/cuda-emulation.md, such as "out-of-bounds read" or "data race". A
    "host access to device memory" involves no kernel, so the fields after ``detail`` are then empty.

    ``lines`` holds the number of the faulty line of ``kernel_source``, counted from 1, if there is one.
    For a race or a divergent barrier it also holds the line that the other thread was running.
    ``evidence`` is a text that quotes those lines and the launch sizes.
    """

    def __init__(
        self,
        kind: str,
        detail: str,
        kernel_name: str = "",
        kernel_source: str = "",
        grid: tuple[int, ...] = (),
        block: tuple[int, ...] = (),
        lines: tuple[int, ...] = (),
        evidence: str = "",
    ) -> None:
        super().__init__(kind, f"{kind}{f' in {kernel_name}' if kernel_name else ''}: {detail}", evidence)
        self.kind = kind
        self.detail = detail
        self.kernel_name = kernel_name
        self.kernel_source = kernel_source
        self.grid = grid
        self.block = block
        self.lines = lines

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.detail, self.kernel_name), vars(self) | {"args": self.args}
