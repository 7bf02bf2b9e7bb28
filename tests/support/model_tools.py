"""Tools that take a torch module, each with one planted fault. They compile nothing, and so are quick."""

import copy
import os
import time

import torch
from torch.overrides import TorchFunctionMode

from stridewise.backends import KnownDefect, ModuleBackend
from stridewise.backends.patches import unchanged, wrapping


class Tool(ModuleBackend):
    """A right tool. A subclass changes what `wrap` makes of the module."""

    name = "tool"
    features = frozenset({"gradients"})

    def compile(self, module, example_inputs):
        return self.wrap(module)

    def wrap(self, module):
        return module


class Replacing(Tool):
    """Computes one torch function, on tensors of at least `size` elements, with another."""

    def __init__(self, name, replacement, size=0):
        self.replaced, self.replacement, self.size = name, replacement, size

    def is_faulty(self):
        return True

    def wrap(self, module):
        tool = self

        class Mode(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                is_hit = function.__name__ == tool.replaced and args[0].numel() >= tool.size
                if is_hit and tool.is_faulty():
                    return tool.replacement(function, *args, **(kwargs or {}))
                return function(*args, **(kwargs or {}))

        def call(*args):
            with Mode():
                return module(*args)

        return call


@wrapping("model_tools:KnownReplacing.is_faulty")
def cure_of_tanh(is_faulty, tool):
    return tool.replaced != "tanh"


class KnownReplacing(Replacing):
    known_defects = (
        KnownDefect(id="T0", cause="A toy that never shows.", cure=unchanged),
        KnownDefect(id="T1", cause="A toy.", cure=cure_of_tanh),
    )

    def is_faulty(self):
        return True


class Wrapping(Tool):
    def __init__(self, wrap):
        self.wrap = wrap


class InFloat64(Tool):
    """Right, and rounds otherwise than eager in every operation."""

    features = frozenset()

    def wrap(self, module):
        precise = copy.deepcopy(module).double()

        def call(*args):
            result = precise(*(each.double() if each.is_floating_point() else each for each in args))
            return result.to(args[0].dtype) if result.is_floating_point() else result

        return call


class SkipsSoftmax(ModuleBackend):
    """Its `compile` stands alone, so that a script can quote it."""

    name = "skips-softmax"

    def compile(self, module, example_inputs):
        graph = torch.fx.symbolic_trace(module)
        for node in graph.graph.find_nodes(op="call_method", target="softmax"):
            node.target = "log_softmax"
        graph.recompile()
        return graph


def crash(module):
    os.abort()


def hang(module):
    time.sleep(60)
