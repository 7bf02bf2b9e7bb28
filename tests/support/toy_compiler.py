"""A backend with two known defects that have cures, to test how failures are attributed.

It answers from the oracle. Its stage `stride_pass` then spoils the first element of a strided unfold, and
`padding_pass` the last one of a padded unfold.
"""

import sys
from dataclasses import replace

import numpy as np
from planted_backends import Right

import stridewise
from stridewise import oracle
from stridewise.backends import KnownDefect, Symptom, wrapping


def unfold(dilation=1, padding=0, stride=1):
    image = np.arange(1, 10, dtype="f4")[None]
    return stridewise.trace(lambda x: oracle.unfold(x, (2,), dilation, padding, stride), image)


def exceeds(case, name, plain):
    return any(step.op == "unfold" and step.per_axis(name) != (plain,) * step.rank for step in case.steps)


def stride_pass(case, result):
    if exceeds(case, "stride", 1):
        result.flat[0] = -77


def padding_pass(case, result):
    if exceeds(case, "padding", 0):
        result.flat[-1] = -77


def dilation_pass(case, result):
    """Right, unless a backend plants a bug here."""


@wrapping("toy_compiler:stride_pass")
def cure_stride(original, case, result):
    """Leave the first element alone."""


@wrapping("toy_compiler:padding_pass")
def cure_padding(original, case, result):
    """Leave the last element alone."""


@wrapping("toy_compiler:dilation_pass")
def without_dilation_pass(original, case, result):
    pass


def entry(id, cure, pinned):
    symptoms, versions = [Symptom("values")], {"planted": ["1.0"]}
    return KnownDefect(id=id, cause="A toy.", symptoms=symptoms, versions=versions, cure=cure, pinned=pinned)


STRIDE = entry("T1", cure_stride, [unfold(stride=2), unfold(stride=3)])
PADDING = replace(entry("T2", cure_padding, unfold(padding=1)), family="windows")


class Toy(Right):
    known_defects = (STRIDE, PADDING)

    def run(self, program, case):
        observed = super().run(program, case)
        if observed.outputs and observed.outputs[0].size:
            for stage in ("stride_pass", "padding_pass", "dilation_pass"):
                getattr(sys.modules[__name__], stage)(case, observed.outputs[0])
        return observed

    def locate(self, case, passes):
        return "the dilation pass" if passes(without_dilation_pass) else None


def spoil_dilated(case, result):
    if exceeds(case, "dilation", 1):
        result.flat[result.size // 2] = -88


class WithNewBug(Toy):
    def start(self):
        sys.modules[__name__].dilation_pass = spoil_dilated  # in the worker alone
        return super().start()
