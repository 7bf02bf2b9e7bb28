"""Loads a backend by its name. The built-in ones are registered in BUILT_IN, and nowhere else."""

import platform
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pkgutil import resolve_name

from stridewise.backends.protocol import Backend, BackendUnavailable

ENTRY_POINT_GROUP = "stridewise.backends"
# The extra that installs a framework, where it has another name than the framework's module.
_EXTRAS = {"torch_xla": "xla", "onnxruntime": "onnx", "onnxscript": "onnx"}


@dataclass(frozen=True)
class BuiltIn:
    target: str  # module:Class, under stridewise.backends. Its package's `defects` lists the known defects
    arguments: tuple[str, ...]
    modules: tuple[str, ...]  # those of the frameworks that it needs
    peers: tuple[str, ...] = ("torch",)  # the backends whose result the draft of a report also gives

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.modules))


_EAGER, _COMPILE = "torch.eager:EagerBackend", "torch.compiled:CompileBackend"
_INDUCTOR = "torch.inductor:InductorBackend"
_INDUCTOR_CUDA = "torch.inductor_cuda.backend:InductorCudaBackend"
_RELAX, _IMPORTER = "tvm.backend:RelaxBackend", "tvm.importer:ImporterBackend"
_ONNX_RUNTIME = "onnxruntime.backend:OnnxRuntimeBackend"
_TORCH = ("torch",)
_TRITON = ("torch", "triton")
_ONNX = ("torch", "onnxruntime", "onnxscript")
BUILT_IN = {
    "torch": BuiltIn(_EAGER, ("cpu",), _TORCH, peers=()),
    "torch-cuda": BuiltIn(_EAGER, ("cuda",), _TORCH),
    "torch-aot-eager": BuiltIn(_COMPILE, ("aot_eager",), _TORCH, peers=("torch", "torch-inductor")),
    "torch-inductor": BuiltIn(_INDUCTOR, (), _TORCH, peers=("torch", "torch-aot-eager")),
    "torch-inductor-cuda": BuiltIn(_INDUCTOR_CUDA, (), _TRITON, peers=("torch", "torch-inductor")),
    "torch-export": BuiltIn("torch.compiled:ExportBackend", (), _TORCH, peers=("torch", "torch-aot-eager")),
    "xla": BuiltIn("xla.backend:XlaBackend", (), ("torch_xla",)),
    "tvm-llvm": BuiltIn(_RELAX, ("llvm",), ("tvm",)),
    "tvm-cuda": BuiltIn(_RELAX, ("cuda",), ("tvm",), peers=("torch", "tvm-llvm")),
    "tvm-torch": BuiltIn(_IMPORTER, ("llvm",), ("torch", "tvm"), peers=("torch", "torch-export")),
    "tvm-torch-cuda": BuiltIn(_IMPORTER, ("cuda",), ("torch", "tvm"), peers=("torch", "tvm-torch")),
    "onnxruntime": BuiltIn(_ONNX_RUNTIME, (), _ONNX, peers=("torch", "torch-export")),
}


def _requirements(extras: Sequence[str]) -> list[str]:
    """List the packages that these extras of Stridewise require, including those of extras they refer to."""
    found = []
    for line in metadata.requires("stridewise") or ():
        requirement, _, marker = line.partition(";")
        if not set(re.findall(r"""extra == ["'](.+?)["']""", marker)) & set(extras):
            continue
        own = re.fullmatch(r"stridewise\[(.+)\]", requirement.strip())
        found += _requirements(own[1].split(",")) if own else [requirement.strip()]
    return list(dict.fromkeys(found))


def install_advice(extras: Sequence[str]) -> str:
    """Write the end of an error message, with a pip command that installs these extras from any folder.

    The command lists the packages, since `pip install stridewise[torch]` fails: Stridewise is not on PyPI.
    """
    command = f"pip install '.[{','.join(extras)}]' (in a checkout of stridewise)"
    with suppress(metadata.PackageNotFoundError):
        if requirements := _requirements(extras):
            command = shlex.join(["pip", "install", *requirements])
    return f"to install [{','.join(extras)}], run: {command}"


def _built_in(name: str, entry: BuiltIn) -> Backend:
    if not entry.installed:
        system, processor = platform.system(), platform.machine()
        if "torch_xla" in entry.modules and (system, processor) != ("Linux", "x86_64"):
            raise BackendUnavailable(f"torch_xla has no wheel for {system} on {processor}")
        extras = dict.fromkeys(_EXTRAS.get(module, module) for module in entry.modules)
        raise BackendUnavailable(f"the backend {name} is not installed; {install_advice(list(extras))}")
    backend: Backend = resolve_name(f"stridewise.backends.{entry.target}")(*entry.arguments)
    return backend


def _third_party(name: str, target: str) -> Backend:
    try:
        backend = resolve_name(target)()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise BackendUnavailable(f"cannot load the backend {name}: {reason}") from error
    if not isinstance(backend, Backend):
        raise BackendUnavailable(f"{target} does not make a stridewise.backends.Backend")
    backend.name = backend.name or name
    return backend


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)]))


def built_in_entry(name: str) -> BuiltIn | None:
    """Look up a built-in backend. The name may also be torch:DEVICE or torch-compile:BACKEND[:DEVICE]."""
    prefix, _, rest = name.partition(":")
    if rest and prefix == "torch":
        return replace(BUILT_IN["torch-cuda"], arguments=(rest,))
    if prefix == "torch-compile" and rest in ("inductor", "inductor:cpu"):
        return BUILT_IN["torch-inductor"]
    if rest and prefix == "torch-compile":
        return replace(BUILT_IN["torch-inductor"], target=_COMPILE, arguments=tuple(rest.split(":", 1)))
    return BUILT_IN.get(name)


def load_backend(name: str) -> Backend:
    if entry := built_in_entry(name):
        return _built_in(name, entry)
    module, _, class_name = name.partition(":")
    if class_name and all(part.isidentifier() for part in (*module.split("."), *class_name.split("."))):
        return _third_party(name, name)
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        return _third_party(name, f"{entry_point.module}:{entry_point.attr}")
    raise BackendUnavailable(
        f"unknown backend {name!r}. The backends are {', '.join(backend_names())}; "
        "also torch:DEVICE, torch-compile:BACKEND[:DEVICE] and package.module:Class"
    )
