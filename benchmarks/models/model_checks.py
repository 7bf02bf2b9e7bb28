"""Runs `check_model` on architectures from `transformers`, and compares its cost with a compile's.

Run as `python -m benchmarks model_checks small --backend=torch-inductor` or `... traces`. Times are CPU time,
workers and the C++ compiler included. It exits with 1 if a check fails, or takes longer than its limit.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings

import torch

import stridewise
from benchmarks.cpu_time import cpu_seconds
from benchmarks.models import architectures

MOST_TIMES_THE_COMPILE, MOST_TIMES_EAGER = 1.5, 10


def in_dtype(build, dtype):
    """A builder whose model is made in this dtype, caches included."""

    def build_in_dtype():
        torch.set_default_dtype(dtype)
        try:
            return build()
        finally:
            torch.set_default_dtype(torch.float32)

    return build_in_dtype


def by_hand(build) -> None:
    """What any check needs: one compile, and three calls of the compiled and of the eager model."""
    torch.compiler.reset()
    for compile_model in (torch.compile, lambda model: model):
        model, args, *kwargs = build()
        function = compile_model(model)
        with torch.no_grad():
            for _ in range(3):
                function(*args, **dict(*kwargs))


def with_empty_caches(function, *arguments):
    """The function's result, and its CPU time when Inductor finds no graph and no kernel in its caches."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        torch._inductor.utils.clear_caches()
        start = cpu_seconds()
        return function(*arguments), cpu_seconds() - start


def outcome_of(build, backend: str) -> str:
    try:
        counts = stridewise.check_model(build, backend)
    except stridewise.Mismatch as mismatch:
        print(mismatch, file=sys.stderr)
        return f"FAILED {', '.join(mismatch.known)}"
    return "; ".join(["pass", *counts.not_checked])


def small(builders, backend: str, dtype, timed: bool) -> bool:
    print(f"| architecture | {backend} | check | compile and calls | ratio |\n{'|---' * 5}|")
    is_good = True
    if timed:  # the imports, and the header that Inductor compiles once
        by_hand(lambda: (torch.nn.GELU(), (torch.randn(64),)))
        outcome_of(lambda: (torch.nn.GELU(), (torch.randn(64),)), backend)
    for builder in builders:
        build, cells = in_dtype(builder, dtype), ["", "", ""]
        build()  # transformers imports an architecture at its first use
        if timed:
            outcome, checking = with_empty_caches(outcome_of, build, backend)
            _, needed = with_empty_caches(by_hand, build)
            cells = [f"{checking:.1f} s", f"{needed:.1f} s", f"{checking / needed:.2f}"]
            is_good &= checking <= MOST_TIMES_THE_COMPILE * needed
        else:
            outcome = outcome_of(build, backend)
        is_good &= outcome.startswith("pass")
        print(f"| {' | '.join([builder.__name__, outcome, *cells])} |", flush=True)
    return is_good


def own_seconds(function, *args) -> float:
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def traces(builders, repeats: int = 3) -> bool:
    print(f"| model | eager | trace | ratio | Cases |\n{'|---' * 5}|")
    torch.set_num_threads(1)
    ratios = []
    for build in builders:
        model, args = build()
        with torch.no_grad():
            cases = stridewise.trace_model(model, args)
            pairs = [
                (own_seconds(model, *args), own_seconds(stridewise.trace_model, model, args))
                for _ in range(repeats)
            ]
        eager, traced = map(statistics.median, zip(*pairs, strict=True))
        ratios.append(traced / eager)
        print(
            f"| {build.__name__} | {eager:.2f} s | {traced:.2f} s | {ratios[-1]:.1f} | {len(cases)} |",
            flush=True,
        )
    return max(ratios) <= MOST_TIMES_EAGER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["small", "traces"])
    parser.add_argument("--backend", default="torch-inductor")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--timed", action="store_true", help="also compile each by hand, with Inductor")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="of builders in architectures.py")
    options = parser.parse_args()
    builders = architectures.SMALL if options.what == "small" else architectures.FULL_SIZE
    if options.only:
        builders = [getattr(architectures, name) for name in options.only]
    warnings.simplefilter("ignore", stridewise.ModelWarning)
    if options.what == "small":
        is_good = small(builders, options.backend, getattr(torch, options.dtype), options.timed)
    else:
        is_good = traces(builders)
    sys.exit(0 if is_good else 1)


if __name__ == "__main__":
    main()
