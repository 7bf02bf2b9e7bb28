"""From a backend's name to the backend."""

import json
import platform
import shlex
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from stridewise.backends.protocol import Backend, BackendUnavailable

ENTRY_POINT_GROUP = "stridewise.backends"
# What each extra makes importable.
_MODULES = {"torch": "torch", "xla": "torch_xla", "tvm": "tvm"}


@dataclass(frozen=True)
class BuiltIn:
    target: str  # module:Class, under stridewise.backends
    arguments: tuple[str, ...]
    extras: tuple[str, ...]

    @property
    def installed(self) -> bool:
        return all(find_spec(_MODULES[extra]) for extra in self.extras)


BUILT_IN = {
    "torch": BuiltIn("torch.eager:EagerBackend", ("cpu",), ("torch",)),
    "torch-cuda": BuiltIn("torch.eager:EagerBackend", ("cuda",), ("torch",)),
    "torch-aot-eager": BuiltIn("torch.compiled:CompileBackend", ("aot_eager",), ("torch",)),
    "torch-inductor": BuiltIn("torch.compiled:CompileBackend", ("inductor",), ("torch",)),
    "torch-export": BuiltIn("torch.compiled:ExportBackend", (), ("torch",)),
    "xla": BuiltIn("xla.backend:XlaBackend", (), ("xla",)),
    "tvm-llvm": BuiltIn("tvm.backend:RelaxBackend", ("llvm",), ("tvm",)),
    "tvm-cuda": BuiltIn("tvm.backend:RelaxBackend", ("cuda",), ("tvm",)),
    "tvm-torch": BuiltIn("tvm.importer:ImporterBackend", ("llvm",), ("torch", "tvm")),
    "tvm-torch-cuda": BuiltIn("tvm.importer:ImporterBackend", ("cuda",), ("torch", "tvm")),
}


def install_command(extras: tuple[str, ...]) -> str:
    """Names the place that this copy came from: the bare name on PyPI is not this project."""
    wanted = f"[{','.join(extras)}]"
    try:
        origin = json.loads(metadata.distribution("stridewise").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return f"pip install '.{wanted}' (in a checkout of stridewise)"
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        return f"pip install -e {shlex.quote(url.removeprefix('file://') + wanted)}"
    return f"pip install {shlex.quote(f'stridewise{wanted} @ {url}')}"


def _built_in(name: str, entry: BuiltIn) -> Backend:
    if not entry.installed:
        if "xla" in entry.extras and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise BackendUnavailable(
                f"torch_xla has no wheel for {platform.system()} on {platform.machine()}"
            )
        raise BackendUnavailable(f"the backend {name} is not installed; run: {install_command(entry.extras)}")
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


def load_backend(name: str) -> Backend:
    if name in BUILT_IN:
        return _built_in(name, BUILT_IN[name])
    prefix, _, rest = name.partition(":")
    if rest and prefix == "torch":
        return _built_in(name, BuiltIn(BUILT_IN["torch"].target, (rest,), ("torch",)))
    if rest and prefix == "torch-compile":
        return _built_in(
            name, BuiltIn(BUILT_IN["torch-inductor"].target, tuple(rest.split(":", 1)), ("torch",))
        )
    if rest and all(part.isidentifier() for part in (*prefix.split("."), *rest.split("."))):
        return _third_party(name, metadata.EntryPoint(name, name, ENTRY_POINT_GROUP))
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        return _third_party(name, entry_point)
    raise BackendUnavailable(
        f"unknown backend {name!r}. The backends are {', '.join(backend_names())}; "
        "also torch:DEVICE, torch-compile:BACKEND[:DEVICE] and package.module:Class"
    )
