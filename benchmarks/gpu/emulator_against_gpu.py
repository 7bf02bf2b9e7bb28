"""Exports what the CUDA emulator does, so that replay_on_gpu.py can do the same on a real GPU.

    python -m benchmarks emulator_against_gpu export FOLDER    # needs TVM and g++, and no GPU
    python -m benchmarks emulator_against_gpu check FOLDER     # replays the export in the emulator itself

The folder gets each case's CUDA source, its launches, their inputs and the emulator's results, and a copy
of replay_on_gpu.py, which describes the files. It is all that the machine with the GPU needs.
"""

import argparse
import ctypes
import json
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu import replay_on_gpu
from benchmarks.gpu.replay_on_gpu import Launch
from stridewise.backends import BackendUnavailable, Observation
from stridewise.backends.catalogue import defects_of
from stridewise.backends.protocol import Fault
from stridewise.backends.tvm import cuda_emulator
from stridewise.backends.tvm.backend import RelaxBackend
from stridewise.backends.tvm.cuda_emulator.kernels import LAUNCH_TAGS, load_kernels, module_of
from stridewise.backends.tvm.cuda_emulator.runtime import load_runtime
from stridewise.case import Case
from stridewise.engine.drawing import draw_lot, lot_seed
from stridewise.engine.worker.process import Worker
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions

C_TYPES = {"float16": "half", "bfloat16": "nv_bfloat16", "float32": "float", "float64": "double"}


class Recording:
    """The launches of one module's kernels, as the emulator reports them."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.launches: list[Launch] = []
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, name: str, grid: Any, block: Any, shared: int, before: Any, after: Any, fault: str) -> None:
        arguments: list[dict[str, Any]] = []
        elements: dict[int, str] = {}  # the C type of each allocation, by its address
        module = module_of(self.source, [str(name)])
        module.load()
        entry = module.entries[name]
        for parameter, old, new in zip(entry.parameters[: entry.count], before, after, strict=True):
            dtype = parameter.dtype.decode()
            if not parameter.is_pointer:
                arguments.append({"dtype": dtype, "value": old})
                continue
            address, offset = old[0], old[1]
            elements.setdefault(address, C_TYPES.get(dtype, dtype))
            buffer = list(elements).index(address)
            arguments.append({"buffer": buffer, "offset": offset})
            for moment, (_, _, content, written) in {"before": old, "after": new}.items():
                key = f"{len(self.launches)}.{buffer}.{moment}"
                self.arrays[key] = np.frombuffer(content, np.uint8)
                self.arrays[f"{key}.written"] = np.frombuffer(written, bool)
        self.launches.append(
            {
                "kernel": str(name),
                "grid": list(grid),
                "block": list(block),
                "shared": shared,
                "arguments": arguments,
                "elements": list(elements.values()),
                "fault": str(fault),
            }
        )

    def save(self, folder: Path, name: str) -> None:
        (folder / f"{name}.cu").write_text(self.source)
        (folder / f"{name}.json").write_text(json.dumps(self.launches))
        np.savez_compressed(folder / f"{name}.npz", **self.arrays)


class Exporter(RelaxBackend):
    """Emulated tvm-cuda that saves each Case's launches, under the name in its option `export_as`."""

    emulate = True

    def __init__(self, folder: Path) -> None:
        super().__init__("cuda")
        self.folder = folder

    def run(self, program: Any, case: Case) -> Observation:
        sources = [device.inspect_source() for host in program.mod.imports for device in host.imports]
        recording = Recording("".join(sources))
        load_runtime().observe_launches(recording.add)
        with suppress(Fault):  # the launch that faults is recorded as such
            super().run(program, case)
        load_runtime().observe_launches(None)
        if recording.launches:
            recording.save(self.folder, case.options["export_as"])
        return Observation([], [])


def run_in_emulator(source: str, launch: Launch, buffers: list[tuple[np.ndarray, bool]]) -> list[np.ndarray]:
    """Run one recorded launch on the emulated device, and return the buffers' bytes afterwards."""
    import tvm

    on_device = [
        tvm.runtime.tensor(content, tvm.cuda(0))
        if has_values
        else tvm.runtime.empty(content.shape, "uint8", tvm.cuda(0))
        for content, has_values in buffers
    ]
    arguments = [
        ctypes.c_void_p(on_device[argument["buffer"]].data_ptr() + argument["offset"])
        if "buffer" in argument
        else np.dtype(argument["dtype"]).type(argument["value"]).item()
        for argument in launch["arguments"]
    ]
    kernel = load_kernels(source, {launch["kernel"]: LAUNCH_TAGS})[launch["kernel"]]
    with cuda_emulator.checked():
        kernel(*arguments, *launch["grid"], *launch["block"], launch["shared"])
    return [tensor.numpy() for tensor in on_device]


def chosen_cases(lots: int) -> Iterator[tuple[str, Case]]:
    """Yield the Cases to export, with names: those of known defects, and valid ones of each property."""
    backend = RelaxBackend("cuda")
    for defect in defects_of(backend):
        if defect.kind == "wrong result" and (case := defect.pinned_case()):
            yield defect.id, case
    for job in plan_jobs([backend.name], RunOptions(), 1):
        if not isinstance(job, SearchJob) or job.name == "invalid":
            continue
        for lot in range(lots):
            for number, case in enumerate(draw_lot(job.strategy(backend), lot_seed(job, lot))[1:]):
                if not backend.unsupported(case):
                    yield f"{job.family}-{job.name}-{lot}-{number}", case


def export(folder: Path, cases: dict[str, Case]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(replay_on_gpu.__file__, folder)
    with closing(Worker(Exporter(folder))) as worker:
        worker.start()
        for name, case in cases.items():
            worker.execute(case.with_options(export_as=name))
    count = sum((folder / f"{name}.npz").exists() for name in cases)
    print(f"exported {count} of {len(cases)} cases; the rest do not build, or launch no kernel")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["export", "check"])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--lots", type=int, default=6, help="of 8 cases, for each property")
    arguments = parser.parse_args()
    if arguments.action == "export":
        export(arguments.folder, dict(chosen_cases(arguments.lots)))
        return 0
    Exporter(arguments.folder).start()
    return replay_on_gpu.report(arguments.folder, (), run_in_emulator)


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except BackendUnavailable as unavailable:
        raise SystemExit(str(unavailable)) from None
