"""Asks Triton's real compiler whether it accepts a kernel for an A100. Asking needs no GPU."""

import functools
import inspect
import math
import re
from typing import Any

from triton._C.libtriton import ir, nvidia
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import compute_cache_key, create_function_from_signature

TARGET = GPUTarget("cuda", 80, 32)
_BACKEND = make_backend(TARGET)
_SHARED_BYTES = 163 * 1024  # the most that one program can have on sm_80
_MOST_THREADS = 1024
_PTX_VERSION = 80
# Shared memory is known only after the costly passes, so those run only for products of blocks this large.
_LARGE_BLOCK = 4096

# For each specialization that was accepted, whether the alignment of its arguments matters.
_accepted: dict[tuple[str, str], bool] = {}


def bind(kernel: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    """Match a launch's arguments to a kernel. Return them by name, their Triton types, and the options."""
    return _binder(kernel.fn, tuple(kernel.params))(*arguments, **keywords)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _binder(function: Any, parameters: tuple[Any, ...]) -> Any:
    return create_function_from_signature(inspect.signature(function), parameters, _BACKEND)


def require_compiles(kernel: Any, bound: Any, specialization: list[Any], options: dict[str, Any]) -> None:
    """Compile the kernel for these arguments, and raise any error that Triton would. Success is cached."""
    unaligned = [pair if "constexpr" in str(pair[0]) else pair[0] for pair in specialization]
    coarse, exact = (
        (kernel.cache_key, compute_cache_key({}, s, options)) for s in (unaligned, specialization)
    )
    if exact in _accepted or _accepted.get(coarse) is False:
        return
    parsed, signature, constants, attributes = kernel._pack_args(
        _BACKEND, options, bound, specialization, options
    )
    context = ir.context()
    ir.load_dialects(context)
    _BACKEND.load_dialects(context)
    source = ASTSource(kernel, signature, constants, attributes)
    codegen = _BACKEND.get_codegen_implementation(parsed)
    module = source.make_ir(TARGET, parsed, codegen, _BACKEND.get_module_map(), context)
    if (threads := parsed.num_warps * TARGET.warp_size) > _MOST_THREADS:
        raise OutOfResources(threads, _MOST_THREADS, "threads")
    shapes = re.findall(r"tensor<((?:\d+x)+)", "".join(re.findall(r"tt\.dot .*", module.str_nodebug())))
    large = any(math.prod(map(int, shape.split("x")[:-1])) >= _LARGE_BLOCK for shape in shapes)
    if large and (shared := _shared_bytes(module, parsed)) > _SHARED_BYTES:
        raise OutOfResources(shared, _SHARED_BYTES, "shared memory")
    _accepted[coarse] = _accepted[exact] = large


def _shared_bytes(module: Any, options: Any) -> int:
    for stage in (_BACKEND.make_ttir, _BACKEND.make_ttgir):
        stage(module, {}, options, TARGET.arch)
    passes = ir.pass_manager(module.context)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(passes, TARGET.arch, _PTX_VERSION)
    passes.run(module, "allocate_shared_memory")
    return int(module.get_int_attr("ttg.shared"))
