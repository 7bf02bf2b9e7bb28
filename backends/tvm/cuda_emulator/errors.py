"""What the emulator raises."""


class MissingCompiler(RuntimeError):
    """There is no usable g++. The message says what to install."""


class UnsupportedConstruct(RuntimeError):
    """The emulator cannot run this CUDA, or has itself failed. That says nothing about TVM."""


class InvalidCuda(RuntimeError):
    """NVRTC or nvcc rejects the CUDA that TVM generated."""


class KernelFault(RuntimeError):
    """A module did something that is illegal or undefined on a GPU.

    ``kind`` is one of "out-of-bounds read", "out-of-bounds write", "misaligned access", "data race",
    "uninitialised read", "invalid launch", "divergent barrier" and "host access to device memory".
    The last involves no kernel: its name and source are empty, and ``grid`` and ``block`` are ``()``.
    """

    def __init__(
        self,
        kind: str,
        detail: str,
        kernel_name: str = "",
        kernel_source: str = "",
        grid: tuple[int, ...] = (),
        block: tuple[int, ...] = (),
    ) -> None:
        super().__init__(kind, detail, kernel_name, kernel_source, grid, block)
        self.kind = kind
        self.detail = detail
        self.kernel_name = kernel_name
        self.kernel_source = kernel_source
        self.grid = grid
        self.block = block

    def __str__(self) -> str:
        place = f" in {self.kernel_name}" if self.kernel_name else ""
        return f"{self.kind}{place}: {self.detail}"
