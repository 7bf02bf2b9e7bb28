"""Runs g++'s preprocessor over CUDA source, with empty files in the place of CUDA's headers."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .host_compiler import CompileError, host_compiler
from .module import LANGUAGE_FLAGS, SOURCE_NAME
from .native import native_sources

# Headers of the toolkit that may be installed, but do not compile in the emulator.
_TOOLKIT_HEADERS = (
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "vector_types.h"),
    *("cuda_fp16.h", "cuda_bf16.h", "cuda_pipeline.h", "cooperative_groups.h", "math_constants.h", "mma.h"),
)
_PREPROCESS_INPUT = ("-E", "-w", "-ftrack-macro-expansion=0", "-x", "c++", "-")
_FLAGS = {
    **{"-D": "-D", "-U": "-U", "-I": "-I", "-include": "-include"},
    **{"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I", "--pre-include": "-include"},
}
# Options about a card, optimisation or messages.
_WITHOUT_EFFECT = re.compile(
    r"--?(?:arch|gpu-architecture|gencode|use_fast_math|ftz|prec-|fmad|maxrregcount|O\d|G$|w$|dopt|restrict"
    r"|lineinfo|generate-line-info|device-|default-device|disable-warnings|diag-|ex(?:pt|tra|tended)-|Xptxas|ptxas)"
)


def compiler_flags(options: Sequence[str]) -> list[str]:
    """Translate NVRTC's options into g++'s. Raises ValueError for one that the emulator does not know."""
    if isinstance(options, str) or not all(isinstance(option, str) for option in options):
        raise TypeError(f"options must be a tuple of strings, such as ('-DTILE=8',), not {options!r}")
    flags = []
    remaining = iter(options)
    for option in remaining:
        if name := next((name for name in _FLAGS if option.startswith(name)), None):
            flags += [_FLAGS[name], option.removeprefix(name).lstrip("= ") or next(remaining, "")]
        elif standard := re.fullmatch(r"--?std[= ]c\+\+(\d\d)", option):
            flags.append(f"-std=c++{max(int(standard[1]), 17)}")
        elif not _WITHOUT_EFFECT.match(option):
            raise ValueError(f"the CUDA emulator does not know the option {option!r}")
    return flags


def has_own_headers(source: str, flags: Sequence[str]) -> bool:
    """Tell whether the source may include headers of the user's, and not only those of the system."""
    return bool(re.search(r'#\s*include\s*"', source) or {"-I", "-include"} & set(flags))


def preprocess(source: str, flags: Sequence[str]) -> tuple[str, list[str]]:
    """Return the source with its macros and includes expanded, and the headers that were not found.

    A missing header is treated as an empty file, since mostly just the host (CPU) code needs it.
    """
    text = f'{native_sources()["cuda_macros.h"]}\n#line 1 "{SOURCE_NAME}"\n{source}\n'
    missing: list[str] = []
    with tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
        # The folder is deep enough for a header that is named as "../common.h".
        stubs = Path(scratch, "in/" * min(source.count("../"), 8))
        stubs.mkdir(parents=True, exist_ok=True)
        for header in _TOOLKIT_HEADERS:
            if header in source or has_own_headers(source, flags):
                (stubs / header).touch()
        arguments = [*_PREPROCESS_INPUT, f"-I{stubs}", *LANGUAGE_FLAGS, *flags]
        while True:
            try:
                return host_compiler().run(arguments, text).replace(f"{stubs}/", ""), missing
            except CompileError as error:
                absent = re.search(r"fatal error: (.+): No such file", str(error))
                if not absent or absent[1] in missing:
                    raise
                stub = (stubs / absent[1]).resolve()
                if not stub.is_relative_to(Path(scratch).resolve()):
                    raise
                stub.parent.mkdir(parents=True, exist_ok=True)
                stub.touch()
                missing.append(absent[1])
