"""A correct backend for programs: eager PyTorch, a step at a time, with hooks for planted bugs."""

import torch

from stridewise.backends import Backend, Observation
from stridewise.backends.torch.eager import EagerBackend
from stridewise.backends.torch.runtime import to_array, to_tensor
from stridewise.backends.torch.source import TorchPrinter
from stridewise.case import Ref
from stridewise.case.operations import Kind


def on_storage(like, storage):
    """A tensor with the geometry of `like` on another storage."""
    return like.new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())


def snapshot(tensor):
    """A copy with the same strides and offset, which later writes do not reach."""
    return on_storage(tensor, tensor.untyped_storage().clone())


def writes(step):
    return step.operation.kind is Kind.WRITE


class Interpreter:
    """One call of a program. Subclasses override `enter`, `execute` or `leave`."""

    def __init__(self, case):
        self.case = case
        self.bases = [to_tensor(buffer.array()) for buffer in case.buffers]
        self.inputs = {
            view.name: self.bases[view.buffer].as_strided(view.shape, view.strides, view.offset)
            for view in case.inputs
        }
        self.tensors = dict(self.inputs)
        self.done = []

    def enter(self):
        pass

    def execute(self, step):
        exec(TorchPrinter().statement(step), {"torch": torch, "F": torch.nn.functional}, self.tensors)

    def leave(self):
        return [self.tensors[name] for name in self.case.outputs]

    def call(self):
        self.enter()
        for step in self.case.steps:
            self.execute(step)
            self.done.append(step)
        return self.leave()

    def target(self, step):
        return self.tensors[step["input"].name]

    def producer(self, ref):
        """The step that made a tensor. None for an input or a number."""
        made = (step for step in self.done if isinstance(ref, Ref) and ref.name in step.results)
        return next(made, None)

    def view_chain(self, ref):
        """The view steps that lead to a tensor, the last one first."""
        step = self.producer(ref)
        return [step, *self.view_chain(step["input"])] if step and step.operation.kind is Kind.VIEW else []


class InterpreterBackend(Backend):
    """Values, input contents and aliasing are observed. Strides are not: compilers choose their own."""

    examples = EagerBackend.examples

    def __init__(self, interpreter):
        self.interpreter = interpreter
        self.name = interpreter.__name__

    def run(self, program, case):
        running = self.interpreter(case)
        outputs, bases = running.call(), running.bases
        storages = [tensor.untyped_storage().data_ptr() for tensor in (*bases, *outputs)]
        return Observation(list(map(to_array, outputs)), list(map(to_array, bases)), storages=storages)
