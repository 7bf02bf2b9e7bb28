"""Backends that test the harness. They answer from the oracle, and go wrong where a window has a stride."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import stridewise
from stridewise import oracle
from stridewise.backends import Backend, Environment, Fault, KnownDefect, Observation, Symptom
from stridewise.engine.compare import storage_numbers
from stridewise.oracle.interpreter import evaluate


def strided_unfold(case):
    return any(step.op == "unfold" and max(step.per_axis("stride")) > 1 for step in case.steps)


def unfold_case(stride=2):
    return stridewise.trace(
        lambda x: oracle.unfold(x, (2,), stride=stride), np.arange(1, 7, dtype="f4")[None]
    )


class WarmsUp(Backend):
    """Its version says how often `warm_up` had run when the worker started."""

    warm_ups = 0

    def warm_up(self):
        self.warm_ups += 1
        raise RuntimeError("a warm-up may fail")

    def start(self):
        return Environment(versions={"warm-ups": str(self.warm_ups)})

    def run(self, program, case):
        raise NotImplementedError


class Right(Backend):
    dtypes = ("float32",)
    examples = 12

    def start(self):
        return Environment("cpu", {"planted": "1.0"})

    def run(self, program, case):
        expected = evaluate(case)
        observed = Observation(
            [output.array.copy() for output in expected.outputs],
            list(expected.buffers),
            strides=[output.strides for output in expected.outputs],
            storages=[number or 0 for number in storage_numbers(case, expected)],
        )
        return self.spoil(observed) if strided_unfold(case) and observed.outputs[0].size else observed

    def spoil(self, observed):
        return observed


class Wrong(Right):
    def spoil(self, observed):
        observed.outputs[0].flat[-1] = -77
        return observed

    def script(self, case):
        observed = self.run(None, case)
        arrays = {"outputs": observed.outputs, "buffers": observed.buffers}
        lists = {name: [array.tolist() for array in listed] for name, listed in arrays.items()}
        return (
            "from math import inf, nan\n\n\ndef run(buffers):\n"
            f"    return {{k: [np.array(a, 'float32') for a in v] for k, v in {lists}.items()}}"
        )


class WrongShape(Right):
    def spoil(self, observed):
        return replace(observed, outputs=[observed.outputs[0][None]])


class WrongDtype(Right):
    def spoil(self, observed):
        return replace(observed, outputs=[observed.outputs[0].astype("float64")])


class Clobbers(Right):
    def spoil(self, observed):
        observed.buffers[0][0] = -77
        return observed


class Aliases(Right):
    def spoil(self, observed):
        return replace(observed, storages=[0] * len(observed.storages))


class OutOfBounds(Right):
    def spoil(self, observed):
        raise Fault("out-of-bounds write", "past the end", "the kernel")


class FallsBack(Right):
    def spoil(self, observed):
        return replace(observed, fallbacks=["aten::im2col"])


class Raises(Right):
    def spoil(self, observed):
        raise NotImplementedError("<script>alert(1)</script> is not supported")


class FailsToBuild(Right):
    def build(self, case):
        assert not strided_unfold(case)


class Segfaults(Right):
    def spoil(self, observed):
        os.kill(os.getpid(), signal.SIGSEGV)


class AbortsInBuild(Right):
    def build(self, case):
        if strided_unfold(case):
            print("Check failed: stride == 1", file=sys.stderr, flush=True)
            os.abort()


class Hangs(Right):
    timeout = 1

    def spoil(self, observed):
        time.sleep(600)


class HangsWithCompiler(Right):
    """Starts a process of its own, notes the three process ids, and never answers."""

    def build(self, case):
        compiler = subprocess.Popen(["sleep", "600"])
        Path(f"pids-{os.getpid()}").write_text(f"{os.getppid()} {os.getpid()} {compiler.pid}")
        compiler.wait()


class Declines(Right):
    def unsupported(self, case):
        return "it can do nothing"


class Emulated(Right):
    def start(self):
        return Environment("cuda", emulated=True)


class Strict(Right):
    enforces = ("",)


class AcceptsAnything(Strict):
    def run(self, program, case):
        return Observation([], [])


STRIDE_DEFECT = KnownDefect(
    id="P1",
    cause="The last element of a strided unfold is overwritten.",
    applies=strided_unfold,
    symptoms=[Symptom("values")],
    versions={"planted": ["1.0"]},
    pinned=unfold_case(),
)


class WrongButKnown(Wrong):
    known_defects = (STRIDE_DEFECT,)


class OtherSymptomThanKnown(Raises):
    known_defects = (STRIDE_DEFECT,)


class BadPredicate(Right):
    known_defects = (replace(STRIDE_DEFECT, pinned=None, applies=lambda case: case.steps[0]["stride"]),)


class Fixed(Right):
    known_defects = (STRIDE_DEFECT,)


class FixedInAnotherVersion(Right):
    known_defects = (replace(STRIDE_DEFECT, versions={"planted": ["0.9"]}),)


class ChangedInAnotherVersion(Raises):
    known_defects = FixedInAnotherVersion.known_defects


class Named(Wrong):
    name = "my-kernels"


class Unprintable(Right):
    def spoil(self, observed):
        raise ValueError("\x1b[31mbad name\x1b[0m \udcff")


class NoUnfold(Right):
    """A known defect meets every unfold."""

    known_defects = (
        KnownDefect(
            id="P2",
            cause="There is no unfold.",
            kind="refusal",
            applies=lambda case: case.steps[0].op == "unfold",
            symptoms=[Symptom("NotImplementedError")],
        ),
    )

    def build(self, case):
        if case.steps[0].op == "unfold":
            raise NotImplementedError


class Configured(Wrong):
    """Wrong as the file `bugs` in the current folder says, so that runs can differ under one name."""

    def run(self, program, case):
        bugs = Path("bugs").read_text()
        observed = (Wrong() if "stride" in bugs else Right()).run(program, case)
        if "raises" in bugs and strided_unfold(case):
            raise RuntimeError
        if "batch" in bugs and not strided_unfold(case) and observed.outputs[0].size > 1:
            return self.spoil(observed)
        return observed


class HangsAfterAFailure(Wrong):
    """Gives one wrong result, and never answers while that is shrunk."""

    def build(self, case):
        if Path("failed").exists():
            HangsWithCompiler().build(case)

    def spoil(self, observed):
        Path("failed").touch()
        return super().spoil(observed)

    def script(self, case):
        return None

    def run(self, program, case):
        time.sleep(0.06)  # too slow to run ahead
        return super().run(program, case)


class KillsItsRunner(Wrong):
    def unsupported(self, case):
        if case.steps[0].op == "fold":
            os.kill(os.getpid(), signal.SIGKILL)


class SmallGpu(Right):
    """Has room for one worker, lacks a dtype, and has an emulator."""

    dtypes = ("float32", "bfloat16")

    def start(self):
        Path(f"worker-{self.worker_index}").touch()
        if self.emulate:
            return Environment("cuda", emulated=True, why_emulated="--emulate asks for it")
        return Environment("cuda", missing_dtypes=("bfloat16",), max_workers=1)
