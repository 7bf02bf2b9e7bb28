"""The exceptions that the CUDA emulator raises."""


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
    The last involves no kernel, so the kernel's name and source, ``grid`` and ``block`` are empty.

    ``lines`` holds the number of the faulty line of ``kernel_source``, counted from 1, if there is one.
    For a race or a divergent barrier it also holds the line that the other thread was running.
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
    ) -> None:
        super().__init__(kind, detail, kernel_name, kernel_source, grid, block, lines)
        self.kind = kind
        self.detail = detail
        self.kernel_name = kernel_name
        self.kernel_source = kernel_source
        self.grid = grid
        self.block = block
        self.lines = lines

    @property
    def evidence(self) -> str:
        """A text that quotes the faulty lines, the launch sizes and the kernel, or "" if no kernel ran."""
        if not self.kernel_name:
            return ""
        source = self.kernel_source.splitlines()
        quoted = [f"line {line}: {source[line - 1].strip()}" for line in self.lines]
        launch = f"{self.kernel_name} is launched with grid {self.grid}, block {self.block}"
        return "\n".join([*quoted, launch, *source])

    def __str__(self) -> str:
        place = f" in {self.kernel_name}" if self.kernel_name else ""
        return f"{self.kind}{place}: {self.detail}"
