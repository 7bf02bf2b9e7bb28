"""Loads a backend by its name. The built-in ones are registered in BUILT_IN, and nowhere else."""

import platform
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from stridewise.backends.protocol import Backend, BackendUnavailable

ENTRY_POINT_GROUP = "stridewise.backends"


@dataclass(frozen=True)
class Framework:
    extra: str  # that installs it
    module: str  # that the extra makes importable
    only_on: tuple[str, str] | None = None  # the system and processor for which it has a wheel


TORCH = Framework("torch", "torch")
TRITON = Framework("triton", "triton")
XLA = Framework("xla", "torch_xla", only_on=("Linux", "x86_64"))
TVM = Framework("tvm", "tvm")
ONNX = (Framework("onnx", "onnxruntime"), Framework("onnx", "onnxscript"))


@dataclass(frozen=True)
class BuiltIn:
    target: str  # module:Class, under stridewise.backends. Its package's `defects` lists the known defects
    arguments: tuple[str, ...]
    frameworks: tuple[Framework, ...]
    peers: tuple[str, ...] = ("torch",)  # the backends whose result the draft of a report also gives

    @property
    def installed(self) -> bool:
        return all(find_spec(framework.module) for framework in self.frameworks)


_EAGER, _COMPILE = "torch.eager:EagerBackend", "torch.compiled:CompileBackend"
_INDUCTOR = "torch.inductor:InductorBackend"
_INDUCTOR_CUDA = "torch.inductor_cuda.backend:InductorCudaBackend"
_RELAX, _IMPORTER = "tvm.backend:RelaxBackend", "tvm.importer:ImporterBackend"
_ONNX_RUNTIME = "onnxruntime.backend:OnnxRuntimeBackend"
BUILT_IN = {
    "torch": BuiltIn(_EAGER, ("cpu",), (TORCH,), peers=()),
    "torch-cuda": BuiltIn(_EAGER, ("cuda",), (TORCH,)),
    "torch-aot-eager": BuiltIn(_COMPILE, ("aot_eager",), (TORCH,), peers=("torch", "torch-inductor")),
    "torch-inductor": BuiltIn(_INDUCTOR, (), (TORCH,), peers=("torch", "torch-aot-eager")),
    "torch-inductor-cuda": BuiltIn(_INDUCTOR_CUDA, (), (TORCH, TRITON), peers=("torch", "torch-inductor")),
    "torch-export": BuiltIn("torch.compiled:ExportBackend", (), (TORCH,), peers=("torch", "torch-aot-eager")),
    "xla": BuiltIn("xla.backend:XlaBackend", (), (XLA,)),
    "tvm-llvm": BuiltIn(_RELAX, ("llvm",), (TVM,)),
    "tvm-cuda": BuiltIn(_RELAX, ("cuda",), (TVM,), peers=("torch", "tvm-llvm")),
    "tvm-torch": BuiltIn(_IMPORTER, ("llvm",), (TORCH, TVM), peers=("torch", "torch-export")),
    "tvm-torch-cuda": BuiltIn(_IMPORTER, ("cuda",), (TORCH, TVM), peers=("torch", "tvm-torch")),
    "onnxruntime": BuiltIn(_ONNX_RUNTIME, (), (TORCH, *ONNX), peers=("torch", "torch-export")),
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


def install_command(extras: Sequence[str]) -> str:
    """Write a pip command that installs what these extras require, and works in any folder.

    It names their packages: this project is not on PyPI, and its checkout or wheel may be gone.
    """
    try:
        requirements = _requirements(extras)
    except metadata.PackageNotFoundError:
        requirements = []
    if not requirements:
        return f"pip install '.[{','.join(extras)}]' (in a checkout of stridewise)"
    return shlex.join(["pip", "install", *requirements])


def install_advice(extras: Sequence[str]) -> str:
    """Write the end of an error message, which tells the user how to install these extras."""
    return f"to install [{','.join(extras)}], run: {install_command(extras)}"


def _built_in(name: str, entry: BuiltIn) -> Backend:
    if not entry.installed:
        system, processor = platform.system(), platform.machine()
        for framework in entry.frameworks:
            if framework.only_on not in (None, (system, processor)):
                raise BackendUnavailable(f"{framework.module} has no wheel for {system} on {processor}")
        advice = install_advice(list(dict.fromkeys(framework.extra for framework in entry.frameworks)))
        raise BackendUnavailable(f"the backend {name} is not installed; {advice}")
    module, _, class_name = entry.target.partition(":")
    backend: Backend = getattr(import_module(f"stridewise.backends.{module}"), class_name)(*entry.arguments)
    return backend


def _third_party(name: str, entry_point: metadata.EntryPoint) -> Backend:
    try:
        factory: Any = entry_point.load()
        backend = factory()
    except Exception as error:
        raise BackendUnavailable(
            f"cannot load the backend {name}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(backend, Backend):
        raise BackendUnavailable(f"{entry_point.value} does not make a stridewise.backends.Backend")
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
        return _third_party(name, metadata.EntryPoint(name, name, ENTRY_POINT_GROUP))
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        return _third_party(name, entry_point)
    raise BackendUnavailable(
        f"unknown backend {name!r}. The backends are {', '.join(backend_names())}; "
        "also torch:DEVICE, torch-compile:BACKEND[:DEVICE] and package.module:Class"
    )
