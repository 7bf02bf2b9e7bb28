"""Tells which module and which source line of a model is running."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from stridewise.models.events import Place, Stack

Module = Any
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_TORCH_LAYERS = str(Path(_TORCH, "nn", "modules"))
_RECORDING = (str(Path(__file__).parent), contextlib.__file__)
_NOT_THE_MODELS = (_TORCH, *_RECORDING)

_instruction = attrgetter("f_code.co_firstlineno", "f_lasti")


def name_of(model: Any) -> str:
    """Name a module, or a method of one, by its class, and any other callable by its own name."""
    owner = getattr(model, "__self__", model)
    if isinstance(owner, torch.nn.Module):
        return type(owner).__name__
    return getattr(model, "__name__", type(model).__name__)


def _layers_in(container: Module) -> list[Module]:
    """Return the children of a ModuleList or Sequential of repeated layers, and otherwise an empty list.

    The children must all have one class, which is not a basic layer of torch's such as Linear.
    """
    if not isinstance(container, torch.nn.ModuleList | torch.nn.Sequential):
        return []
    members = list(container.children())
    if len({type(member) for member in members}) != 1:
        return []
    is_basic = type(members[0]).__module__.startswith("torch.") and not list(members[0].children())
    return [] if is_basic else members


def _users_frame(frames: list[FrameType]) -> FrameType | None:
    """Return the innermost frame of the model's own code, or else the innermost one of torch's layers."""
    for frame in frames:
        if not frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
            return frame
    for frame in frames:
        if frame.f_code.co_filename.startswith(_TORCH_LAYERS):
            return frame
    return frames[-1] if frames else None


class Places:
    """Tracks the module and line that a model is running. `section` counts starts and ends of its layers."""

    def __init__(self, model: Any, on_new_module: Callable[[Module], None]) -> None:
        """Track `model`. Call `on_new_module` for each module that runs, unless it is part of a known one."""
        self.section = 0
        self._on_new_module = on_new_module
        self._names: dict[int, str] = {}
        self._layers: set[int] = set()
        self._modules: list[Module] = []  # kept alive, so that Python does not reuse their ids
        self._thread = threading.get_ident()
        self._entry: FrameType | None = None
        owner = getattr(model, "__self__", model)
        self._is_function = not isinstance(owner, torch.nn.Module)
        if not self._is_function:
            self._learn(owner, caller="")
        self._active = [name_of(model)]

    def _learn(self, root: Module, caller: str) -> None:
        self._on_new_module(root)
        for path, module in root.named_modules():
            kind = type(module).__name__
            self._modules.append(module)
            self._names.setdefault(id(module), caller + (f"{path} ({kind})" if path else kind))
            self._layers.update(map(id, _layers_in(module)))

    def _enter(self, module: Module, args: Any) -> None:
        if threading.get_ident() == self._thread:
            if id(module) not in self._names:
                # A module that is made during the run has no path from the model, so it shows its caller.
                is_outermost = self._is_function and len(self._active) == 1
                self._learn(module, caller="" if is_outermost else f"{self._active[-1]} > ")
            self._active.append(self._names[id(module)])
            if id(module) in self._layers:
                self.section += 1

    def _leave(self, module: Module, args: Any, result: Any) -> None:
        if threading.get_ident() == self._thread and len(self._active) > 1:
            self._active.pop()
            if id(module) in self._layers:
                self.section += 1

    @contextlib.contextmanager
    def following(self, entry: FrameType | None) -> Iterator[None]:
        """Track the running modules within the block. `entry` is the Python frame that calls the model."""
        self._entry = entry
        hooks = torch.nn.modules.module
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def here(self) -> tuple[Place, Stack]:
        """Return the running module and line, and the function and instruction of each frame on the stack."""
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._entry:
            if frames or not frame.f_code.co_filename.startswith(_RECORDING):
                frames.append(frame)
            frame = frame.f_back
        place = Place(self._active[-1])  # if the model is itself a function of torch's
        if chosen := _users_frame(frames):
            place = Place(place.module, chosen.f_code.co_filename, chosen.f_lineno)
        return place, tuple(map(_instruction, reversed(frames)))
