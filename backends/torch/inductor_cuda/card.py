"""Makes Inductor believe that an NVIDIA A100 is present, and runs its GPU code unchanged on the CPU."""

import ctypes
import functools
import re
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton

from stridewise.backends.emulators.triton import emulated
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.protocol import AdapterLimit, BackendUnavailable, Fault
from stridewise.backends.torch.inductor_cuda import graphs, libraries

_NAME = "A100, emulated by Stridewise"
_PROPERTIES = SimpleNamespace(
    name=_NAME,
    gcnArchName=_NAME,
    major=8,
    minor=0,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=163 << 10,
    warp_size=32,
    total_memory=40 << 30,
    L2_cache_size=40 << 20,
)
_INTERFACE = "torch._dynamo.device_interface.CudaInterface"
_AUTOTUNER = "torch._inductor.runtime.triton_heuristics.CachingAutotuner"
_LACKS_ATOMIC_ADD = "needs_fallback_due_to_atomic_add_limitations"
# PyTorch says one of these when something that we do not stand in for reaches for the GPU.
_NO_GPU = re.compile(
    "not compiled with CUDA|not linked with support for cuda|from the 'CUDA' backend|dummy base class"
    "|no NVIDIA driver|No CUDA GPUs|CUDA driver|CUDA error"
)


def _launch(tuner: Any, *arguments: Any, stream: Any, **keywords: Any) -> None:
    """Run a Triton kernel of Inductor in the emulator, each time with the next tile sizes it could use."""
    config = tuner.configs.pop(0)
    tuner.configs.append(config)
    arguments, grid = tuner._interpret_args_grid(arguments, config)
    options = {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.kwargs}
    try:
        tuner.fn[grid](*arguments, **keywords, **options, signature=tuner.triton_meta["signature"])
    except Fault as fault:  # the name of the kernel's file is a mere hash, so its source is shown instead
        file = f" of {Path(tuner.filename).name}"
        evidence = f"{fault.evidence.replace(file, '')}\n{tuner.fn.src}"
        raise Fault(fault.symptom, str(fault).replace(file, ""), evidence) from fault


_REPLACEMENTS = {
    # What Inductor asks about the device while it compiles.
    "torch.cuda.get_device_properties": lambda device=None: _PROPERTIES,
    "torch.cuda.get_device_capability": lambda device=None: (_PROPERTIES.major, _PROPERTIES.minor),
    f"{_INTERFACE}.get_device_properties": lambda device=None: _PROPERTIES,
    f"{_INTERFACE}.Worker.get_device_properties": lambda device=None: _PROPERTIES,
    f"{_INTERFACE}.is_bf16_supported": lambda including_emulation=False: True,
    "torch._inductor.scheduler.has_triton": lambda: True,
    # Inductor would really copy a constant to the GPU here.
    "torch._inductor.graph.GraphLowering.constant_name": lambda lowering, name, device: name,
    # What its code calls.
    "torch.cuda._DeviceGuard": lambda index: libraries.OnCpu(),
    "torch.cuda.set_device": lambda index: None,
    "torch._C._cuda_getCurrentRawStream": lambda index: 0,
    "torch._C._dynamo.guards._empty_strided_cuda": torch._C._dynamo.guards._empty_strided_cpu,
    "torch._inductor.runtime.triton_helpers.set_driver_to_gpu": lambda: None,
    f"{_AUTOTUNER}.precompile": lambda tuner, **options: None,  # the emulator compiles at the first launch
    f"{_AUTOTUNER}.run": _launch,
}


@wrapping(
    *(f"torch._inductor.{module}:{_LACKS_ATOMIC_ADD}" for module in ("decomposition", "lowering", "utils")),
    "torch._inductor.runtime.triton_heuristics:_persistent_reduction_configs",
)
def _finding_a_gpu(original: Original, *arguments: Any, **keywords: Any) -> Any:
    """Makes torch.cuda.is_available() return True while a few chosen functions of Inductor are running."""
    with mock.patch("torch.cuda.is_available", return_value=True):
        return original(*arguments, **keywords)


_PATCHES = (
    graphs.compiling_for_gpu,
    graphs.decomposing_for_gpu,
    libraries.choosing_cudnn,
    libraries.with_cudnn_formats,
    _finding_a_gpu,
)


def _register_device_guard() -> None:
    """Let a build of PyTorch without CUDA select a CUDA device, as `copy_` does even while tracing.

    PyTorch's C++ object for switching CUDA devices is set to the one for the CPU, which does nothing.
    """
    if not torch.backends.cuda.is_built():
        library = ctypes.CDLL(str(next(Path(torch.__file__).parent.glob("lib/libc10.*"))))
        guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
        guards[1] = guards[0]  # in the order of c10::DeviceType


def _is_our_gap(error: BaseException) -> bool:
    """Is the emulated GPU to blame for this error: was a real GPU needed, or did the emulation fail?"""
    while inner := getattr(error, "inner_exception", None):
        error = inner
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_ours = bool(files) and Path(files[-1]).parent == Path(__file__).parent
    return not isinstance(error, Fault) and (is_ours or bool(_NO_GPU.search(str(error))))


@contextmanager
def emulated_gpu() -> Iterator[list[Any]]:
    """Within the block, Inductor compiles CPU tensors' programs for a GPU, and the emulator runs the kernels.

    It yields the list of launches, and raises AdapterLimit if anything still needs a real GPU.
    """
    with ExitStack() as stack:
        for target, replacement in _REPLACEMENTS.items():
            stack.enter_context(mock.patch(target, replacement, create=target.startswith("torch._C._cuda")))
        for patch in _PATCHES:
            stack.enter_context(patch())
        # Other processes would compile for real, and CUDA graphs only replay launches.
        settings = {"compile_threads": 1, "autotune_local_cache": False, "triton.cudagraphs": False}
        stack.enter_context(torch._inductor.config.patch(settings))
        # Without the tag, AOTAutograd's cache would mix these programs up with those for the CPU.
        stack.enter_context(torch.compiler.config.patch(cache_key_tag=_NAME))
        try:
            yield stack.enter_context(emulated(whole_storage=True))
        except Exception as error:
            if _is_our_gap(error):
                raise AdapterLimit(f"the emulated GPU cannot do this: {error}") from error
            raise


@functools.cache
def prepare() -> None:
    """Set up the emulated GPU in this process and run a trial program, or raise BackendUnavailable."""
    try:
        _register_device_guard()
        with emulated_gpu() as launches, torch._inductor.config.patch(fx_graph_cache=False):
            torch.compile(lambda x: x.t() + 1, fullgraph=True)(torch.ones(2, 3))
        if not launches:  # our patches have missed, and Inductor's code for the CPU would pass for a GPU's
            raise RuntimeError("a trial program launched no Triton kernel")
    except Exception as error:
        versions = f"torch {torch.__version__} and triton {triton.__version__}"
        raise BackendUnavailable(f"a GPU cannot be emulated under {versions}: {error}") from error
