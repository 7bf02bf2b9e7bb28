"""Runs the same TVM modules in the CUDA emulator and on a real GPU, which may be in another machine.

    python benchmarks/emulator_against_gpu.py export FOLDER     # needs TVM and g++, and no GPU
    python benchmarks/emulator_against_gpu.py compare FOLDER    # needs a GPU, NVRTC and TVM's runtime

A module is exported with its CUDA as source, which TVM compiles when it loads it.
`--only` runs the named cases in this process, so that `compute-sanitizer` can watch them.
"""

import argparse
import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stridewise.backends import Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.catalogue import defects_of
from stridewise.backends.tvm.backend import RelaxBackend
from stridewise.backends.tvm.base import load_calling, load_runtime
from stridewise.backends.tvm.lowering import lower
from stridewise.case import Case
from stridewise.case.files import read_case, write_case
from stridewise.judging.compare import compare
from stridewise.oracle.analysis.rounding import reinterprets_rounded_bits
from stridewise.oracle.interpreter import evaluate
from stridewise.search.drawing import batch_seed, draw_batch
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.verdict import Verdict
from stridewise.worker.executor import Executor, LocalExecutor
from stridewise.worker.process import Worker

Named = tuple[str, Case]


def library_of(case: Case, folder: Path) -> str:
    return str(folder / f"{case.digest[:16]}.so")


class Exporter(RelaxBackend):
    """Builds as for the emulator, but without it, and saves the module in place of running it."""

    def __init__(self, folder: Path) -> None:
        super().__init__("cuda")
        self.folder = folder

    def start(self) -> Environment:
        os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
        return Environment("none", {})

    def compile(self, module: Any) -> Any:
        return load_runtime().compile_module(module, "cuda", emulated=True)

    def run(self, program: Any, case: Case) -> Observation:
        program.export_library(library_of(case, self.folder), options=["-s"])
        return Observation([], [])


class Card(Backend):
    name = "the GPU"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def preload(self) -> None:
        load_calling()

    def start(self) -> Environment:
        import tvm
        from tvm.support.nvcc import compile_cuda

        if not tvm.cuda(0).exist:
            raise BackendUnavailable("TVM finds no GPU; are libcuda and libcudart on the loader's path?")
        load_calling().switch_off_fast_math()
        # TVM's own callback asks its compiler library for the architecture.
        arch = "sm_" + tvm.cuda(0).compute_version.replace(".", "")
        callback = partial(compile_cuda, target_format="cubin", arch=arch, compiler="nvrtc")
        tvm.register_global_func("tvm_callback_cuda_compile", callback, override=True)
        return Environment(tvm.cuda(0).device_name, {"tvm": tvm.__version__})

    def build(self, case: Case) -> Any:
        import tvm

        return tvm.runtime.load_module(library_of(case, self.folder))

    def run(self, program: Any, case: Case) -> Observation:
        buffers = [buffer.array() for buffer in case.buffers]
        return Observation(**load_calling().execute(program, "cuda", buffers, **lower(case).signature))


def outcome(executor: Executor, case: Case) -> dict[str, str]:
    """The verdict against the oracle, and a digest of the results in which all NaNs are alike."""
    observed = executor.execute(case)
    if isinstance(observed, Verdict):
        executor.restart()  # a CUDA error stays with its process
        return {"verdict": observed.symptom, "message": observed.message, "bits": ""}
    verdict, bits = compare(case, evaluate(case), observed), hashlib.sha256()
    for array in (*observed.outputs, *observed.buffers):
        is_nan = array != array
        bits.update(np.asarray(is_nan).tobytes() + array[~is_nan].tobytes())
    return {"verdict": verdict.symptom or "pass", "message": verdict.message, "bits": bits.hexdigest()}


def chosen_cases(batches: int) -> Iterator[Named]:
    """The pinned Cases, and valid ones of each property."""
    backend = RelaxBackend("cuda")
    for defect in defects_of(backend):
        if defect.kind == "wrong result" and (case := defect.pinned_case()):
            yield defect.id, case
    for job in plan_jobs([backend.name], RunOptions(), 1):
        if not isinstance(job, SearchJob) or job.property == "invalid":
            continue
        for batch in range(batches):
            for number, case in enumerate(draw_batch(job.strategy(backend), batch_seed(job, batch))[1:]):
                if not backend.unsupported(case) and not reinterprets_rounded_bits(case):
                    yield f"{job.family}-{job.property}-{batch}-{number}", case


def export(folder: Path, cases: Sequence[Named]) -> dict[str, Any]:
    emulated = {}
    with closing(Worker(Exporter(folder))) as exporter, closing(Worker(RelaxBackend("cuda"))) as emulator:
        if not emulator.start().emulated:
            raise SystemExit("hide the GPU while exporting: CUDA_VISIBLE_DEVICES=")
        for name, case in cases:
            if isinstance(exporter.execute(case), Observation):
                write_case(case, folder / f"{name}.json")
                emulated[name] = outcome(emulator, case)
    return emulated


def run_on_card(folder: Path, names: Sequence[str], isolated: bool = True) -> dict[str, Any]:
    with closing(Worker(Card(folder)) if isolated else LocalExecutor(Card(folder))) as card:
        return {name: outcome(card, read_case(folder / f"{name}.json")) for name in names}


def in_parallel(work: Callable[[Any], dict[str, Any]], items: Sequence[Any], count: int) -> dict[str, Any]:
    with ProcessPoolExecutor(count) as pool:
        parts = pool.map(work, [items[start::count] for start in range(count)])
        return {name: result for part in parts for name, result in part.items()}


def report(emulated: dict[str, Any], real: dict[str, Any]) -> None:
    counts: Counter[tuple[str, str, str]] = Counter()
    for name, on_card in sorted(real.items()):
        verdicts = (emulated[name]["verdict"], on_card["verdict"])
        same = on_card["bits"] and on_card["bits"] == emulated[name]["bits"]
        counts[*verdicts, "same bits" if same else "other bits"] += 1
        if verdicts != ("pass", "pass"):
            print(f"{name}: emulated {verdicts[0]}, GPU {verdicts[1]} {on_card['message'][:150]}")
    for (left, right, bits), count in counts.most_common():
        print(f"{count:5}  emulated: {left}; GPU: {right}; {bits}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["export", "compare"])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--batches", type=int, default=6, help="of 8 cases, for each property")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="compare these cases")
    parser.add_argument("-n", type=int, default=os.cpu_count(), help="processes")
    arguments = parser.parse_args()
    folder, results = arguments.folder, arguments.folder / "emulated.json"
    if arguments.action == "export":
        folder.mkdir(parents=True, exist_ok=True)
        cases = list(chosen_cases(arguments.batches))
        emulated = in_parallel(partial(export, folder), cases, arguments.n)
        results.write_text(json.dumps(emulated))
        print(f"exported {len(emulated)} of {len(cases)} cases; TVM does not build the rest")
    elif arguments.only:
        report(json.loads(results.read_text()), run_on_card(folder, arguments.only, isolated=False))
    else:
        emulated = json.loads(results.read_text())
        with closing(Worker(Card(folder))) as card:
            print(card.start())
        report(emulated, in_parallel(partial(run_on_card, folder), list(emulated), arguments.n))


if __name__ == "__main__":
    try:
        main()
    except BackendUnavailable as unavailable:
        raise SystemExit(str(unavailable)) from None
